// Requests with a constraint, under a filter whose every mask depends on all the tokens before it.
#include <gtest/gtest.h>

#include <algorithm>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

#include "tests/support/fake/knowing_drafter.h"
#include "tests/unit/core/cluster_testing.h"

namespace baton {
namespace {

constexpr TokenId kStop = FakeModel::kVocabSize - 1;
constexpr int kNever = 1 << 20;

// Allows the tokens of one residue, which a token that is missed or counted twice would change.
class ResidueFilter final : public TokenFilter {
 public:
  explicit ResidueFilter(int dead_end_after) : tokens_left_(dead_end_after) {}

  bool Allows(TokenId token) const { return token % 5 == state_ % 5 && token != kStop; }
  void Take(TokenId token) { state_ = (state_ * 31 + token + 1) % 1009; }

  bool FillMask(std::span<const TokenId> new_tokens, std::span<uint32_t> mask) override {
    for (const TokenId token : new_tokens) Take(token);
    std::ranges::fill(mask, 0);
    for (TokenId token = 0; token < FakeModel::kVocabSize; ++token) {
      if (Allows(token)) mask[token / 32] |= MaskBit(token);
    }
    return (tokens_left_ -= static_cast<int>(new_tokens.size())) > 0;
  }

  void Mark() override { mark_ = {tokens_left_, state_}; }
  void Rewind() override { std::tie(tokens_left_, state_) = mark_; }

