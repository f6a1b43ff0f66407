// Moves bytes between the ranks of one worker, in the middle of a step. It adds nothing up: the order of a
// sum is the back end's to fix.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "base/shard.h"

namespace baton {

// In host memory.
class RankExchange {
 public:
  struct Piece {
    int rank = 0;                // The other one.
    std::span<std::byte> bytes;  // May be empty.
  };

  virtual ~RankExchange() = default;

  // Blocks until all have been sent and received. Between two ranks, sends meet receives of their size in
  // order. Bytes that were sent may stay with the sender until its next call, so a rank's last send before a
  // rest is a short one. One thread at a time calls this, and after an error none does.
  virtual absl::Status Exchange(std::span<const Piece> sends, std::span<const Piece> receives) = 0;
};

// A piece for each other rank, of the span bytes_of(rank).
template <typename BytesOf>
std::vector<RankExchange::Piece> WithEachOther(Shard shard, BytesOf bytes_of) {
  std::vector<RankExchange::Piece> pieces;
  for (int rank = 0; rank < shard.ranks; ++rank) {
    if (rank != shard.rank) pieces.push_back({rank, std::as_writable_bytes(bytes_of(rank))});
  }
  return pieces;
}

// A RankExchange in the memory of GPUs.
class StreamExchange {
 public:
  virtual ~StreamExchange() = default;

  // Only enqueues them on a CUDA stream, which may be capturing a graph once two ranks have exchanged
  // something. The stream then waits for the other ranks, even for dead ones.
  virtual absl::Status Enqueue(std::span<const RankExchange::Piece> sends,
                               std::span<const RankExchange::Piece> receives, void* stream) = 0;
};

}  // namespace baton
