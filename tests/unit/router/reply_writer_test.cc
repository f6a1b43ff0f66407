#include "services/router/openai/reply_writer.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <memory>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "services/router/openai/json_writer.h"
#include "tests/unit/router/tiny_model.h"

namespace baton::router {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

// Expectations are written with single quotes, to be readable.
std::string Quoted(std::string_view text) { return absl::StrReplaceAll(text, {{"'", "\""}}); }

std::string Escaped(std::string_view text) {
  std::string out;
  JsonWriter(out).String(text);
  return out;
}

TEST(JsonWriterTest, PlacesCommasWhateverTheStringsEndWith) {
  std::string out;
  JsonWriter json(out);
  json.BeginObject().Key("a").String("{").Key("b").BeginArray().String(":").Null().BeginArray().EndArray();
  json.Int(-1).EndArray().EndObject();
  EXPECT_EQ(out, Quoted("{'a':'{','b':[':',null,[],-1]}"));
}

TEST(JsonWriterTest, AlwaysWritesValidJsonOnOneLine) {
  EXPECT_EQ(Escaped("a\"\\\n\x01é"), R"("a\"\\\n\u0001é")");
  EXPECT_EQ(Escaped("\u2028"), R"("\u2028")");
  EXPECT_EQ(Escaped("\xC3z\xED\xA0\x80"), R"("\ufffdz\ufffd\ufffd\ufffd")");
}

TEST(JsonWriterTest, FloatsReadBackBitForBit) {
  std::mt19937 random(1);
  std::vector<float> values = {-0.0F, -1.0F, std::numeric_limits<float>::denorm_min()};
  for (int i = 0; i < 10000; ++i) values.push_back(std::bit_cast<float>(static_cast<uint32_t>(random())));
  for (const float value : values) {
    if (!std::isfinite(value)) continue;
    std::string out;
    JsonWriter(out).Double(value);
    ASSERT_NE(out.find_first_of(".e"), std::string::npos) << out;
    ASSERT_EQ(std::bit_cast<uint64_t>(std::strtod(out.c_str(), nullptr)),
              std::bit_cast<uint64_t>(double{value}));
  }
}

class ReplyWriterTest : public testing::Test {
 protected:
  std::vector<std::string> Events(ReplyFormat format) const {
    format.stream = true;
    ReplyWriter writer(format, model_, "x", 1);
    std::string out;
    writer.AppendEvents(first_, {}, out);
    writer.AppendEvents(last_, end_, out);
    return absl::StrSplit(out, "\n\n", absl::SkipEmpty());
  }

  std::string Whole(const ReplyFormat& format) const {
    ChoiceDelta whole;
    Merge(first_, whole);
    Merge(last_, whole);
    return ReplyWriter(format, model_, "x", 1).WholeReply({&whole, 1}, end_);
  }

  const ServedModel model_ = TinyModel();
  const ChoiceDelta first_{
      .prompt = std::make_shared<PromptTokens>(PromptTokens{{kAb, kC}, {{-2, 2, {{kA, -0.5F}}}}}),
      .tokens = {{kHalf1, Logprobs{-0.25F, 1, {{kHalf1, -0.25F}}}}}};
  const ChoiceDelta last_{
      .text = "é",
      .tokens = {{kHalf2, Logprobs{-std::numeric_limits<float>::infinity(), 8, {{kB, -1}}}}},
      .finish_reason = FinishReason::kLength};
  const Progress end_{.usage = {2, 2, 1}, .trace = {.placement = {.decode_worker = "d:1"}}, .finished = true};
};

TEST_F(ReplyWriterTest, WritesAChatReply) {
  EXPECT_EQ(
      Whole({.route = Route::kChat, .return_token_ids = true}),
      Quoted("{'id':'chatcmpl-x','object':'chat.completion','created':1,'model':'tiny','choices':[{'index':0,"
             "'message':{'role':'assistant','content':'é'},'logprobs':null,'finish_reason':'length',"
             "'stop_reason':null,'token_ids':[3,4]}],'prompt_token_ids':[6,2],'usage':{'prompt_tokens':2,"
             "'completion_tokens':2,'total_tokens':4,'prompt_tokens_details':{'cached_tokens':1}}}"));
}

TEST_F(ReplyWriterTest, AChatStreamHasItsRoleOnceAndItsUsageLast) {
  const auto events = Events({.route = Route::kChat, .include_usage = true, .return_trace = true});
  ASSERT_EQ(events.size(), 4);
  EXPECT_EQ(events[0],
            Quoted("data: {'id':'chatcmpl-x','object':'chat.completion.chunk','created':1,'model':'tiny',"
                   "'choices':[{'index':0,'delta':{'role':'assistant','content':''},'logprobs':null,"
                   "'finish_reason':null}]}"));
  EXPECT_THAT(events[1], HasSubstr(Quoted("'delta':{'content':'é'}")));
  EXPECT_THAT(events[1], Not(HasSubstr("trace")));
  EXPECT_THAT(events[2], HasSubstr(Quoted("'choices':[],'usage':{")));
  EXPECT_THAT(events[2], HasSubstr(Quoted("'trace':{'prefill_worker':null,'decode_worker':'d:1'")));
  EXPECT_EQ(events[3], "data: [DONE]");
}

TEST_F(ReplyWriterTest, WithoutUsageTheTraceIsInTheLastChoicesChunk) {
  const auto events = Events({.return_trace = true});
  ASSERT_EQ(events.size(), 3);
  EXPECT_THAT(events[1], HasSubstr("trace"));
  EXPECT_THAT(events[1], Not(HasSubstr("usage")));
}

TEST_F(ReplyWriterTest, AnEchosLogprobsStartWithThePrompts) {
  EXPECT_THAT(
      Whole({.echo = true, .logprobs = 1}),
      HasSubstr(Quoted("'logprobs':{'tokens':['ab','c','\uFFFD','\uFFFD'],'text_offset':[0,2,3,4],"
                       "'token_logprobs':[null,-2.0,-0.25,-9999.0],'top_logprobs':[null,{'a':-0.5,'c':-2.0},"
                       "{'\uFFFD':-0.25},{'b':-1.0,'\uFFFD':-9999.0}]}")));
  EXPECT_THAT(Events({.echo = true, .logprobs = 1})[1], HasSubstr(Quoted("'text_offset':[4]")));
}

TEST_F(ReplyWriterTest, ChatLogprobsHaveTheBytesOfHalfACharacter) {
  EXPECT_THAT(Events({.route = Route::kChat, .logprobs = 1})[1],
              HasSubstr(Quoted("'content':[{'token':'\uFFFD','logprob':-9999.0,'bytes':[169],"
                               "'top_logprobs':[{'token':'b','logprob':-1.0,'bytes':[98]}]}]")));
}

TEST_F(ReplyWriterTest, PromptLogprobsAreKeyedByTokenId) {
  EXPECT_THAT(Whole({.prompt_logprobs = 1}),
              HasSubstr(Quoted("'prompt_logprobs':[null,{'2':{'logprob':-2.0,'rank':2,'decoded_token':'c'},"
                               "'0':{'logprob':-0.5,'rank':1,'decoded_token':'a'}}]")));
}

}  // namespace
}  // namespace baton::router
