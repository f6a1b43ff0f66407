// The launches of one forward pass, and what they work with.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string_view>
#include <type_traits>
#include <variant>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "base/shard.h"
#include "engine/backend/cuda/adapter_slots.h"
#include "engine/backend/cuda/handles.h"  // IWYU pragma: export
#include "engine/backend/cuda/products.h"
#include "engine/backend/cuda/resources.h"
#include "engine/backend/cuda/sampler.h"
#include "engine/backend/cuda/step_packer.h"
#include "kernels/cuda/rms_norm.h"
#include "kernels/cuda/silu_multiply.h"
#include "kernels/cuda/types.h"

namespace baton::cuda {

struct Families;
class RankCollectives;

// The addresses are the device's.
struct PassContext {
  Stream stream;
  const Products* products = nullptr;
  const Sampler* sampler = nullptr;
  const StepPacker* packer = nullptr;
  const Families* families = nullptr;
  const AdapterSlots* adapters = nullptr;
  Shard shard;
  const RankCollectives* collectives = nullptr;  // Null with one rank.

  const std::byte* step = nullptr;  // Where the packer's buffer is uploaded.
  std::byte* pool = nullptr;
  DType kv_type = DType::kBf16;
  float* partials = nullptr;   // Decode attention's workspace.
  Bf16* head_input = nullptr;  // The rows that need logits, gathered.
  Fp8Rows fp8_input;
  std::byte* scratch = nullptr;
  std::map<const void*, int32_t*> selections;
  // How many rows have ever chosen each expert. The counts wrap.
  uint32_t* expert_rows = nullptr;
  int counted_experts = 0;
};

// A product that can end in SwiGLU. `launch` gets `gated`: the SwiGLU's output, or null if there is none.
struct GatableLaunch {
  const void* out = nullptr;
  std::function<void(Bf16* gated)> launch;
  Bf16* gated = nullptr;
};

// Keeps the first failure, and launches nothing after it. The stream may be capturing.
class Pass {
 public:
  // A kernel that is launched only at the next call, since it may take over that call's first step: the
  // quantising for an FP8 product, or SwiGLU.
  using Deferred =
      std::variant<std::monostate, RmsNormParams, SiluMultiplyParams, ProductParams, GatableLaunch>;

  Pass(const PassContext& context, const PassShape& shape) : context_(context), shape_(shape) {}

  const PassContext& context() const { return context_; }
  const PassShape& shape() const { return shape_; }
  // In a graph, perhaps more than the step has. Its own count is the size of its tokens, or of its places.
  int rows() const { return shape_.rows; }

  const StepLists* step_lists() const { return StepListsIn(context_.step); }
  const GroupLists* lists(int group) const { return GroupListsIn(context_.step, group); }
  const CacheGroup& cache_group(int group) const { return context_.packer->layout().groups[group]; }
  std::byte* first_block(int group) const {
    return context_.pool + context_.packer->layout().BlockOffset(group, 0);
  }

  // For the length of one operation. It starts on 256 bytes, and holds anything.
  std::byte* scratch() const { return context_.scratch; }
  // The values of an activation that SelectRows fills, [row][width], since bf16 could not hold them.
  int32_t* SelectionIn(Activation selection) const { return context_.selections.at(selection.data); }

  template <typename Params>
  void Run(std::string_view doing, cudaError_t (*launch)(const Params&, Stream),
           const std::type_identity_t<Params>& params) {
    LaunchDeferred();
    if (status_.ok()) status_ = CudaStatus(launch(params, context_.stream), doing);
  }

  void Defer(Deferred launch);
  Deferred& deferred() { return deferred_; }
  void LaunchDeferred();

  // Into PassContext::fp8_input, by the kernel that makes `in` if that has been deferred.
  Fp8Rows Quantize(Activation in, Operands operands, bool keeps_bf16);

  // values = the sum of every rank's, in the order of the ranks. The floats are at most 2 * max_rows, and are
  // followed by room to make whole runs of 16 bytes.
  void SumOverRanks(float* values, int count);
  void SumOverRanks(Activation values);
  // For the work that is not one kernel.
  void Enqueue(absl::FunctionRef<absl::Status()> enqueue);

  absl::Status Finish();

 private:
  const PassContext& context_;
  const PassShape& shape_;
  Deferred deferred_;
  absl::Status status_;
};

}  // namespace baton::cuda
