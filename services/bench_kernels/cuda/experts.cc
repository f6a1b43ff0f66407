// One layer of Qwen3-30B-A3B's experts. Launches take different experts in turn, so the weights are cold.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/expert_layer.h"
#include "kernels/cuda/fill_random.h"
#include "kernels/cuda/quantize.h"
#include "kernels/cuda/router_logits.h"
#include "services/bench_kernels/cuda/suites.h"

namespace baton::cuda {
namespace {

constexpr Routing kRouting{.experts = 128, .chosen = 8, .normalizes = true};
constexpr int kWidth = 2048;
constexpr int kInner = 768;
constexpr int kTeams = kRouting.experts / kRouting.chosen;
constexpr int kMaxRows = 4096;
constexpr int kAllRows = kMaxRows + kTeams;

// The same values in bf16, and in FP8 with scales enough for either format.
absl::StatusOr<std::pair<ExpertStack, ExpertStack>> RandomStacks(Device& device, int outputs, int inputs) {
  const int rows = kRouting.experts * outputs;
  ABSL_ASSIGN_OR_RETURN(Bf16 * weight, device.Allocate<Bf16>(int64_t{rows} * inputs));
  // Small, so that gates have their usual size and do not vanish.
  ABSL_RETURN_IF_ERROR(
      Launched(LaunchFillRandom({weight, rows, inputs, 0.04F, device.random()()}, device.stream())));
  Fp8Rows fp8;
  ABSL_ASSIGN_OR_RETURN(fp8.values, device.Allocate<Fp8>(int64_t{rows} * inputs));
  ABSL_ASSIGN_OR_RETURN(fp8.scales, device.Allocate<float>(rows));
  ABSL_RETURN_IF_ERROR(Launched(LaunchQuantize({weight, fp8, rows, inputs}, device.stream())));
  return std::pair(ExpertStack{weight}, ExpertStack{fp8.values, Operands::kFp8Blocks, fp8.scales});
}

// Row r chooses the r-th eight experts, counting round.
std::vector<float> EvenLogits() {
  std::vector<float> logits(size_t{kAllRows} * kRouting.experts);
  for (size_t row = 0; row < kAllRows; ++row)
    std::fill_n(&logits[row * kRouting.experts + row % kTeams * kRouting.chosen], kRouting.chosen, 1);
  return logits;
}

}  // namespace

absl::Status MeasureExperts(Device& device, Report report) {
  if (!device.stream().is_hopper) return absl::OkStatus();
  ExpertLayerParams layer{.router = {.routing = kRouting, .rows = kMaxRows, .held = kRouting.experts},
                          .width = kWidth,
                          .inner = kInner};
  RouterLogitsParams router{.width = kWidth, .experts = kRouting.experts};
  ABSL_ASSIGN_OR_RETURN(const auto gate_up, RandomStacks(device, 2 * kInner, kWidth));
  ABSL_ASSIGN_OR_RETURN(const auto down, RandomStacks(device, kWidth, kInner));
  ABSL_ASSIGN_OR_RETURN(const Bf16* routers, device.RandomValues(kTeams * kRouting.experts, kWidth));
  ABSL_ASSIGN_OR_RETURN(const float* even, device.Upload(EvenLogits()));
  ABSL_ASSIGN_OR_RETURN(router.logits, device.Allocate<float>(int64_t{kMaxRows} * kRouting.experts));
  ABSL_ASSIGN_OR_RETURN(router.in = layer.in, device.RandomValues(kMaxRows, kWidth));
  ABSL_ASSIGN_OR_RETURN(layer.out, device.Allocate<Bf16>(int64_t{kMaxRows} * kWidth));
  ABSL_ASSIGN_OR_RETURN(layer.router.counters, device.Allocate<int32_t>(kMaxExperts + 1));
  Fp8Rows& quantized = layer.quantized_in;
  ABSL_ASSIGN_OR_RETURN(quantized.values, device.Allocate<Fp8>(int64_t{kMaxRows} * kWidth));
  ABSL_ASSIGN_OR_RETURN(quantized.scales, device.Allocate<float>(kMaxRows * kWidth / kScaleBlock));
  quantized.scale_stride = kMaxRows;
  layer.down = down.second;
  ABSL_ASSIGN_OR_RETURN(layer.workspace, device.Allocate<std::byte>(ExpertWorkspaceBytes(layer)));

  for (const auto& [name, operands] : {std::pair("experts, bf16", Operands::kBf16),
                                       {"experts, FP8 blocks", Operands::kFp8Blocks},
                                       {"experts, FP8 rows", Operands::kFp8Rows}}) {
    const bool is_fp8 = operands != Operands::kBf16;
    layer.gate_up = is_fp8 ? gate_up.second : gate_up.first;
    layer.down = is_fp8 ? down.second : down.first;
    layer.gate_up.operands = layer.down.operands = operands;
    quantized.by_blocks = operands == Operands::kFp8Blocks;
    for (const int rows : {1, 4, 16, 64, 256, kMaxRows}) {
      // One row runs in a graph for four, as in a step.
      router.rows = layer.router.rows = std::max(rows, 4);
      ABSL_ASSIGN_OR_RETURN(router.tokens = layer.router.tokens,
                            device.UploadList(std::vector<int32_t>(rows)));
      const auto measure = [&](std::string_view how, bool multiplies, bool is_even) -> absl::Status {
        ABSL_ASSIGN_OR_RETURN(
            const double seconds, device.Time(rows < kTeams ? kTeams : 4, [&](int64_t launch) {
              router.weight = routers + launch * kRouting.experts * kWidth;
              layer.router.logits =
                  is_even ? even + launch * rows % kTeams * kRouting.experts : router.logits;
              cudaError_t error = multiplies ? LaunchRouterLogits(router, device.stream()) : cudaSuccess;
              // In a step, the norm before the layer does this.
              if (!error && is_fp8)
                error = LaunchQuantize({layer.in, quantized, router.rows, kWidth}, device.stream());
              return Launched(error ? error : LaunchExpertLayer(layer, device.stream()));
            }));
        const double values = 3.0 * kWidth * kInner * kRouting.chosen;
        report({name, absl::StrCat(rows, how), seconds, values * std::min(rows, kTeams) * (is_fp8 ? 1 : 2),
                2 * values * rows, is_fp8});
        return absl::OkStatus();
      };
      ABSL_RETURN_IF_ERROR(measure(" even", false, true));
      ABSL_RETURN_IF_ERROR(measure(" even, with the router's product", true, true));
      if (rows < kMaxRows) continue;
      ABSL_RETURN_IF_ERROR(measure(" at random, with the router's product", true, false));
    }
  }
  return absl::OkStatus();
}

}  // namespace baton::cuda
