#include "engine/backend/cuda/rank_collectives.h"

#include <algorithm>

#include "base/numbers.h"
#include "base/status.h"
#include "kernels/cuda/sum_terms.h"

namespace baton::cuda {
namespace {

// Up to this size, a second round of messages costs more than the bytes that it saves.
constexpr int64_t kMostBytesInOneRound = 128 << 10;
constexpr int64_t kChunkBytes = 16;

}  // namespace

int64_t RankCollectives::WorkspaceBytes(Shard shard, int64_t max_sum_bytes) {
  return std::max(max_sum_bytes + shard.ranks * kChunkBytes, shard.ranks * kMostBytesInOneRound);
}

absl::Status RankCollectives::Start(int64_t max_sum_bytes, DeviceArena& arena) {
  ABSL_ASSIGN_OR_RETURN(
      terms_, arena.Allocate<std::byte>(WorkspaceBytes(shard_, max_sum_bytes), "the other ranks' sums"));
  const auto place = [&](int rank) {
    return std::span(terms_ + rank * kMostBytesInOneRound, kMostBytesInOneRound);
  };
  ABSL_RETURN_IF_ERROR(
      exchange_.Enqueue(WithEachOther(shard_, [&](int /*rank*/) { return place(shard_.rank); }),
                        WithEachOther(shard_, place), stream_.handle));
  return CudaStatus(cudaStreamSynchronize(stream_.handle), "connecting the ranks");
}

absl::Status RankCollectives::Sum(std::span<std::byte> values, bool is_fp32) const {
  std::vector parts(shard_.ranks, values);
  if (shard_.ranks == 2 || std::ssize(values) <= kMostBytesInOneRound) return SumOwnPart(parts, is_fp32);

  for (int rank = 0; rank < shard_.ranks; ++rank) {
    const Interval chunks = Shard{rank, shard_.ranks}.Of(static_cast<int>(values.size() / kChunkBytes));
    parts[rank] = values.subspan(chunks.first * kChunkBytes, chunks.count * kChunkBytes);
  }
  ABSL_RETURN_IF_ERROR(SumOwnPart(parts, is_fp32));
  return exchange_.Enqueue(WithEachOther(shard_, [&](int /*rank*/) { return parts[shard_.rank]; }),
                           WithEachOther(shard_, [&](int rank) { return parts[rank]; }), stream_.handle);
}

absl::Status RankCollectives::SumOwnPart(const std::vector<std::span<std::byte>>& parts, bool is_fp32) const {
  const std::span<std::byte> own = parts[shard_.rank];
  const auto term = [&](int rank) {
    return std::span(terms_ + (rank > shard_.rank ? rank - 1 : rank) * own.size(), own.size());
  };
  ABSL_RETURN_IF_ERROR(exchange_.Enqueue(WithEachOther(shard_, [&](int rank) { return parts[rank]; }),
                                         WithEachOther(shard_, term), stream_.handle));
  return CudaStatus(
      LaunchSumTerms({own.data(), terms_, std::ssize(own), is_fp32, shard_.rank, shard_.ranks}, stream_),
      "adding up the ranks' results");
}

int RankCollectives::ShareStride(Shard shard, int vocab_size) {
  return RoundUp(CeilDiv(vocab_size, shard.ranks), kChunkValues);
}

absl::Status RankCollectives::GatherLogits(const LogitRows& own, const LogitRows& all) const {
  if (own.rows == 0) return absl::OkStatus();
  const auto tokens_of = [&](int rank) { return Shard{rank, shard_.ranks}.Of(all.count); };
  const auto row_bytes = [&](int rank) {
    return RoundUp(tokens_of(rank).count, kChunkValues) * sizeof(float);
  };
  const auto share = [&](int rank) {
    const int64_t first = shard_.leads() ? int64_t{rank} * own.rows * ShareStride(shard_, all.count) : 0;
    return std::span(reinterpret_cast<std::byte*>(own.data + first), own.rows * row_bytes(rank));
  };
  if (!shard_.leads()) return exchange_.Enqueue(Pieces{{0, share(shard_.rank)}}, {}, stream_.handle);

  ABSL_RETURN_IF_ERROR(exchange_.Enqueue({}, WithEachOther(shard_, share), stream_.handle));
  for (int rank = 0; rank < shard_.ranks; ++rank) {
    const Interval tokens = tokens_of(rank);
    ABSL_RETURN_IF_ERROR(
        CudaStatus(cudaMemcpy2DAsync(all.data + tokens.first, all.stride * sizeof(float), share(rank).data(),
                                     row_bytes(rank), tokens.count * sizeof(float), own.rows,
                                     cudaMemcpyDeviceToDevice, stream_.handle),
                   "joining the ranks' logits"));
  }
  return absl::OkStatus();
}

absl::Status RankCollectives::MeetAndShare(std::span<std::byte> bytes) const {
  const auto greeting = [&](int rank) { return std::span(terms_ + rank * kChunkBytes, kChunkBytes); };
  if (!shard_.leads()) return exchange_.Enqueue(Pieces{{0, greeting(0)}}, Pieces{{0, bytes}}, stream_.handle);
  return exchange_.Enqueue(WithEachOther(shard_, [&](int /*rank*/) { return bytes; }),
                           WithEachOther(shard_, greeting), stream_.handle);
}

}  // namespace baton::cuda
