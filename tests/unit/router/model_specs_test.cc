#include "services/router/generation/model_specs.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/support/status_testing.h"

namespace baton::router {
namespace {

using Specs = std::vector<ModelSpec>;

absl::StatusOr<Specs> Parse(const std::vector<std::string>& arguments, const ModelSpec& flags = {}) {
  return ParseModelSpecs(arguments, flags);
}

TEST(ModelSpecsTest, OneModelTakesTheOtherFlags) {
  EXPECT_EQ(Parse({"org/a"}).value(), (Specs{{"org/a", "main", {"org/a"}}}));
  EXPECT_EQ(Parse({"org/a", "org/a"}, {.revision = "v2", .names = {"x", "y"}, .chat_template = "t"}).value(),
            (Specs{{"org/a", "v2", {"x", "y"}, "t"}}));
}

TEST(ModelSpecsTest, EachModelHasItsOwnNamesAndRevision) {
  EXPECT_EQ(Parse({"x=org/a@refs/pr/1", "org/b@v2", "y=org/a@refs/pr/1"}).value(),
            (Specs{{"org/a", "refs/pr/1", {"x", "y"}}, {"org/b", "v2", {"org/b"}}}));
}

TEST(ModelSpecsTest, AFolderIsNeverSplit) {
  const std::string folder = absl::StrCat(testing::TempDir(), "/lr=3@", getpid());
  std::filesystem::create_directory(folder);
  EXPECT_EQ(Parse({folder, "x=" + folder}).value(), (Specs{{folder, "main", {folder, "x"}}}));
  std::filesystem::remove(folder);
}

TEST(ModelSpecsTest, RefusesWhatIsAmbiguous) {
  for (const char* argument : {"=org/a", "x=", "org/a@", "@v2"}) {
    EXPECT_THAT(Parse({argument}), FailsWith("[NAME=]SOURCE[@REVISION]"));
  }
  EXPECT_THAT(Parse({"x=org/a", "x=org/b"}), FailsWith("both org/a and org/b 'x'"));
  EXPECT_THAT(Parse({"x=org/a@1", "y=org/a@2"}), FailsWith("at both 1 and 2"));
  EXPECT_THAT(Parse({"org/a", "org/b"}, {.names = {"x"}}), FailsWith("--served-model-name"));
  EXPECT_THAT(Parse({"org/a", "org/b"}, {.revision = "v2"}), FailsWith("--revision"));
  EXPECT_THAT(Parse({"org/a", "org/b"}, {.chat_template = "t"}), FailsWith("--chat-template"));
}

}  // namespace
}  // namespace baton::router
