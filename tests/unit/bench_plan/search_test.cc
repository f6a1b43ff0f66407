#include "services/cli/bench_plan/search.h"

#include <algorithm>
#include <set>
#include <vector>

#include "tests/support/status_testing.h"

namespace baton::planning {
namespace {

// A fleet serves as much as its scarcer role allows.
struct Needs {
  int unsplit = 0;
  int prefill = 0;
  int decode = 0;

  Prediction operator()(Fleet fleet) const {
    constexpr int kRequests = 1'000'000;
    const int good = fleet.is_split()
                         ? std::min(kRequests * fleet.prefill / prefill, kRequests * fleet.decode / decode)
                         : kRequests * fleet.decode / unsplit;
    return {.fleet = fleet, .requests = kRequests, .good = std::min(good, kRequests)};
  }
};

std::optional<Fleet> Smallest(const std::vector<Prediction>& tried, std::optional<bool> split) {
  const Prediction* const best = Recommend(tried, 1, split);
  return best != nullptr ? std::optional(best->fleet) : std::nullopt;
}

TEST(SearchTest, FindsTheSmallestOfEachKindWithoutTryingMostFleets) {
  for (const int unsplit : {1, 2, 7, 33, 64, 65}) {
    for (const int prefill : {1, 3, 20, 63, 70}) {
      for (const int decode : {1, 2, 11, 44}) {
        SCOPED_TRACE(testing::Message() << unsplit << " " << prefill << " " << decode);
        std::multiset<Fleet> asked;
        const auto predict = [&](Fleet fleet) {
          asked.insert(fleet);
          EXPECT_EQ(asked.count(fleet), 1);
          return Needs{unsplit, prefill, decode}(fleet);
        };
        ASSERT_OK_AND_ASSIGN(const std::vector<Prediction> tried, SearchFleets({.attainment = 1}, predict));
        const auto if_allowed = [](Fleet fleet) {
          return fleet.size() <= 64 ? std::optional(fleet) : std::nullopt;
        };
        EXPECT_EQ(Smallest(tried, false), if_allowed({0, unsplit}));
        EXPECT_EQ(Smallest(tried, true), if_allowed({prefill, decode}));
        if (const int least = std::min(unsplit, prefill + decode); least <= 64) {
          EXPECT_EQ(Smallest(tried, std::nullopt)->size(), least);
        }
        EXPECT_LT(asked.size(), 80);  // Of 2,080.
      }
    }
  }
}

TEST(SearchTest, GivesUpSoonOnLimitsThatNoFleetMeets) {
  ASSERT_OK_AND_ASSIGN(const std::vector<Prediction> tried, SearchFleets({}, Needs{1000, 1000, 1000}));
  EXPECT_EQ(tried.size(), 7);
  EXPECT_EQ(Recommend(tried, 0.9), nullptr);
}

TEST(SearchTest, KeepsToUnsplitFleetsIfToldOrIfThereIsRoomForOneWorker) {
  for (const SearchOptions& options : {SearchOptions{.split = false}, SearchOptions{.max_workers = 1}}) {
    ASSERT_OK_AND_ASSIGN(const std::vector<Prediction> tried, SearchFleets(options, Needs{9, 1, 1}));
    EXPECT_TRUE(std::ranges::none_of(tried, &Fleet::is_split, &Prediction::fleet));
  }
}

}  // namespace
}  // namespace baton::planning
