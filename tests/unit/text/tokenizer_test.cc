// What the comparison with the tokenizers library in tests/conformance cannot show.
#include "engine/text/tokenizer.h"

#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "engine/text/byte_alphabet.h"
#include "engine/text/detokenizer.h"
#include "engine/text/utf8.h"
#include "tests/support/status_testing.h"

namespace baton {
namespace {

using Ids = std::vector<TokenId>;

// In both tokenizers, ids below 256 are the bytes.
constexpr TokenId kSpace = 256;
constexpr TokenId kSpaceA = 258;
constexpr TokenId kBos = 259;

Tokenizer ByteFallback() {
  std::string bytes;
  for (int byte = 0; byte < 256; ++byte) absl::StrAppendFormat(&bytes, R"("<0x%02X>": %d,)", byte, byte);
  return *Tokenizer::FromJson(absl::StrCat(R"({
    "added_tokens": [{"id": 259, "content": "<s>", "special": true}],
    "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false},
    "decoder": {"type": "Sequence", "decoders": [
      {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"},
      {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
    "model": {"byte_fallback": true, "merges": ["▁ a"], "vocab": {)",
                                           bytes, R"("▁": 256, "a": 257, "▁a": 258}}})"));
}

Tokenizer ByteLevel() {
  std::string bytes;
  for (int byte = 0; byte < 256; ++byte) {
    absl::StrAppendFormat(&bytes, R"("\u%04X": %d,)", static_cast<int>(kCharacterOfByte[byte]), byte);
  }
  return *Tokenizer::FromJson(absl::StrCat(R"({
    "added_tokens": [{"id": 259, "content": "<s>", "special": true}],
    "normalizer": {"type": "NFC"},
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
    "decoder": {"type": "ByteLevel"},
    "model": {"merges": [["Ġ", "Ġ"], ["a", "a"]], "vocab": {)",
                                           bytes, R"("ĠĠ": 256, "aa": 257, "©Ã": 258}}})"));
}

TEST(Tokenizer, DescribesTokens) {
  const Tokenizer tokenizer = ByteFallback();
  EXPECT_EQ(tokenizer.vocab_size(), 260);
  EXPECT_EQ(tokenizer.FindToken("<s>"), kBos);
  EXPECT_EQ(tokenizer.FindToken("▁a"), kSpaceA);
  EXPECT_EQ(tokenizer.FindToken("absent"), std::nullopt);
  EXPECT_TRUE(tokenizer.IsSpecial(kBos));
  EXPECT_FALSE(tokenizer.IsSpecial(kSpaceA));
  EXPECT_EQ(tokenizer.TokenBytes(kSpaceA), " a");
  EXPECT_EQ(tokenizer.TokenBytes(0xC3), "\xC3");
  EXPECT_EQ(tokenizer.TokenDisplay(0xC3), kReplacementCharacter);
  EXPECT_EQ(tokenizer.TokenBytes(260), "");
  EXPECT_EQ(tokenizer.Decode(Ids{-1, kSpaceA, 260, kSpaceA}, false), "a a");
}

TEST(Tokenizer, RefusesTextThatIsNotUtf8) {
  const Tokenizer tokenizer = ByteLevel();
  for (const char* text : {"ab\xFF", "ab\xC3", "ab\xC0\x80", "ab\xED\xA0\x80", "ab\xF4\x90\x80\x80"}) {
    EXPECT_THAT(tokenizer.Encode(text, true), FailsWith("not valid UTF-8 at byte 2"));
  }
}

TEST(Tokenizer, EncodesAMegabyteWithoutABreak) {
  const Tokenizer tokenizer = ByteLevel();
  for (const std::string_view unit : {" ", "a", "\u0301\u0323", "<s"}) {
    std::string text;
    while (text.size() < size_t{1} << 20) text += unit;
    ASSERT_OK_AND_ASSIGN(const Ids ids, tokenizer.Encode(text, false));
    EXPECT_EQ(tokenizer.Decode(ids, false).size(), text.size());
  }
}

TEST(Tokenizer, IsNotFoundWithoutItsFile) {
  const absl::Status status = Tokenizer::Load("no/such/folder").status();
  EXPECT_TRUE(absl::IsNotFound(status));
  EXPECT_THAT(status, FailsWith("tokenizer.json"));
}

TEST(Tokenizer, NamesWhatIsMalformedOrUnsupported) {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {R"("model": null)", R"("model" must be an object, not null)"},
      {R"("model": {"type": "Unigram"})", R"(model: type "Unigram" is not supported)"},
      {R"("model": {"dropout": 0.1})", "dropout"},
      {R"("model": {"end_of_word_suffix": "</w>"})", "end_of_word_suffix"},
      {R"("model": {"vocab": {"a": -1}})", R"("a" must be an integer from 0 to)"},
      {R"("model": {"vocab": {"a": 4000000000}})", "4,194,303"},
      {R"("model": {"vocab": {"a": 0, "b": 0}})", R"("b" has id 0)"},
      {R"("model": {"vocab": {"a": 0}, "merges": ["a a"]})", R"(merge 0 needs "aa")"},
      {R"("model": {"vocab": {"a": 0}, "merges": [["a"]]})", "pairs of tokens"},
      {R"("added_tokens": [{"id": 1}])", R"(added_tokens: "content" must be a string)"},
      {R"("normalizer": {"type": "Sequence", "normalizers": [{"type": "Precompiled"}]})", "Precompiled"},
      {R"("pre_tokenizer": {"type": "UnicodeScripts"})", R"(pre_tokenizer: type "UnicodeScripts")"},
      {R"("pre_tokenizer": {"type": "Metaspace", "replacement": ""})", "one character"},
      {R"("pre_tokenizer": {"type": "Punctuation", "behavior": "Kept"})", R"(behavior "Kept")"},
      {R"("pre_tokenizer": {"type": "Split", "pattern": {"Regex": "(a"}})", "pattern /(a/"},
      {R"("pre_tokenizer": {"type": "Split", "pattern": {"Regex": "a\\"}})", "pattern /a\\/"},
      {R"("pre_tokenizer": {"type": "Split", "pattern": {"Regex": "\\h"}})", R"("\h" is not supported)"},
      {R"("pre_tokenizer": {"type": "Split", "pattern": {"Regex": "[a&&b]"}})", R"("&&" is not supported)"},
      {R"("pre_tokenizer": {"type": "Split", "pattern": {"Regex": "a{1,3}+"}})", R"("}+" is not supported)"},
      {R"("post_processor": {"type": "BertProcessing"})", "BertProcessing"},
      {R"("post_processor": {"type": "TemplateProcessing", "single": []})", "must hold the text once"},
      {R"("post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}]})",
       R"("<s>" is not in its special_tokens)"},
      {R"("decoder": {"type": "WordPiece"})", R"(decoder: type "WordPiece")"},
      {R"("decoder": {"type": "Sequence", "decoders": [{"type": "Fuse"}, {"type": "Replace"}]})", "Replace"},
      {"]", "invalid JSON"},
  };
  for (const auto& [field, message] : cases) {
    // A repeated key takes its last value.
    const std::string json = absl::StrCat(R"({"model": {"vocab": {"a": 0}, "merges": []}, )", field, "}");
    EXPECT_THAT(Tokenizer::FromJson(json), FailsWith(message)) << field;
  }
}

TEST(Detokenizer, DropsTheLeadingSpaceOnlyAtTheStartOfTheText) {
  const Tokenizer tokenizer = ByteFallback();
  EXPECT_EQ(Detokenizer(tokenizer, Ids{kBos}, true).Push(kSpaceA), "a");
  EXPECT_EQ(Detokenizer(tokenizer, Ids{kBos, kSpace}, true).Push(kSpaceA), " a");
  EXPECT_EQ(Detokenizer(tokenizer, Ids{kBos, '\n'}, true).Push(kSpaceA), " a");
}

TEST(Detokenizer, WaitsForTheRestOfACharacter) {
  const Tokenizer tokenizer = ByteLevel();
  Detokenizer stream(tokenizer, Ids{'x', 0xE2}, true);
  EXPECT_EQ(stream.Push(0x82), "");
  EXPECT_EQ(stream.Push(0xAC), "€");
  EXPECT_EQ(stream.Push(0xFF), kReplacementCharacter);
  EXPECT_EQ(stream.Push(0xC3), "");
  EXPECT_EQ(stream.Flush(), kReplacementCharacter);
}

TEST(Detokenizer, ContinuesAnyPromptWithValidPieces) {
  const Ids pool = {'x', ' ', 0xC3, 0xA9, 0xE2, 0x82, 0xF0, 0x9F, 0xFF, 256, 257, 258, kBos, 999};
  std::mt19937 random(1);
  for (const Tokenizer& tokenizer : {ByteLevel(), ByteFallback()}) {
    for (int trial = 0; trial < 3000; ++trial) {
      const bool skip = random() % 2 == 0;
      Ids ids(random() % 4);
      for (TokenId& id : ids) id = pool[random() % pool.size()];
      // Ends the prompt on a whole character, so that it has a text of its own.
      if (!ids.empty()) ids.push_back(257);

      Detokenizer stream(tokenizer, ids, skip);
      std::string text = tokenizer.Decode(ids, skip);
      for (size_t i = random() % 10; i > 0; --i) {
        const std::string piece = stream.Push(ids.emplace_back(pool[random() % pool.size()]));
        ASSERT_EQ(ValidUtf8Prefix(piece), piece.size());
        text += piece;
      }
      ASSERT_EQ(text + stream.Flush(), tokenizer.Decode(ids, skip)) << "trial " << trial;
    }
  }
}

}  // namespace
}  // namespace baton
