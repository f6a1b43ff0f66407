#include "kv_transfer/nccl_exchange.h"

#include <memory>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace baton::nccl {
namespace {

absl::Status Check(const Library& library, Result result, std::string_view action) {
  if (result == kSuccess) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat("NCCL could not ", action, ": ",
                                             library.get_error_string(result), " (",
                                             library.get_last_error(nullptr), ")"));
}

}  // namespace

// An abort, because ncclCommDestroy may wait for the other ranks.
Exchange::~Exchange() {
  if (communicator_ != nullptr) library_.abort(communicator_);
}

absl::Status Exchange::Connect(Shard shard, int gpu_index, Gather gather) {
  // Makes the GPU this thread's.
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Stream> stream, library_.open_stream(gpu_index));
  UniqueId id{};
  if (shard.leads()) {
    ABSL_RETURN_IF_ERROR(Check(library_, library_.get_unique_id(&id), "listen for the other ranks"));
  }
  ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> ids, gather({id.begin(), id.end()}));
  ids.front().copy(id.data(), id.size());
  Config config;
  return Check(library_, library_.init_rank(&communicator_, shard.ranks, id, shard.rank, &config),
               "join the ranks");
}

absl::Status Exchange::Enqueue(std::span<const RankExchange::Piece> sends,
                               std::span<const RankExchange::Piece> receives, void* stream) {
  absl::Status status;
  const auto check = [&](Result result) { status.Update(Check(library_, result, "reach another rank")); };
  check(library_.group_start());
  for (const auto& [rank, bytes] : sends) {
    if (!bytes.empty())
      check(library_.send(bytes.data(), bytes.size(), kByteType, rank, communicator_, stream));
  }
  for (const auto& [rank, bytes] : receives) {
    if (!bytes.empty())
      check(library_.receive(bytes.data(), bytes.size(), kByteType, rank, communicator_, stream));
  }
  check(library_.group_end());
  return status;
}

}  // namespace baton::nccl
