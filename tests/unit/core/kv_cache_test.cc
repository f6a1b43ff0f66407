#include "engine/core/kv_cache.h"

#include <gtest/gtest.h>

#include <numeric>
#include <vector>

#include "tests/support/fake/fake_model.h"

namespace baton {
namespace {

BlockHash HashOf(uint8_t name) { return {name}; }

TEST(BlockPool, HandsOutTheLowestFreeBlockAndFreesWithTheLastLease) {
  BlockPool pool(3);
  BlockLease first = pool.Allocate();
  const BlockLease second = pool.Allocate();
  BlockLease shared = first.Share();
  first = {};
  EXPECT_EQ(pool.blocks_in_use(), 2);
  shared = {};
  EXPECT_EQ(pool.blocks_in_use(), 1);
  EXPECT_EQ(pool.Allocate().block(), 0);
}

TEST(BlockPool, EvictsTheLongestIdleBlockAndOnlyWhenNoneIsFree) {
  BlockPool pool(4);
  for (uint8_t name = 0; name < 3; ++name) pool.Publish(pool.Allocate(), HashOf(name));
  EXPECT_EQ(pool.Find(HashOf(0)).block(), 0);
  EXPECT_EQ(pool.cached_blocks(), 3);

  const BlockLease free = pool.Allocate();
  EXPECT_EQ(free.block(), 3);
  const BlockLease evicted = pool.Allocate();
  EXPECT_EQ(evicted.block(), 1);
  EXPECT_FALSE(pool.Contains(HashOf(1)));
  EXPECT_TRUE(pool.Contains(HashOf(0)) && pool.Contains(HashOf(2)));
}

TEST(KvLayout, GroupsFollowOneAnotherAndTokensThatFitInvertsTheSize) {
  const KvLayout layout = FakeModel::Layout(16, 3);
  EXPECT_EQ(layout.BlockOffset(FakeModel::kWindow, 1), 2 * 64 + 32);
  EXPECT_EQ(layout.TotalBytes(), 2 * 64 + 4 * 32 + 3 * 8);
  EXPECT_EQ(layout.TokensThatFit(layout.TotalBytes(), 3), 16);
  EXPECT_EQ(layout.TokensThatFit(layout.TotalBytes() - 1, 3), 12);
  EXPECT_EQ(layout.TokensThatFit(1, 3), 0);
}

class KvCacheTest : public testing::Test {
 protected:
  HashChain Chain(int length, TokenId first = 0, std::string_view salt = "") {
    std::vector<TokenId> tokens(length);
    std::iota(tokens.begin(), tokens.end(), first);
    HashChain chain;
    cache_.Hash(tokens, length, salt, chain);
    return chain;
  }

  void Compute(const HashChain& chain, int length) {
    std::optional<SequenceBlocks> blocks = cache_.Reserve(chain, {.positions = length});
    if (!blocks) FAIL() << "the pool is full";
    cache_.Advance(*blocks, chain, length);
  }

  KvCache cache_{FakeModel::Layout(64, 2), {}};
};

TEST_F(KvCacheTest, AHitIsALengthAtWhichEveryGroupCanResume) {
  Compute(Chain(30), 30);
  // The window group holds 28 positions, but the full group and the state resume at multiples of 8.
  EXPECT_EQ(cache_.CachedTokens(Chain(40), 39), 24);
  EXPECT_EQ(cache_.CachedTokens(Chain(40), 23), 16);
  EXPECT_EQ(cache_.CachedTokens(Chain(40, 1), 39), 0);
  EXPECT_EQ(cache_.CachedTokens(Chain(40, 0, "another tenant"), 39), 0);
}

TEST_F(KvCacheTest, AnEvictedWindowBlockShortensTheHit) {
  Compute(Chain(48), 48);
  // This evicts the full blocks from position 32 on, and the window blocks of positions 20 to 35.
  Compute(Chain(32, 100), 32);
  EXPECT_EQ(cache_.CachedTokens(Chain(48), 47), 16);
}

TEST_F(KvCacheTest, ReservesAllOrNothingAndFreesWhatLeavesTheWindow) {
  std::optional<SequenceBlocks> held = cache_.Reserve({}, {.positions = 40});
  if (!held) FAIL() << "the pool is full";
  EXPECT_FALSE(cache_.Reserve({}, {.positions = 25}));
  EXPECT_FALSE(cache_.Reserve({}, {.positions = 8, .forks = 1})) << "there is state for two sequences";
  EXPECT_EQ(cache_.pools()[FakeModel::kFull].blocks_in_use(), 5);

  cache_.Advance(*held, {}, 40);
  EXPECT_EQ(cache_.pools()[FakeModel::kWindow].blocks_in_use(), 3) << "position 40 reads from 30 on";
}

}  // namespace
}  // namespace baton