 private:
  int tokens_left_;
  int state_ = 0;
  std::pair<int, int> mark_;
};

TokenFilterFactory Filters(int dead_end_after = kNever) {
  return [=] { return std::make_unique<ResidueFilter>(dead_end_after); };
}

Request Constrained(int prompt_tokens, int max_tokens, int family = 0, int choices = 1) {
  Request request = MakeRequest(prompt_tokens, max_tokens, family, choices);
  request.sampling.stop_token_ids = {kStop};
  request.constraint = std::make_shared<Constraint>();
  return request;
}

// With no overlap, no hand-off and no neighbour.
std::map<int, std::vector<SampledToken>> CalmAnswer(const Request& request) {
  FakeCluster cluster({.max_steps_in_flight = 1});
  cluster.decode().grammar = Filters();
  const RequestId id = cluster.Submit(request, /*split=*/false);
  cluster.RunUntilIdle();
  for (const auto& [choice, tokens] : cluster.reply(id).tokens) {
    EXPECT_EQ(tokens.size(), request.sampling.max_tokens);
    ResidueFilter filter(kNever);
    for (const SampledToken& sampled : tokens) {
      EXPECT_TRUE(filter.Allows(sampled.token));
      filter.Take(sampled.token);
    }
  }
  return cluster.reply(id).tokens;
}

TEST(ConstraintTest, TheAnswerIsTheSameSplitForkedAndPreempted) {
  FakeCluster cluster({.kv_tokens = 96, .max_model_len = 64});
  cluster.decode().grammar = cluster.prefill().grammar = Filters();
  std::vector<std::pair<RequestId, Request>> sent;
  for (int i = 0; i < 12; ++i) {
    const Request request = i % 4 == 3 ? MakeRequest(9, 30, i) : Constrained(1 + 2 * i, 35, i, 1 + i % 3);
    sent.emplace_back(cluster.Submit(request, /*split=*/i % 2 == 0), request);
  }
  cluster.RunUntilIdle();
  for (const auto& [id, request] : sent) {
    if (request.constraint == nullptr) {
      ExpectRightAnswer(cluster.reply(id), request);
    } else {
      EXPECT_TRUE(cluster.reply(id).tokens == CalmAnswer(request));
    }
  }
  EXPECT_GT(cluster.decode().core.Stats().preemptions, 0);
  ExpectClean(cluster);
}

enum class Drafts : uint8_t { kAfterWaiting, kAhead, kFromAModel };

class ConstrainedDraftsTest : public testing::TestWithParam<Drafts> {
 protected:
  static FakeCluster::Options Drafting(int miss_one_in) {
    FakeCluster::Options options = {
        .pages_state = true,
        .speculation = {.max_tokens = 4, .adapts = false, .may_wait = GetParam() == Drafts::kAfterWaiting}};
    if (GetParam() == Drafts::kFromAModel) {
      options.speculation.model_cost = 0.1;
    } else {
      options.speculation.drafter = MakeKnowingDrafter(
          [](const Request& request, int choice) { return CalmAnswer(request).at(choice); }, miss_one_in);
    }
    return options;
  }
};

INSTANTIATE_TEST_SUITE_P(ConstraintTest, ConstrainedDraftsTest,
                         testing::Values(Drafts::kAfterWaiting, Drafts::kAhead, Drafts::kFromAModel));

// Of the wrong drafts, the filter allows some and forbids others.
TEST_P(ConstrainedDraftsTest, DraftsAreCheckedUnderTheirOwnMasks) {
  FakeCluster cluster(Drafting(/*miss_one_in=*/4));
  cluster.decode().grammar = cluster.prefill().grammar = Filters();
  std::vector<std::pair<RequestId, Request>> sent;
  for (int i = 0; i < 6; ++i) {
    const Request request = Constrained(1 + 2 * i, 60, i, 1 + i % 2);
    sent.emplace_back(cluster.Submit(request, /*split=*/i % 3 == 0), request);
  }
  cluster.RunUntilIdle();
  DraftCounts all;
  for (const auto& [id, request] : sent) {
    const FakeCluster::Reply& reply = cluster.reply(id);
    EXPECT_TRUE(reply.tokens == CalmAnswer(request));
    // A model does not see the mask, so it is right only by chance.
    EXPECT_TRUE(reply.drafted.accepted_tokens > 0 || GetParam() == Drafts::kFromAModel);
    EXPECT_LT(reply.drafted.accepted_tokens, reply.drafted.tokens);
    all += reply.drafted;
  }
  EXPECT_GT(all.accepted_tokens, 0);
  ExpectClean(cluster);
}

TEST_P(ConstrainedDraftsTest, ADeadEndAmongDraftsFailsTheRequestAtTheSameToken) {
  for (int length = 2; length < 14; ++length) {
    FakeCluster cluster(Drafting(/*miss_one_in=*/length % 2 * 3));
    cluster.decode().grammar = Filters(length);
    const RequestId id = cluster.Submit(Constrained(5, 30), /*split=*/false);
    cluster.RunUntilIdle();
    EXPECT_TRUE(absl::IsInvalidArgument(cluster.reply(id).error));
    EXPECT_EQ(cluster.reply(id).tokens.at(0).size(), length);
    ExpectClean(cluster);
  }
}

TEST(ConstraintTest, AResumedChoiceRebuildsItsFilter) {
  Request request = Constrained(10, 20);
  const std::vector<SampledToken> whole = CalmAnswer(request).at(0);
  for (const SampledToken& sampled : std::span(whole).first(7))
    request.choices[0].generated.push_back(sampled.token);
  FakeCluster cluster({});
  cluster.decode().grammar = cluster.prefill().grammar = Filters();
  const RequestId id = cluster.Submit(request, /*split=*/true);
  cluster.RunUntilIdle();
  EXPECT_TRUE(std::ranges::equal(cluster.reply(id).tokens.at(0), std::span(whole).subspan(7)));
}

TEST(ConstraintTest, ThePromptIsComputedAndOthersAreServedWhileItCompiles) {
  FakeCluster cluster({});
  const Request request = Constrained(40, 5);
  const RequestId id = cluster.Submit(request, /*split=*/false);
  const RequestId other = cluster.Submit(MakeRequest(3, 5, /*family=*/1), /*split=*/false);
  cluster.RunUntilIdle();
  EXPECT_TRUE(cluster.reply(other).finished_as);
  EXPECT_TRUE(cluster.reply(id).tokens.empty());
  EXPECT_EQ(cluster.decode().core.Stats().computed_prompt_tokens, 39 + 3);

  cluster.decode().grammar = Filters();
  cluster.RunUntilIdle();
  EXPECT_TRUE(cluster.reply(id).tokens == CalmAnswer(request));
}

TEST(ConstraintTest, ACancelReleasesTheOrder) {
  FakeCluster cluster({});
  const RequestId id = cluster.Submit(Constrained(40, 5), /*split=*/true);
  cluster.RunUntilIdle();
  EXPECT_FALSE(cluster.decode().grammar_orders.at(0).constraint.expired());
  cluster.Cancel(id);
  cluster.RunUntilIdle();
  EXPECT_TRUE(cluster.decode().grammar_orders.at(0).constraint.expired());
  ExpectClean(cluster);
}

TEST(ConstraintTest, AFailureEndsOnlyItsOwnRequest) {
  const std::vector<absl::StatusOr<TokenFilterFactory>> failures = {absl::InvalidArgumentError("bad"),
                                                                    Filters(0), Filters(4)};
  for (const auto& failure : failures) {
    for (const bool split : {false, true}) {
      FakeCluster cluster({});
      cluster.decode().grammar = cluster.prefill().grammar = failure;
      const RequestId id = cluster.Submit(Constrained(20, 10, /*family=*/0, /*choices=*/2), split);
      Serve(cluster, MakeRequest(20, 10, /*family=*/1), split);
      EXPECT_TRUE(cluster.reply(id).finished_as && absl::IsInvalidArgument(cluster.reply(id).error));
      for (const auto& [choice, tokens] : cluster.reply(id).tokens) EXPECT_LE(tokens.size(), 4);
    }
  }
}

TEST(ConstraintTest, ADecodeWorkerStepsInForAPrefillWorkerThatCannotCompile) {
  FakeCluster cluster({});
  cluster.decode().grammar = Filters();
  cluster.prefill().grammar = absl::UnavailableError("no thread");
  const Request request = Constrained(20, 10);
  const RequestId id = cluster.Submit(request, /*split=*/true);
  cluster.RunUntilIdle();
  EXPECT_TRUE(cluster.reply(id).tokens == CalmAnswer(request));
  ExpectClean(cluster);
}

}  // namespace
}  // namespace baton
