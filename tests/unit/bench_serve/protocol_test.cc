// Addresses, and what servers send.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "services/cli/bench_serve/address.h"
#include "services/cli/bench_serve/json_skim.h"
#include "services/cli/bench_serve/openai_json.h"
#include "services/cli/bench_serve/stream_reader.h"
#include "tests/support/status_testing.h"

namespace baton::bench {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;

// Event i arrives at time i, in pieces of `piece_bytes`.
Reply ReadEvents(const std::vector<std::string>& events, size_t piece_bytes = 1000) {
  Reply reply;
  StreamReader reader(reply, /*keep_content=*/true);
  for (size_t i = 0; i < events.size(); ++i) {
    const std::string bytes = absl::StrCat(": comment\r\ndata: ", events[i], "\r\n\r\n");
    for (size_t at = 0; at < bytes.size(); at += piece_bytes) {
      reader.Read(std::string_view(bytes).substr(at, piece_bytes), static_cast<double>(i));
    }
  }
  reader.End(absl::OkStatus());
  return reply;
}

TEST(Address, TakesWhatPeopleType) {
  const auto url = [](std::string_view text) { return ParseAddress(text, "http").value().Url(); };
  EXPECT_EQ(url(" localhost:8000/v1/ "), "http://localhost:8000");
  EXPECT_EQ(url("HTTPS://llm.example/team/v1"), "https://llm.example:443/team");
  EXPECT_EQ(url("grpc://[::1]"), "grpc://[::1]:50051");
  for (const char* text : {"", "http://", "ftp://a", "a:0", "a:b", "::1", "a b", "me:secret@a", "a/?b"}) {
    EXPECT_FALSE(ParseAddress(text, "http").ok()) << text;
  }
}

TEST(JsonSkim, IsNotMisledByStringsOrNesting) {
  constexpr std::string_view kText = R"( {"a": "\"b\": 1}\\", "c": {"b": ["]", 2]} , "b" : 3 })";
  EXPECT_EQ(JsonMember(kText, "b"), "3");
  EXPECT_EQ(JsonMember(kText, "c"), R"({"b": ["]", 2]})");
  EXPECT_EQ(JsonMember(kText, "d"), "");
  for (size_t length = 0; length <= kText.size(); ++length) {
    JsonItems items(kText.substr(0, length));
    while (items.Next()) {
    }
    EXPECT_EQ(items.complete(), length == kText.size()) << length;
  }
}

TEST(StreamReader, CountsByRunningUsageHoweverTheBytesAreCut) {
  for (const size_t piece_bytes : {1, 7, 1000}) {
    const Reply reply = ReadEvents(
        {R"({"choices":[{"delta":{"role":"assistant","content":""}}],"usage":{"completion_tokens":0}})",
         R"({"choices":[{"delta":{"content":"\u00e9\n"}}],"usage":{"completion_tokens":2}})",
         R"({"usage":{"completion_tokens":5},"choices":[{"delta":{"content":"b"},"finish_reason":"length"}]})",
         R"({"choices":[],"usage":{"prompt_tokens":9,"prompt_tokens_details":{"cached_tokens":4}}})",
         "[DONE]"},
        piece_bytes);
    EXPECT_OK(reply.status);
    EXPECT_THAT(reply.chunks, ElementsAre(FieldsAre(1, 2), FieldsAre(2, 3)));
    EXPECT_FALSE(reply.chunk_sizes_estimated);
    EXPECT_EQ(reply.prompt_tokens, 9);
    EXPECT_EQ(reply.cached_tokens, 4);
    EXPECT_EQ(reply.content.text, "é\nb");
  }
}

TEST(StreamReader, CountsIdsWhereThereIsNoUsage) {
  const Reply reply = ReadEvents({R"({"choices":[{"text":"","token_ids":[4,5]}],"usage":null,"error":null})",
                                  R"({"choices":[{"text":"","token_ids":[6],"finish_reason":"stop"}]})"});
  EXPECT_OK(reply.status);
  EXPECT_THAT(reply.chunks, ElementsAre(FieldsAre(0, 2), FieldsAre(1, 1)));
  EXPECT_THAT(reply.content.ids, ElementsAre(4, 5, 6));
}

TEST(StreamReader, SpreadsAFinalUsageOverTheChunks) {
  const auto read = [](int total) {
    return ReadEvents({R"({"choices":[{"delta":{"role":"assistant","content":null}}]})",
                       R"({"choices":[{"delta":{"reasoning_content":"a"}}]})",
                       R"({"choices":[{"delta":{"content":"b"}}]})",
                       absl::StrCat(R"({"choices":[{"delta":{},"finish_reason":"stop"}],)",
                                    R"("usage":{"completion_tokens":)", total, "}}")});
  };
  EXPECT_THAT(read(2).chunks, ElementsAre(FieldsAre(1, 1), FieldsAre(2, 1)));
  EXPECT_THAT(read(3).chunks, ElementsAre(FieldsAre(1, 1), FieldsAre(2, 1), FieldsAre(3, 1)));
  EXPECT_THAT(read(7).chunks, ElementsAre(FieldsAre(1, 3), FieldsAre(2, 4)));
  EXPECT_FALSE(read(3).chunk_sizes_estimated);
  EXPECT_TRUE(read(7).chunk_sizes_estimated);
}

TEST(StreamReader, ExplainsAStreamThatWentWrong) {
  const std::string token = R"({"choices":[{"text":"a"}]})";
  EXPECT_THAT(ReadEvents({token}).status, FailsWith("ended before the answer"));
  EXPECT_THAT(ReadEvents({token, R"({"error":{"message":"no worker"}})", "[DONE]"}).status,
              FailsWith("error in the stream: no worker"));
  EXPECT_THAT(ReadEvents({token, R"({"choices":[)", "[DONE]"}).status, FailsWith("not JSON"));
  EXPECT_THAT(ReadEvents({"[DONE]"}).status, FailsWith("no tokens"));
  EXPECT_THAT(ReadEvents({}).status, FailsWith("not a stream"));
}

TEST(ErrorMessage, IsOneShortLineOfUtf8) {
  for (const char* body : {R"({"error":{"message":"a b"}})", R"({"error":"a b"})", R"({"message":"a\nb"})",
                           R"({"detail":"a b"})", " a\r\n  b\n"}) {
    EXPECT_EQ(ErrorMessage(body), "a b") << body;
  }
  EXPECT_EQ(ErrorMessage(std::string(299, 'x') + "éé"), std::string(299, 'x') + "\uFFFD...");
}

}  // namespace
}  // namespace baton::bench
