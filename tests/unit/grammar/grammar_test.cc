// XGrammar behind the engine's interfaces, over a vocabulary of single bytes.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <future>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/grammar/grammar_filter.h"
#include "engine/grammar/grammar_service.h"
#include "engine/text/byte_alphabet.h"
#include "tests/support/status_testing.h"

namespace baton {
namespace {

using enum Constraint::Kind;
using testing::ElementsAre;
using testing::HasSubstr;
using Tokens = std::vector<TokenId>;

// The first 256 tokens are the bytes. The model's vocabulary is padded beyond the tokenizer's.
enum : TokenId { kEos = 256, kOpen, kClose, kVocabSize = 300 };

std::string TokenizerJson() {
  std::string vocabulary;
  for (int byte = 0; byte < 256; ++byte) {
    absl::StrAppend(&vocabulary, byte > 0 ? "," : "", "\"\\u",
                    absl::Hex(uint32_t{kCharacterOfByte[byte]}, absl::kZeroPad4), "\":", byte);
  }
  return absl::StrCat(
      R"({"added_tokens": [{"id": 256, "content": "<eos>", "special": true, "normalized": false},
      {"id": 257, "content": "<think>", "special": true, "normalized": false},
      {"id": 258, "content": "</think>", "special": true, "normalized": false}],
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false}, "decoder": {"type": "ByteLevel"},
    "model": {"type": "BPE", "merges": [], "vocab": {)",
      vocabulary, "}}}");
}

absl::StatusOr<TokenFilterFactory> Compile(const Constraint& constraint, const Tokens& stop = {kEos}) {
  static const auto compiler =
      GrammarCompiler::Create(Tokenizer::FromJson(TokenizerJson()).value(), kVocabSize).value();
  const auto grammar = compiler->Compile(constraint.kind, constraint.text);
  if (!grammar.ok()) return grammar.status();
  return GrammarFilters(*grammar, constraint, stop);
}

Tokens Bytes(std::string_view text) {
  Tokens tokens;
  for (const unsigned char byte : text) tokens.push_back(byte);
  return tokens;
}

// Empty at a dead end.
Tokens AllowedAfter(const absl::StatusOr<TokenFilterFactory>& filters, const Tokens& generated) {
  std::vector<uint32_t> mask(MaskWords(kVocabSize));
  Tokens allowed;
  if (!filters.value()()->FillMask(generated, mask)) return allowed;
  for (TokenId token = 0; token < kVocabSize; ++token) {
    if ((mask[token / 32] & MaskBit(token)) != 0) allowed.push_back(token);
  }
  return allowed;
}

TEST(GrammarTest, EachKindStopsOnlyOnceItIsComplete) {
  for (const Constraint& constraint :
       {Constraint{kRegex, "ab?"}, {kEbnf, R"(root ::= "a" "b"?)"}, {kLark, R"(start: "a" "b"?)"}}) {
    const auto filters = Compile(constraint);
    EXPECT_THAT(AllowedAfter(filters, {}), ElementsAre('a'));
    EXPECT_THAT(AllowedAfter(filters, {'a'}), ElementsAre('b', kEos));
    EXPECT_THAT(AllowedAfter(filters, {'a', 'b'}), ElementsAre(kEos));
    EXPECT_THAT(AllowedAfter(filters, {'b'}), ElementsAre());
    EXPECT_THAT(AllowedAfter(filters, {'a', kEos}), testing::Not(ElementsAre()))
        << "the next step may be under way";
  }
}

TEST(GrammarTest, AnOrdinaryTokenThatStopsIsKeptForTheEnd) {
  const auto filters = Compile({kRegex, "[a,]b"}, /*stop=*/{','});
  EXPECT_THAT(AllowedAfter(filters, {}), ElementsAre('a'));
  EXPECT_THAT(AllowedAfter(filters, Bytes("ab")), ElementsAre(','));
}

TEST(GrammarTest, ReasoningIsFreeButCannotStop) {
  Constraint constraint{kRegex, "x", /*reasoning_open=*/{kOpen, '!'}, kClose, /*answer_header=*/{'>'}};
  auto filters = Compile(constraint);
  EXPECT_THAT(AllowedAfter(filters, {}), ElementsAre('x', kOpen));
  EXPECT_THAT(AllowedAfter(filters, {'x'}), ElementsAre(kEos));
  EXPECT_THAT(AllowedAfter(filters, {kOpen}), ElementsAre('!'));
  EXPECT_THAT(AllowedAfter(filters, {kOpen, '!', 'q'}),
              testing::AllOf(testing::SizeIs(kVocabSize - 1), testing::Not(testing::Contains(kEos))));
  EXPECT_THAT(AllowedAfter(filters, {kOpen, '!', 'q', kClose}), ElementsAre('>'));
  EXPECT_THAT(AllowedAfter(filters, {kOpen, '!', 'q', kClose, '>'}), ElementsAre('x'));

  constraint.reasoning_open.clear();
  EXPECT_THAT(AllowedAfter(Compile(constraint), {'q', kClose, '>'}), ElementsAre('x'));
  constraint.reasoning_close.reset();
  EXPECT_THAT(AllowedAfter(Compile(constraint), {}), ElementsAre('>'));
}

TEST(GrammarTest, WhitespaceInJsonIsBounded) {
  const auto filters = Compile({kJsonSchema, R"({"type": "array", "items": {"type": "null"}})"});
  EXPECT_THAT(AllowedAfter(filters, Bytes("[" + std::string(kMaxJsonWhitespace - 1, ' '))),
              testing::Contains(' '));
  EXPECT_THAT(AllowedAfter(filters, Bytes("[" + std::string(kMaxJsonWhitespace, ' '))),
              ElementsAre(']', 'n'));
}

TEST(GrammarTest, NoStringHoldsARawControlCharacterOrQuote) {
  for (const char* rule : {R"("minLength": 2)", R"("minLength": 2, "maxLength": 900)", R"("pattern": ".{2}")",
                           R"("pattern": "[^a]{2}")", R"("pattern": "[^é]{2}")", R"("pattern": "\\W\\S")"}) {
    const Tokens allowed =
        AllowedAfter(Compile({kJsonSchema, absl::StrCat(R"({"type": "string", )", rule, "}")}), {'"'});
    EXPECT_THAT(allowed, testing::AllOf(testing::Contains('!'),
                                        testing::Each(testing::AllOf(testing::Ge(' '), testing::Ne('"')))))
        << rule;
  }
}

TEST(GrammarTest, WhatTheLibraryWouldIgnoreIsRefused) {
  EXPECT_THAT(Compile({kJsonSchema, R"({"oneOf": [{"type": "string"}, {"type": "string", "minLength": 1}]})"})
                  .status()
                  .message(),
              HasSubstr("oneOf"));
  EXPECT_THAT(Compile({kJsonSchema, R"({"type": "string", "pattern": "(?=a)."})"}).status().message(),
              HasSubstr("Lookahead"));
  EXPECT_THAT(Compile({kJsonSchema, R"({"type": "string", "pattern": "a\"b"})"}).status().message(),
              HasSubstr("'pattern'"));
  EXPECT_THAT(Compile({kRegex, "a^b"}).status().message(), HasSubstr("'^'"));
  EXPECT_THAT(Compile({kRegex, "(a"}).status().message(), HasSubstr("the regex cannot be enforced"));
  EXPECT_THAT(Compile({kEbnf, "root ::= missing"}).status().message(), HasSubstr("missing"));
  EXPECT_THAT(AllowedAfter(Compile({kRegex, R"(\-\:\_)"}), Bytes("-:")), ElementsAre('_'));
}

TEST(GrammarTest, AGrammarThatIsTooSlowToFollowIsADeadEnd) {
  const auto filters = Compile({kRegex, "((a{1,100}){1,100}){1,100}"});
  EXPECT_THAT(AllowedAfter(filters, Tokens(2, 'a')), ElementsAre('a', kEos));
  EXPECT_THAT(AllowedAfter(filters, Tokens(100000, 'a')), ElementsAre());
}

class GrammarServiceTest : public testing::Test {
 protected:
  GrammarServiceTest() {
    std::filesystem::create_directories(folder_);
    std::ofstream(folder_ / "tokenizer.json") << TokenizerJson();
  }
  ~GrammarServiceTest() override { std::filesystem::remove_all(folder_); }

