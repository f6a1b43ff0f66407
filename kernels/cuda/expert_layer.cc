#include "kernels/cuda/expert_layer.h"

#include <algorithm>

#include "kernels/cuda/expert_product.h"
#include "kernels/cuda/expert_sum.h"
#include "kernels/cuda/quantize.h"
#include "kernels/cuda/silu_multiply.h"

namespace baton::cuda {
namespace {

// Where everything lies in the workspace.
class Workspace {
 public:
  explicit Workspace(const ExpertLayerParams& params) : start_(params.workspace) {
    const RouterParams& router = params.router;
    const int64_t choices = int64_t{router.rows} * router.routing.chosen;
    // Only a table can choose an expert twice for one row.
    sorted_rows =
        router.rows * std::min(router.routing.chosen, router.table != nullptr ? kMaxExperts : router.held);
    dispatch.tile_rows = std::min(ExpertTileRows(router.rows, params.gate_up.operands),
                                  ExpertTileRows(router.rows, params.down.operands));
    dispatch.max_tiles = MaxExpertTiles(sorted_rows, router.held, dispatch.tile_rows);
    dispatch.choices = Take<ExpertChoice>(choices);
    dispatch.sources = Take<int32_t>(sorted_rows);
    dispatch.turns = Take<int32_t>(2);
    dispatch.starts = Take<int32_t>(router.held + 1);
    dispatch.tiles = Take<ExpertRun>(MaxExpertTiles(sorted_rows, router.held, kFewExpertRows));
    const int64_t inner_values = int64_t{sorted_rows} * params.inner;
    if (params.gate_up.packed) gate_up = Take<Bf16>(2 * inner_values);
    gated = Take<Bf16>(inner_values);
    if (params.down.operands != Operands::kBf16) {
      const bool by_blocks = params.down.operands == Operands::kFp8Blocks;
      quantized = {Take<Fp8>(inner_values), Take<float>(by_blocks ? inner_values / kScaleBlock : sorted_rows),
                   by_blocks, sorted_rows};
    }
    results = Take<Bf16>(int64_t{sorted_rows} * params.width);
  }

  int64_t bytes() const { return bytes_; }

  int sorted_rows = 0;  // At most.
  Dispatch dispatch;
  Bf16* gate_up = nullptr;
  Bf16* gated = nullptr;
  Fp8Rows quantized;  // Of `gated`.
  Bf16* results = nullptr;

 private:
  static constexpr int kAlignment = 256;

  template <typename T>
  T* Take(int64_t count) {
    std::byte* array = start_ != nullptr ? start_ + bytes_ : nullptr;
    bytes_ += (count * int64_t{sizeof(T)} + kAlignment - 1) / kAlignment * kAlignment;
    return reinterpret_cast<T*>(array);
  }

  std::byte* start_;
  int64_t bytes_ = 0;
};

ExpertProductParams ProductOf(const ExpertStack& stack, const ExpertLayerParams& params,
                              const Workspace& workspace) {
  ExpertProductParams product;
  product.weight = stack.weight;
  product.bias = stack.bias;
  product.operands = stack.operands;
  product.weight_scales = stack.scales;
  product.experts = params.router.held;
  product.dispatch = workspace.dispatch;
  return product;
}

cudaError_t Multiply(const ExpertLayerParams& params, const Workspace& workspace, Stream stream) {
  ExpertProductParams gate_up = ProductOf(params.gate_up, params, workspace);
  ExpertProductParams down = ProductOf(params.down, params, workspace);
  gate_up.in = params.in;
  gate_up.inputs = down.outputs = params.width;
  gate_up.outputs = 2 * params.inner;
  gate_up.gathers = gate_up.is_gated = true;
  gate_up.gating = params.gating;
  down.in = gate_up.out = workspace.gated;
  down.inputs = params.inner;
  down.out = workspace.results;
  if (gate_up.operands != Operands::kBf16) gate_up.ReadFrom(params.quantized_in);
  if (down.operands != Operands::kBf16) down.ReadFrom(workspace.quantized);
  if (gate_up.operands == Operands::kFp8Blocks && down.operands == Operands::kFp8Blocks)
    gate_up.quantized = workspace.quantized;

  cudaError_t error = LaunchExpertProduct(gate_up, stream);
  if (!error && down.operands != Operands::kBf16 && gate_up.quantized.values == nullptr)
    error =
        LaunchQuantize({workspace.gated, workspace.quantized, workspace.sorted_rows, params.inner}, stream);
  return error ? error : LaunchExpertProduct(down, stream);
}

cudaError_t MultiplyPacked(const ExpertLayerParams& params, const Workspace& workspace, Stream stream) {
  const bool fuses = params.gating == Gating{} && CanGatePacked(2 * params.inner);
  const PackedProductParams gate_up{.in = params.in,
                                    .weights = *params.gate_up.packed,
                                    .bias = params.gate_up.bias,
                                    .out = fuses ? workspace.gated : workspace.gate_up,
                                    .rows = workspace.sorted_rows,
                                    .outputs = 2 * params.inner,
                                    .is_gated = fuses,
                                    .experts = params.router.held,
                                    .expert_starts = workspace.dispatch.starts,
                                    .in_rows = workspace.dispatch.sources,
                                    .scratch = workspace.results};
  const PackedProductParams down{.in = workspace.gated,
                                 .weights = *params.down.packed,
                                 .bias = params.down.bias,
                                 .out = workspace.results,
                                 .rows = gate_up.rows,
                                 .outputs = params.width,
                                 .experts = gate_up.experts,
                                 .expert_starts = gate_up.expert_starts,
                                 .scratch = workspace.gate_up};
  cudaError_t error = LaunchPackedProduct(gate_up, stream);
  if (!error && !fuses) {
    error = LaunchSiluMultiply(
        {workspace.gate_up, workspace.gated, workspace.sorted_rows, params.inner, {}, params.gating}, stream);
  }
  return error ? error : LaunchPackedProduct(down, stream);
}

}  // namespace

int64_t ExpertWorkspaceBytes(const ExpertLayerParams& params) { return Workspace(params).bytes(); }

cudaError_t LaunchExpertLayer(const ExpertLayerParams& params, Stream stream) {
  const Workspace workspace(params);
  RouterParams router = params.router;
  router.out = workspace.dispatch;
  cudaError_t error = LaunchRouter(router, stream);
  if (!error) error = (params.gate_up.packed ? MultiplyPacked : Multiply)(params, workspace, stream);
  if (error) return error;
  return LaunchExpertSum({workspace.results, router.out.choices, router.tokens, params.out, router.rows,
                          router.routing.chosen, params.width},
                         stream);
}

}  // namespace baton::cuda
