// The GPUs of one worker's ranks, joined by an NCCL communicator.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/rank_exchange.h"
#include "base/shard.h"
#include "kv_transfer/nccl_library.h"

namespace baton::nccl {

// Its calls block, and know nothing of a rank that has died: the ranks' own links end the process then.
class Exchange final : public StreamExchange {
 public:
  // Gives every rank what each passed, in the order of the ranks.
  using Gather = absl::FunctionRef<absl::StatusOr<std::vector<std::string>>(std::string own)>;

  explicit Exchange(const Library& library) : library_(library) {}
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  // Every graph that has captured it must be gone.
  ~Exchange() override;

  // Every rank calls this, after PrepareEnvironment.
  absl::Status Connect(Shard shard, int gpu_index, Gather gather);

  absl::Status Enqueue(std::span<const RankExchange::Piece> sends,
                       std::span<const RankExchange::Piece> receives, void* stream) override;

 private:
  Library library_;
  void* communicator_ = nullptr;
};

}  // namespace baton::nccl