  absl::Status Ask(const Constraint& constraint) {
    answer_ = {};
    const auto shared = std::make_shared<const Constraint>(constraint);
    auto answer = answer_.get_future();
    service_.Order({RequestId{}, shared, {kEos}});
    return answer.get();
  }

  const std::filesystem::path folder_ = absl::StrCat(testing::TempDir(), "baton-grammar-", getpid());
  std::promise<absl::Status> answer_;
  // With room for two small grammars.
  GrammarService service_{
      folder_, kVocabSize,
      [this](RequestId /*id*/, const auto& made) { std::exchange(answer_, {}).set_value(made.status()); },
      /*max_cached_bytes=*/128 << 10};
};

TEST_F(GrammarServiceTest, KeepsTheLatestGrammarsAndFailures) {
  for (const char* regex : {"a", "(", "a", "(", "a"}) EXPECT_EQ(Ask({kRegex, regex}).ok(), regex[0] == 'a');
  EXPECT_EQ(service_.compilations(), 2);
  EXPECT_OK(Ask({kRegex, "b"}));
  EXPECT_OK(Ask({kRegex, "a"}));
  EXPECT_EQ(service_.compilations(), 3);
  EXPECT_FALSE(Ask({kRegex, "("}).ok());
  EXPECT_FALSE(Ask({kEbnf, "a"}).ok());
  EXPECT_EQ(service_.compilations(), 5);
}

TEST_F(GrammarServiceTest, SurvivesTheDeepestNestingThatFits) {
  const size_t depth = kMaxConstraintBytes / 2 - 32;
  const std::string nested = std::string(depth, '(') + "a" + std::string(depth, ')');
  Ask({kLark, "start: /" + nested + "/"}).IgnoreError();
  EXPECT_THAT(Ask({kRegex, nested}).message(), HasSubstr("cannot be enforced"));
  EXPECT_OK(Ask({kRegex, "a"}));
}

TEST_F(GrammarServiceTest, NeedsATokenizer) {
  std::filesystem::remove(folder_ / "tokenizer.json");
  EXPECT_THAT(Ask({kRegex, "a"}).message(), HasSubstr("tokenizer"));
}

}  // namespace
}  // namespace baton
