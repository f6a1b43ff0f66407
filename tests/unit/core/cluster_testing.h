// What must hold of a cluster that has served requests for the fake model.
#pragma once

#include <gtest/gtest.h>

#include "tests/support/fake/fake_cluster.h"

namespace baton {

inline void ExpectRightAnswer(const FakeCluster::Reply& reply, const Request& request,
                              bool generated_differs = false) {
  ASSERT_TRUE(reply.finished_as && reply.error.ok()) << reply.error;
  ASSERT_EQ(reply.tokens.size(), request.choices.size());
  for (const auto& [choice, tokens] : reply.tokens) {
    EXPECT_TRUE(tokens == FakeModel::Answer(request, choice, generated_differs)) << "choice " << choice;
  }
  EXPECT_TRUE(reply.prompt && reply.prompt->logprobs == FakeModel::PromptLogprobs(request));
}

inline void ExpectClean(FakeCluster& cluster) {
  for (const WorkerStats& stats : {cluster.decode().core.Stats(), cluster.prefill().core.Stats()}) {
    EXPECT_EQ(stats.blocks_in_use, 0);
    EXPECT_EQ(stats.running_sequences + stats.waiting_sequences, 0);
    EXPECT_EQ(stats.queued_tokens, 0);
  }
}

// Runs one request to its end, checks it, and returns the tokens that it found cached.
inline int Serve(FakeCluster& cluster, const Request& request, bool split, bool generated_differs = false) {
  const RequestId id = cluster.Submit(request, split);
  cluster.RunUntilIdle();
  ExpectRightAnswer(cluster.reply(id), request, generated_differs);
  ExpectClean(cluster);
  return cluster.reply(id).prompt.value_or(PromptReport{.cached_tokens = -1}).cached_tokens;
}

}  // namespace baton
