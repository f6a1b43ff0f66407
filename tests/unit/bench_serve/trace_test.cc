#include "services/cli/bench_serve/trace.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "absl/strings/str_replace.h"
#include "tests/support/status_testing.h"

namespace baton::bench {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::IsEmpty;

constexpr std::string_view kHeader = "TIMESTAMP,ContextTokens,GeneratedTokens\n";

auto Row(double seconds, int input, int output) {
  return FieldsAre(DoubleNear(seconds, 1e-6), input, output, testing::_);
}

absl::StatusOr<Trace> ParseCsv(std::string_view rows) { return ParseTrace(absl::StrCat(kHeader, rows), {}); }

TEST(Trace, ReadsJsonLinesInOrderOfTime) {
  constexpr std::string_view kText =
      R"({"timestamp": 3500, "input_length": 600, "output_length": 0, "hash_ids": [7, 9.0], "x": {}})"
      "\n\n"
      R"({"output_length": 20, "input_length": 10.0, "timestamp": 1000})";
  ASSERT_OK_AND_ASSIGN(const Trace trace, ParseTrace(kText, {}));
  ASSERT_THAT(trace.rows, ElementsAre(Row(0, 10, 20), Row(2.5, 600, 1)));
  EXPECT_THAT(trace.rows[0].hash_ids, IsEmpty());
  EXPECT_THAT(trace.rows[1].hash_ids, ElementsAre(7, 9));

  ASSERT_OK_AND_ASSIGN(const Trace slower, ParseTrace(kText, {.unit_seconds = 0.002}));
  EXPECT_DOUBLE_EQ(slower.rows[1].seconds, 5);
}

TEST(Trace, NullMeansUnset) {
  ASSERT_OK_AND_ASSIGN(const Trace trace,
                       ParseTrace(R"({"timestamp": 0, "input_length": 5, "output_length": 6, "hash_ids": null}
                    {"timestamp": 1000, "input_length": null, "output_length": null, "hash_ids": [1, "2"]}
                    {"timestamp": null, "input_length": 7, "output_length": 8})",
                                  {.block_tokens = 16, .default_output_tokens = 99}));
  EXPECT_THAT(trace.rows, ElementsAre(Row(0, 5, 6), Row(1, 32, 99), Row(1, 7, 8)));
  EXPECT_EQ(trace.rows_without_time, 1);
  EXPECT_EQ(trace.rows_without_output, 1);
}

TEST(Trace, ReadsCsvHoweverItWasSaved) {
  const std::string plain =
      absl::StrCat(kHeader, "2024-02-29 23:59:59.5,300,40\n2024-03-01 00:00:01.75,50,6\n");
  const std::string reordered =
      "generated_tokens,Note, Timestamp ,\"Context Tokens\"\n"
      "40,\"a, b\",2024-02-29T23:59:59.5Z,\"300\"\n6,,2024-03-01 01:00:01.75+01:00,50";
  std::string utf16 = "\xff\xfe";
  for (const char c : plain) utf16 += {c, '\0'};
  for (const std::string& text : std::vector<std::string>{
           plain, utf16, "\xef\xbb\xbf" + plain, "sep=,\nMy trace\n\n" + plain + ",,\n",
           absl::StrReplaceAll(plain, {{"\n", "\r\n"}}), absl::StrReplaceAll(plain, {{"\n", "\r"}}),
           absl::StrReplaceAll(plain, {{",", ";"}, {".", ","}}), absl::StrReplaceAll(plain, {{",", "\t"}}),
           reordered, absl::StrCat(kHeader, "10,300,40\n", kHeader, "12.25,50,6")}) {
    SCOPED_TRACE(text);
    ASSERT_OK_AND_ASSIGN(const Trace trace, ParseTrace(text, {}));
    EXPECT_THAT(trace.rows, ElementsAre(Row(0, 300, 40), Row(2.25, 50, 6)));
  }
}

TEST(Trace, NamesABadJsonLine) {
  const auto parse = [](std::string_view line) {
    return ParseTrace(absl::StrCat("{\"input_length\": 1}\r\n\r\n", line), {});
  };
  EXPECT_THAT(parse(R"({"input_length": 1)"), FailsWith("line 3: invalid JSON"));
  EXPECT_THAT(parse("[1]"), FailsWith("line 3: each line must be one JSON object"));
  EXPECT_THAT(parse(R"({"timestamp": 1})"), FailsWith("line 3: input_length is missing"));
  EXPECT_THAT(parse(R"({"input_length": -4})"), FailsWith("line 3: input_length is '-4'"));
  EXPECT_THAT(parse(R"({"input_length": 1, "output_length": 2.5})"), FailsWith("output_length is '2.5'"));
  EXPECT_THAT(parse(R"({"input_length": 1, "timestamp": "nan"})"), FailsWith("timestamp is 'nan'"));
  EXPECT_THAT(parse(R"({"input_length": 1, "hash_ids": ["a"]})"), FailsWith("line 3: hash_ids holds \"a\""));
  EXPECT_THAT(parse(R"({"input_length": 48, "hash_ids": [1, 2, 3]})"),
              FailsWith("--timed-trace-chunk-hash-size"));
}

TEST(Trace, NamesABadCsvLineAndGuessesNothing) {
  EXPECT_THAT(ParseCsv("1,2,3\n1,2"), FailsWith("line 3: it has 2 cells but the header has 3"));
  EXPECT_THAT(ParseCsv("1,1,200,3"), FailsWith("line 2: it has 4 cells"));
  EXPECT_THAT(ParseCsv("1,2.000,3"), FailsWith("line 2: ContextTokens is '2.000'"));
  EXPECT_THAT(ParseCsv("01/02/2024 10:00:00,2,3"), FailsWith("line 2: TIMESTAMP is '01/02/2024 10:00:00'"));
  EXPECT_THAT(ParseCsv("2024-01-02 10:00:00,2,3\n5,2,3"), FailsWith("line 3: TIMESTAMP is '5'"));
  EXPECT_THAT(ParseCsv(""), FailsWith("holds no requests"));
  EXPECT_THAT(ParseTrace("a,b,c\n1,2,3", {}), FailsWith("ContextTokens"));
}

}  // namespace
}  // namespace baton::bench
