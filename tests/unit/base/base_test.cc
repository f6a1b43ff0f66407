#include <nlohmann/json.hpp>
#include <string>

#include "base/json.h"
#include "base/numbers.h"
#include "base/sha256.h"
#include "tests/support/status_testing.h"

namespace baton {
namespace {

TEST(Json, KeepsKeyOrderAndTheLastOfARepeatedKey) {
  ASSERT_OK_AND_ASSIGN(const Json json, ParseJson(R"({"b": 1, "a": [true, null, -2, 0.5, {}], "b": "x"})"));
  EXPECT_EQ(json.dump(), R"({"b":"x","a":[true,null,-2,0.5,{}]})");
}

TEST(Json, SaysWhereTextIsMalformedWithoutQuotingIt) {
  const absl::StatusOr<Json> json = ParseJson("{\n\"a\": \"\xff\"}");
  EXPECT_THAT(json, FailsWith("line 2"));
  EXPECT_EQ(json.status().message().find('\xff'), std::string_view::npos);
  EXPECT_THAT(ParseJson(""), FailsWith("invalid JSON"));
  EXPECT_THAT(ParseJson("{} x"), FailsWith("invalid JSON"));
}

TEST(Json, BoundsNesting) {
  EXPECT_OK(ParseJson(std::string(kMaxJsonDepth, '[') + std::string(kMaxJsonDepth, ']')));
  EXPECT_THAT(ParseJson(std::string(100000, '[')), FailsWith("nested more than 128"));
}

TEST(Json, NamesAMissingFile) {
  const absl::StatusOr<Json> json = ReadJsonFile("no/such.json");
  EXPECT_TRUE(absl::IsNotFound(json.status()));
  EXPECT_THAT(json, FailsWith("no/such.json"));
}

TEST(Numbers, ReadAsPeopleWriteThem) {
  EXPECT_EQ(WithCommas(999), "999");
  EXPECT_EQ(WithCommas(-123456), "-123,456");
  EXPECT_EQ(WithCommas(1234567), "1,234,567");
  EXPECT_EQ(HumanBytes(1023), "1023 B");
  EXPECT_EQ(HumanBytes(1610612736), "1.5 GiB");
}

TEST(Sha256, MatchesTheStandardsExampleEachTimeItIsUsed) {
  Sha256 hash;
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(hash.Add("a").Add("bc").FinishHex(),
              "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  }
}

}  // namespace
}  // namespace baton
