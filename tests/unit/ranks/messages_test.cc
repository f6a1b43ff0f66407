#include "engine/ranks/messages.h"

#include <random>
#include <string>
#include <variant>

#include "tests/support/status_testing.h"

namespace baton::ranks {
namespace {

Step SomeStep() {
  return {{.copies = {{1, 2, 3}},
           .tokens = {7, PendingToken(1)},
           .spans = {{.num_rows = 2, .first_position = 40, .is_prompt = true, .adapter = 3}},
           .tables = {{{0, 3}, {kNoBlock, 5, 4}}, {{0, 1}, {9}}},
           .logit_rows = {1},
           .samples = {{}, {}},
           .rollbacks = {{.num_drafts = 1}},
           .earlier_drafts = {8}}};
}

TEST(RankMessagesTest, AStepArrivesWhole) {
  ASSERT_OK_AND_ASSIGN(const Message message, Decode(Encode(SomeStep())));
  const StepPlan& plan = std::get<Step>(message).plan;
  EXPECT_EQ(plan.copies.at(0).destination, 3);
  EXPECT_EQ(plan.tokens, SomeStep().plan.tokens);
  EXPECT_EQ(plan.spans.at(0).adapter, 3);
  EXPECT_THAT(plan.tables.at(0).Of(0), testing::ElementsAre(kNoBlock, 5, 4));
  EXPECT_THAT(plan.tables.at(1).Of(0), testing::ElementsAre(9));
  EXPECT_THAT(plan.logit_rows, testing::ElementsAre(1));
  EXPECT_EQ(plan.samples.size(), 2);
  EXPECT_EQ(plan.rollbacks.at(0).num_drafts, 1);
  EXPECT_THAT(plan.earlier_drafts, testing::ElementsAre(8));
}

TEST(RankMessagesTest, DamageIsAnErrorOrAnotherMessageOfThatSize) {
  std::mt19937 random(0);
  for (const Message& message : {Message(SomeStep()), Message(Gathered{{"ab", "", "c"}}),
                                 Message(Transfer{.address = "somewhere", .ranges = {{1, 2, 3}}})}) {
    const std::string whole = Encode(message);
    for (size_t size = 0; size < whole.size(); ++size)
      EXPECT_FALSE(Decode(whole.substr(0, size)).ok()) << size;
    EXPECT_FALSE(Decode(whole + "x").ok());
    for (int trial = 0; trial < 2000; ++trial) {
      std::string damaged = whole;
      const size_t place = random() % whole.size();
      damaged[place] = static_cast<char>(random());
      if (const absl::StatusOr<Message> read = Decode(damaged); read.ok()) {
        EXPECT_EQ(Encode(*read).size(), whole.size());
      }
    }
  }
}

}  // namespace
}  // namespace baton::ranks
