// Ranks as threads on one GPU. tests/e2e/test_ranks.py has them as processes, over NCCL.
#include "engine/backend/cuda/rank_collectives.h"

#include <gtest/gtest.h>

#include <barrier>
#include <cstddef>
#include <map>
#include <mutex>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "kernels/bf16.h"
#include "tests/kernels/cuda/gpu_test.h"

namespace baton::cuda {
namespace {

struct Meeting {
  explicit Meeting(int ranks) : all(ranks) {}

  std::barrier<> all;
  std::mutex mutex;
  std::map<std::pair<int, int>, std::span<std::byte>> sent;  // By sender and receiver.
};

// Needs every rank to make every call, on one stream.
class ThreadExchange final : public StreamExchange {
 public:
  ThreadExchange(int rank, Meeting& meeting) : rank_(rank), meeting_(meeting) {}

  absl::Status Enqueue(std::span<const RankExchange::Piece> sends,
                       std::span<const RankExchange::Piece> receives, void* stream) override {
    for (const auto& [rank, bytes] : sends) {
      const std::scoped_lock lock(meeting_.mutex);
      meeting_.sent[{rank_, rank}] = bytes;
    }
    meeting_.all.arrive_and_wait();
    for (const auto& [rank, bytes] : receives) {
      const std::span<std::byte> source = meeting_.sent.at({rank, rank_});
      CHECK_EQ(source.size(), bytes.size());
      CHECK_EQ(cudaMemcpyAsync(bytes.data(), source.data(), bytes.size(), cudaMemcpyDeviceToDevice,
                               static_cast<cudaStream_t>(stream)),
               cudaSuccess);
    }
    meeting_.all.arrive_and_wait();
    return absl::OkStatus();
  }

 private:
  int rank_;
  Meeting& meeting_;
};

class RankCollectivesTest : public GpuTest {
 protected:
  template <typename Body>
  void OnEveryRank(int ranks, int64_t max_sum_bytes, Body body) {
    Meeting meeting(ranks);
    std::vector<std::jthread> threads;
    threads.reserve(ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      threads.emplace_back([&, rank] {
        ThreadExchange exchange(rank, meeting);
        DeviceArena own(stream().handle);
        RankCollectives collectives({rank, ranks}, exchange, stream());
        CHECK_OK(collectives.Start(max_sum_bytes, own));
        CHECK_OK(body(rank, collectives));
        CHECK_EQ(cudaStreamSynchronize(stream().handle), cudaSuccess);
        meeting.all.arrive_and_wait();
      });
    }
  }
};

TEST_F(RankCollectivesTest, EveryRankGetsTheSumInRankOrderInOneRoundOrTwo) {
  for (const auto& [ranks, count] : {std::pair(2, 200'000), {3, 8}, {3, 200'008}, {5, 65'536}, {5, 65'544}}) {
    std::vector<Bf16*> values;
    std::vector<float> sums(count);
    for (int rank = 0; rank < ranks; ++rank) {
      std::vector<Bf16> term = RandomValues(count);
      // The first and last terms cancel. How much of the others they swallow depends on the order.
      if (ranks > 2 && (rank == 0 || rank == ranks - 1))
        term.assign(count, {cpu::ToBf16(rank == 0 ? 1e6F : -1e6F)});
      for (int i = 0; i < count; ++i) sums[i] += static_cast<float>(ToDouble(term[i]));
      values.push_back(Upload(term));
    }
    OnEveryRank(ranks, int64_t{2} * count, [&](int rank, const RankCollectives& collectives) {
      return collectives.Sum(std::as_writable_bytes(std::span(values[rank], count)), /*is_fp32=*/false);
    });
    for (const Bf16* own : values) {
      const std::vector<Bf16> actual = Download(own, count);
      for (int i = 0; i < count; ++i)
        ASSERT_EQ(actual[i].bits, cpu::ToBf16(sums[i])) << ranks << " ranks, at " << i;
    }
  }
}

TEST_F(RankCollectivesTest, SumsFloatsToo) {
  const std::vector values = {Upload<float>({1, 2, 1e8, 4}), Upload<float>({0.5, 0, 1, 8}),
                              Upload<float>({0.25, 1, -1e8, 16})};
  OnEveryRank(3, 16, [&](int rank, const RankCollectives& collectives) {
    return collectives.Sum(std::as_writable_bytes(std::span(values[rank], 4)), /*is_fp32=*/true);
  });
  for (const float* own : values) EXPECT_EQ(Download(own, 4), (std::vector<float>{1.75, 3, 0, 28}));
}

TEST_F(RankCollectivesTest, TheLeaderJoinsUnequalSharesOfTheLogits) {
  constexpr int kRanks = 3, kRows = 2, kVocabSize = 49, kStride = 56;
  std::vector<LogitRows> shares;
  std::vector<float> expected(size_t{kRows} * kStride);
  for (int rank = 0; rank < kRanks; ++rank) {
    const Interval tokens = Shard{rank, kRanks}.Of(kVocabSize);
    const int stride = tokens.count > 16 ? 24 : 16;
    std::vector<float> share(
        static_cast<size_t>(kRanks) * kRows * RankCollectives::ShareStride({rank, kRanks}, kVocabSize), -1);
    for (int row = 0; row < kRows; ++row) {
      for (int i = 0; i < tokens.count; ++i)
        expected[row * kStride + tokens.first + i] = share[row * stride + i] =
            static_cast<float>(random()() % 1000);
    }
    shares.push_back({Upload(share), kRows, tokens.count, stride});
  }
  const LogitRows all{Upload(std::vector<float>(expected.size())), kRows, kVocabSize, kStride};
  OnEveryRank(kRanks, 16, [&](int rank, const RankCollectives& collectives) {
    return collectives.GatherLogits(shares[rank], all);
  });
  EXPECT_EQ(Download(all.data, expected.size()), expected);
}

}  // namespace
}  // namespace baton::cuda
