#include "services/worker/cache_feed.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <numeric>
#include <set>
#include <vector>

namespace baton {
namespace {

using ::testing::ElementsAre;

TEST(CacheFeedTest, BeginsWithAMessageEvenOfAnEmptyCache) {
  CacheFeed feed;
  ASSERT_TRUE(feed.has_news());
  EXPECT_EQ(feed.Take().sequence(), 0);
  EXPECT_FALSE(feed.has_news());
}

TEST(CacheFeedTest, TellsOnlyTheLastThatHappenedToABlock) {
  CacheFeed feed;
  feed.Add({.stored = {1}, .removed = {2}});
  feed.Add({.stored = {2}, .removed = {1}});
  const wire::CacheEvents message = feed.Take();
  EXPECT_THAT(message.stored(), ElementsAre(2));
  EXPECT_THAT(message.removed(), ElementsAre(1));
}

TEST(CacheFeedTest, SendsALargeCacheInNumberedPieces) {
  std::vector<BlockKey> keys(20'000);
  std::iota(keys.begin(), keys.end(), 0);
  CacheFeed feed;
  feed.Add({.stored = keys});
  std::multiset<BlockKey> told;
  uint64_t messages = 0;
  while (feed.has_news()) {
    const wire::CacheEvents message = feed.Take();
    EXPECT_EQ(message.sequence(), messages++);
    told.insert(message.stored().begin(), message.stored().end());
  }
  EXPECT_GT(messages, 1);
  EXPECT_EQ(std::vector(told.begin(), told.end()), keys);
}

}  // namespace
}  // namespace baton
