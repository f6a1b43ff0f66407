#include "services/router/dispatch/prefix_index.h"

#include <gtest/gtest.h>

#include <array>
#include <numeric>
#include <random>
#include <set>
#include <span>
#include <vector>

#include "engine/core/kv_cache.h"

namespace baton::router {
namespace {

using Keys = std::vector<BlockKey>;

TEST(HashPromptTest, GivesTheKeysThatAWorkerWould) {
  Request request = {.prompt = std::vector<TokenId>(49), .cache_salt = "tenant"};
  std::iota(request.prompt.begin(), request.prompt.end(), 0);
  KvCache cache({{{.tokens_per_block = 16, .num_blocks = 4}}}, {.hash_prompt_length = true});
  HashChain chain;
  cache.Hash(request.prompt, 49, "tenant", chain);
  EXPECT_EQ(HashPrompt(request, 16).keys, (Keys{KeyOf(chain[0]), KeyOf(chain[1]), KeyOf(chain[2])}));

  request.prompt.pop_back();
  EXPECT_EQ(HashPrompt(request, 16).keys.size(), 2) << "the last position is always computed";
  request.cache_salt = "other";
  EXPECT_NE(HashPrompt(request, 16).keys.at(0), KeyOf(chain[0]));
  request.sampling.prompt_logprobs = 0;
  EXPECT_TRUE(HashPrompt(request, 16).keys.empty());
}

TEST(PrefixIndexTest, AClaimLastsUntilItsReleaseAndAReportUntilItsRemoval) {
  PrefixIndex index(100);
  const Keys keys = {1, 2, 3};
  ASSERT_EQ(index.Claim(0, keys), 3);
  index.Apply(0, {.stored = {1, 2}});
  index.Apply(0, {.removed = {2}});
  EXPECT_EQ(index.Find(keys).BlocksAt(0), 3);
  EXPECT_EQ(index.Find(keys).sharers, (std::vector<float>{1, 1, 1}));
  index.Release(0, keys);
  EXPECT_EQ(index.Find(keys).BlocksAt(0), 1);
  EXPECT_EQ(index.Find(keys).sharers, std::vector<float>{0});
  EXPECT_EQ(index.Find(keys).BlocksAt(7), 0);
  index.Clear(0);
  EXPECT_EQ(index.size(), 0);
}

TEST(PrefixIndexTest, LeavesOutWhatIsNewWhileItIsFull) {
  PrefixIndex index(3);
  index.Apply(0, {.stored = {1, 2}});
  const Keys keys = {1, 2, 3, 4};
  EXPECT_EQ(index.Claim(0, keys), 3);
  index.Apply(1, {.stored = {9}});
  EXPECT_EQ(index.size(), 3);
  EXPECT_EQ(index.Find(Keys{9}).BlocksAt(1), 0);
  index.Release(0, std::span(keys).first(3));
  index.Apply(1, {.stored = {9}, .removed = {8}});
  EXPECT_EQ(index.Find(Keys{9}).BlocksAt(1), 1);
}

// Sequences are paths down a binary tree, whose node n has the children 2n and 2n + 1.
TEST(PrefixIndexTest, AgreesWithAskingEachWorker) {
  constexpr int kWorkers = 9;
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): to be repeatable.
  PrefixIndex index(1 << 20);
  std::array<std::set<BlockKey>, kWorkers> held;
  for (int round = 0; round < 3000; ++round) {
    Keys path = {1};
    for (auto length = random() % 7; length > 0; --length) path.push_back(2 * path.back() + random() % 2);
    const PrefixIndex::Match match = index.Find(path);
    size_t total = 0;
    for (int slot = 0; slot < kWorkers; ++slot) {
      const auto is_held = [&](BlockKey key) { return held[slot].contains(key); };
      ASSERT_EQ(match.BlocksAt(slot), std::ranges::find_if_not(path, is_held) - path.begin());
      total += held[slot].size();
    }
    ASSERT_EQ(index.size(), total);

    const int slot = static_cast<int>(random() % kWorkers);
    CacheEvents events;
    if (random() % 50 == 0) {
      held[slot].clear();
      index.Clear(slot);
    } else if (random() % 2 == 0) {
      events.stored = path;
      held[slot].insert(path.begin(), path.end());
    } else if (!held[slot].empty()) {
      events.removed = {held[slot].extract(*held[slot].rbegin()).value()};  // A leaf.
    }
    index.Apply(slot, events);
  }
}

}  // namespace
}  // namespace baton::router
