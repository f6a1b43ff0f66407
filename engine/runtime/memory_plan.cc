#include "engine/runtime/memory_plan.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "base/numbers.h"
#include "base/status.h"

namespace baton {
namespace {

// A CPU's pool is sized for comfort, since the host's memory has other uses.
constexpr uint64_t kComfortableHostPoolBytes = uint64_t{4} << 30;
// Left free on a GPU for graphs, the transport and the driver.
constexpr uint64_t kGpuHeadroomBytes = uint64_t{512} << 20;
// Left free beside the host tier for requests, the transport and loading.
constexpr uint64_t kHostHeadroomBytes = uint64_t{256} << 20;

uint64_t Less(uint64_t bytes, uint64_t taken) { return bytes - std::min(bytes, taken); }

int RanksOnDevice(bool on_gpu, const EngineOptions& options) {
  return on_gpu && !options.ranks_share_gpu ? 1 : options.ranks_per_node();
}

// What this worker may still allocate. Its share is reckoned from the total, so that workers that start
// together do not each count on the same free memory.
uint64_t Allowance(const MemoryUse& memory, bool on_gpu, const EngineOptions& options) {
  const double share = (on_gpu ? options.gpu_memory_utilization : 1.0) /
                       (options.colocated_workers * RanksOnDevice(on_gpu, options));
  const auto share_bytes = static_cast<uint64_t>(static_cast<double>(memory.total_bytes) * share);
  return std::min(Less(share_bytes, memory.own_bytes),
                  Less(memory.available_bytes, on_gpu ? kGpuHeadroomBytes : 0));
}

std::string Describe(const MemoryUse& memory, bool on_gpu, const EngineOptions& options) {
  std::string text = absl::StrCat(on_gpu ? "the GPU" : "the host", " has ", HumanBytes(memory.total_bytes),
                                  ", with ", HumanBytes(memory.available_bytes), " available");
  if (on_gpu) absl::StrAppend(&text, "; --gpu-memory-utilization is ", options.gpu_memory_utilization);
  if (options.colocated_workers > 1)
    absl::StrAppend(&text, "; ", options.colocated_workers, " workers share it");
  if (options.ranks_per_node() > 1)
    absl::StrAppend(&text, "; the figures are for each of a worker's ", options.ranks_per_node(),
                    " ranks here");
  return text;
}

}  // namespace

absl::Status CheckWeightsFit(uint64_t weight_bytes, const MemoryUse& memory, bool on_gpu,
                             const EngineOptions& options) {
  const uint64_t allowance = Allowance(memory, on_gpu, options);
  if (weight_bytes <= allowance) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the model is too large for memory: its weights need ", HumanBytes(weight_bytes),
                   " but this worker may use ", HumanBytes(allowance), " (",
                   Describe(memory, on_gpu, options), "); choose a smaller model or a larger device"));
}

absl::StatusOr<int> PlanHostTier(const KvLayout& unsized, const MemoryUse& host, uint64_t pending_bytes,
                                 const EngineOptions& options) {
  if (options.kv_offloading_size == 0) return 0;
  const std::string flag = absl::StrCat("--kv-offloading-size is ", options.kv_offloading_size, " GiB");
  if (!options.enable_prefix_caching) {
    return InvalidArgument(flag,
                           " but prefix caching is off, so no block would be kept; set it to 0 or drop ",
                           "--no-enable-prefix-caching");
  }
  const auto bytes =
      static_cast<uint64_t>(std::ldexp(options.kv_offloading_size, 30)) / options.tensor_parallel_size;
  const uint64_t room = Less(Allowance(host, false, options), pending_bytes + kHostHeadroomBytes);
  if (bytes > room) {
    return absl::ResourceExhaustedError(absl::StrCat(flag, " but this worker may use only ", HumanBytes(room),
                                                     " for it (", Describe(host, false, options),
                                                     "); lower it or raise the container's memory limit"));
  }
  const int tokens = unsized.TokensThatFit(bytes, 0);
  if (tokens == 0) {
    return InvalidArgument(flag, " but one block needs ", HumanBytes(unsized.ForHostTier(1).TotalBytes()),
                           "; raise it or set it to 0");
  }
  return tokens;
}

absl::StatusOr<PoolPlan> PlanPool(const KvLayout& unsized, int max_model_len, const MemoryUse& memory,
                                  bool on_gpu, const EngineOptions& options) {
  const auto bytes_for = [&](int tokens) {
    return unsized.SizedForTokens(tokens, options.max_num_seqs).TotalBytes();
  };
  const auto too_large = [&](std::string_view flag, int tokens, uint64_t room) {
    return absl::ResourceExhaustedError(
        absl::StrCat(flag, " is ", WithCommas(tokens), ", which needs ", HumanBytes(bytes_for(tokens)),
                     " of KV cache, but only ", HumanBytes(room), " of memory is left beside the weights (",
                     Describe(memory, on_gpu, options), "); lower it or use a larger device"));
  };

  int tokens = 0;
  if (options.kv_cache_tokens) {
    tokens = *options.kv_cache_tokens;
    if (bytes_for(tokens) > memory.available_bytes)
      return too_large("--kv-cache-tokens", tokens, memory.available_bytes);
    if (options.max_model_len && max_model_len > tokens) {
      return InvalidArgument("--max-model-len is ", WithCommas(max_model_len), " but --kv-cache-tokens is ",
                             WithCommas(tokens),
                             "; the cache must hold at least one sequence of that length");
    }
  } else {
    uint64_t room = Allowance(memory, on_gpu, options);
    if (!on_gpu) room = std::min(room / 2, std::max(kComfortableHostPoolBytes, bytes_for(max_model_len)));
    tokens = unsized.TokensThatFit(room, options.max_num_seqs);
    if (options.max_model_len && max_model_len > tokens)
      return too_large("--max-model-len", max_model_len, room);
    if (tokens == 0) return too_large("--block-size", options.block_size, room);
  }
  return PoolPlan{unsized.SizedForTokens(tokens, options.max_num_seqs), tokens,
                  std::min(max_model_len, tokens)};
}

}  // namespace baton
