// What the ranks of a worker compute together. Every rank makes the same calls in the same order.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "base/rank_exchange.h"
#include "base/shard.h"
#include "kernels/cpu/kernels.h"

namespace baton::cpu {

// After an error every call returns at once, and what it should have written is arbitrary.
class Collectives {
 public:
  Collectives(const Kernels& kernels, Shard shard, RankExchange* exchange)
      : kernels_(kernels), shard_(shard), exchange_(exchange) {}

  const Shard& shard() const { return shard_; }
  const absl::Status& status() const { return status_; }

  // Each value becomes (rank 0's + rank 1's) + rank 2's and so on, however many values there are.
  void Sum(std::span<float> values);

  // Each rank has its Shard::Of `width` columns at the start of its rows. The leader gets all, side by side.
  void GatherColumns(Rows rows, int num_rows, int width);

  // Gives every rank the leader's bytes, once all have come this far. It ends a step: afterwards no rank has
  // any of that step's KV left to write, or bytes left to send.
  void MeetAndShare(std::span<std::byte> bytes);

 private:
  using Messages = std::vector<RankExchange::Piece>;

  void Exchange(const Messages& sends, const Messages& receives);
  // `parts` are each rank's, and hold the values that it is to add up.
  void SumOwnPart(const std::vector<std::span<float>>& parts);

  const Kernels& kernels_;
  const Shard shard_;
  RankExchange* const exchange_;
  absl::Status status_;
  std::vector<float> terms_;
};

}  // namespace baton::cpu
