#include "services/common/log.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdio>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "absl/log/log.h"
#include "absl/strings/str_split.h"

namespace baton {
namespace {

// Matches an output that is all JSON lines, if their "level: message" match `matcher`.
MATCHER_P(JsonLines, matcher, "") {
  std::vector<std::string> lines;
  for (const std::string_view text : absl::StrSplit(arg, '\n', absl::SkipEmpty())) {
    const auto line = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
    if (!line.is_object()) return false;
    lines.push_back(line.value("level", "") + ": " + line.value("message", ""));
  }
  return testing::ExplainMatchResult(matcher, lines, result_listener);
}

class LogDeathTest : public testing::Test {
 protected:
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  static void StartJsonLog() {
    InitLog("test");
    SetLogFormat(LogFormat::kJson);
  }
};

TEST(LogFieldsTest, TextIsQuotedOnlyWhereItCouldBeMisread) {
  LogFields fields;
  fields.Text("a", "x/y:1").Text("b", "").Text("c", "p q=\"\n\xff\xc2\x9b").Int("d", -1).Real("e", 0.25);
  EXPECT_EQ(fields.rendered(), " a=x/y:1 b=\"\" c=\"p q=\\\"\\n\uFFFD\\u009b\" d=-1 e=0.250000");
}

TEST_F(LogDeathTest, WhateverIsPrintedBecomesJsonInOrder) {
  const auto run = [] {
    StartJsonLog();
    LogEvent(LogLevel::kInfo, "event", LogFields().Text("text", "\"\xff"));
    LogEvent(LogLevel::kDebug, "hidden", {});
    LOG(WARNING) << "two\nlines";
    std::fputs("in ", stderr);
    std::fputs("pieces\n{\"time\":\"\",\"level\":\"error\",\"message\":\"relayed\"}\n", stderr);
    std::exit(0);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(0),
              JsonLines(testing::ElementsAre("info: event", "warning: two\nlines", "info: in pieces",
                                             "error: relayed")));
}

TEST_F(LogDeathTest, AFatalErrorIsJsonToo) {
  const auto run = [] {
    StartJsonLog();
    LogEvent(LogLevel::kInfo, "before", {});
    LOG(FATAL) << "broken";
  };
  EXPECT_DEATH(run(), JsonLines(testing::ElementsAre("info: before", "fatal: broken", "fatal: broken")));
}

}  // namespace
}  // namespace baton
