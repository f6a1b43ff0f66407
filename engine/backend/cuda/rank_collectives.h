// What the ranks of a worker do together in a step.
//
// NCCL only moves the bytes. Its own reductions add in an order that depends on the size of the message, and
// so on the other rows of the step.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "base/rank_exchange.h"
#include "base/shard.h"
#include "engine/backend/cuda/resources.h"
#include "kernels/cuda/finish_logits.h"
#include "kernels/cuda/types.h"

namespace baton::cuda {

// Every rank makes the same calls. After Start they only enqueue work, and the stream may be capturing.
class RankCollectives {
 public:
  RankCollectives(Shard shard, StreamExchange& exchange, Stream stream)
      : shard_(shard), exchange_(exchange), stream_(stream) {}

  // For sums of up to `max_sum_bytes`.
  static int64_t WorkspaceBytes(Shard shard, int64_t max_sum_bytes);
  // Also has every pair of ranks exchange something, since NCCL connects them only then.
  absl::Status Start(int64_t max_sum_bytes, DeviceArena& arena);

  // values = the sum of every rank's, in the order of the ranks. They are a multiple of 16 bytes.
  absl::Status Sum(std::span<std::byte> values, bool is_fp32) const;

  // `own` holds the logits of this rank's share of the vocabulary, and the leader's `all` gets everyone's.
  // The leader needs room after its own for each other rank's, which take at most ShareStride floats a row.
  absl::Status GatherLogits(const LogitRows& own, const LogitRows& all) const;
  static int ShareStride(Shard shard, int vocab_size);

  // Gives every rank the leader's bytes. The leader goes on only once all have come this far, so its step
  // ends after every rank's KV has been written.
  absl::Status MeetAndShare(std::span<std::byte> bytes) const;

 private:
  using Pieces = std::vector<RankExchange::Piece>;

  // Sends each other rank its part, and adds their terms of this rank's part to it.
  absl::Status SumOwnPart(const std::vector<std::span<std::byte>>& parts, bool is_fp32) const;

  Shard shard_;
  StreamExchange& exchange_;
  Stream stream_;
  std::byte* terms_ = nullptr;
};

}  // namespace baton::cuda
