// Random requests, options and mishaps on tiny pools. Every answer must be the obvious model's, and nothing
// may be left behind.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>
#include <set>

#include "tests/unit/core/cluster_testing.h"

namespace baton {
namespace {

class RandomTraffic {
 public:
  explicit RandomTraffic(uint64_t seed)
      : random_(seed),
        options_{.kv_tokens = Between(64, 200),
                 .max_model_len = 64,
                 .max_sequences = Between(1, 10),
                 .max_step_tokens = Between(1, 40),
                 .max_steps_in_flight = OneIn(5) ? 1 : 2,
                 .prefix_caching = !OneIn(5),
                 .generated_differs = OneIn(2),
                 .seed = seed},
        cluster_(options_) {}

  WorkerStats RunAndCheck() {
    for (int round = 0; round < 30; ++round) {
      const Request request = RandomRequest();
      requests_[cluster_.Submit(request, !OneIn(3))] = request;
      for (int events = Between(0, 25); events > 0; --events) cluster_.Step();
      MaybeMishap();
    }
    cluster_.decode().frozen = false;
    cluster_.PassTime(0);
    cluster_.RunUntilIdle();

    for (const auto& [id, request] : requests_) {
      SCOPED_TRACE(testing::Message() << "request " << static_cast<uint64_t>(id));
      if (cut_.contains(id)) {
        ExpectRightSoFar(id);
      } else {
        ExpectRightAnswer(cluster_.reply(id), request, options_.generated_differs);
      }
    }
    ExpectClean(cluster_);
    return cluster_.decode().core.Stats();
  }

 private:
  int Between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }
  bool OneIn(int odds) { return Between(1, odds) == 1; }

  Request RandomRequest() {
    const int prompt_tokens = Between(1, 50);
    const int max_tokens = Between(1, 64 - prompt_tokens);
    const int family = Between(0, 3);
    Request request = MakeRequest(prompt_tokens, max_tokens, family, OneIn(3) ? Between(2, 5) : 1);
    request.priority = Between(0, 2);
    SamplingParams& params = request.sampling;
    params.seed = Between(0, 2);
    if (OneIn(2)) params.stop_token_ids = {Between(0, 9), Between(10, 19)};
    if (OneIn(3)) params.min_tokens = Between(0, max_tokens);
    if (OneIn(4)) params.repetition_penalty = 1.25;
    if (OneIn(4)) params.frequency_penalty = 0.5;
    if (OneIn(4)) params.logit_bias = {{Between(0, 19), 3.0F}};
    if (OneIn(5)) params.prompt_logprobs = 0;
    return request;
  }

  void MaybeMishap() {
    const RequestId recent{
        static_cast<uint64_t>(std::max(0, static_cast<int>(requests_.size()) - Between(1, 4)))};
    cluster_.decode().frozen = OneIn(10);
    switch (Between(0, 15)) {
      case 0:
        cluster_.Cancel(recent);
        cut_[recent].insert(kWholeRequest);
        break;
      case 1:
      case 2: {
        const int choice = Between(0, 1);
        cluster_.CancelChoice(recent, choice);
        cut_[recent].insert(choice);
        break;
      }
      case 3:
        cluster_.Reconnect();
        break;
      case 4:
        cluster_.PassTime(FakeCluster::kLeaseSeconds + 1);
        break;
      default:
        break;
    }
  }

  // Choices that were cut gave a prefix of their answer, and the others all of it.
  void ExpectRightSoFar(RequestId id) {
    const bool all_cut = cut_[id].contains(kWholeRequest);
    FakeCluster::Reply reply = cluster_.reply(id);
    EXPECT_TRUE(all_cut || reply.finished_as);
    for (const Choice& choice : requests_[id].choices) {
      std::vector<SampledToken> answer =
          FakeModel::Answer(requests_[id], choice.index, options_.generated_differs);
      const std::vector<SampledToken>& tokens = reply.tokens[choice.index];
      if (all_cut || cut_[id].contains(choice.index)) answer.resize(std::min(answer.size(), tokens.size()));
      EXPECT_TRUE(tokens == answer) << "choice " << choice.index;
    }
  }

  static constexpr int kWholeRequest = -1;

  std::mt19937_64 random_;
  FakeCluster::Options options_;
  FakeCluster cluster_;
  std::map<RequestId, Request> requests_;
  std::map<RequestId, std::set<int>> cut_;
};

TEST(RandomTraffic, GivesTheSameAnswersAndLeavesNothingBehind) {
  int64_t preemptions = 0;
  int64_t failed_handoffs = 0;
  for (uint64_t seed = 0; seed < 500 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const WorkerStats stats = RandomTraffic(seed).RunAndCheck();
    preemptions += stats.preemptions;
    failed_handoffs += stats.failed_handoffs;
  }
  EXPECT_GT(preemptions, 500) << "the pools are too large to test anything";
  EXPECT_GT(failed_handoffs, 500);
}

}  // namespace
}  // namespace baton
