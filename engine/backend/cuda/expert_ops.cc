#include "engine/backend/cuda/expert_ops.h"

#include <algorithm>
#include <optional>
#include <string_view>

#include "engine/backend/cuda/matrices.h"
#include "engine/backend/cuda/packed_matrices.h"
#include "kernels/cuda/expert_layer.h"
#include "kernels/cuda/router_logits.h"

namespace baton::cuda {
namespace {

ExpertStack StackOf(const Matrix& matrix, const std::optional<Vector>& bias) {
  if (IsPacked(matrix.format)) return {.bias = Values(bias), .packed = PackedWeightsOf(matrix)};
  return {matrix.data, OperandsOf(matrix), static_cast<const float*>(matrix.scales), Values(bias)};
}

// All that does not belong to a pass.
ExpertLayerParams Describe(const ExpertLayer& layer, int rows) {
  return {.router = {.routing = layer.routing,
                     .rows = rows,
                     .choice_bias = Floats(layer.choice_bias),
                     .expert_scales = Floats(layer.expert_scales),
                     .table = Floats(layer.table),
                     .first_held = layer.Held().first,
                     .held = layer.Held().count},
          .width = layer.gate_up.columns,
          .inner = layer.down.columns,
          .gating = layer.gating,
          .gate_up = StackOf(layer.gate_up, layer.gate_up_bias),
          .down = StackOf(layer.down, layer.down_bias)};
}

void SurveyRouter(const ExpertLayer& layer, Activation router_in, Survey& survey) {
  const Routing& routing = layer.routing;
  const auto limit = [&](std::string_view what, int value, int most) {
    if (value > most) survey.Lack(value, " ", what, "; the most is ", most);
  };
  limit("experts", routing.experts, kMaxExperts);
  limit("experts for each token", routing.chosen, kMaxChosenExperts);
  limit("groups of experts", routing.groups, kMaxExpertGroups);
  if (layer.router.format != MatrixFormat::kBf16) survey.Lack("a quantised router");
  survey.RequireWidth("a router's input", router_in, layer.router.columns);
  survey.RequireEqual("the row count of a router", layer.router.rows, routing.experts);
}

void SurveyStack(std::string_view name, const Matrix& matrix, int experts, int outputs, Survey& survey) {
  survey.RequireEqual(absl::StrCat("the row count of the experts' ", name), matrix.rows, experts * outputs);
  if (matrix.format == MatrixFormat::kFp8Blocks)
    survey.RequireMultiple(absl::StrCat("the row count of an expert's FP8 ", name), outputs, kFp8Block);
}

}  // namespace

void ExpertOps::SurveyExperts(const ExpertLayer& layer, Activation router_in, Activation in, Activation out,
                              Survey& survey) {
  const ExpertLayerParams params = Describe(layer, static_cast<int>(survey.max_rows()));
  if (!survey.stream().is_hopper) survey.Lack("experts without a Hopper GPU (compute capability 9.0)");
  SurveyRouter(layer, router_in, survey);
  survey.RequireWidth("the experts' input", in, params.width);
  survey.RequireWidth("the experts' output", out, params.width);
  survey.RequireMultiple("an expert's intermediate size", params.inner, kChunkValues);
  SurveyStack("gate and up", layer.gate_up, params.router.held, 2 * params.inner, survey);
  SurveyStack("down", layer.down, params.router.held, params.width, survey);
  if (IsPacked(layer.gate_up.format) != IsPacked(layer.down.format))
    survey.Lack("experts of which only some matrices are packed");
  survey.NeedScratch(ExpertWorkspaceBytes(params));
  most_experts_ = std::max(most_experts_, layer.routing.experts);
}

absl::Status ExpertOps::Allocate(const BackendOptions& options, DeviceArena& arena, Stream /*stream*/) {
  if (most_experts_ == 0) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(logits_, arena.Allocate<float>(int64_t{options.limits.max_rows} * most_experts_,
                                                       "the router's logits"));
  ABSL_ASSIGN_OR_RETURN(counters_, arena.Allocate<int32_t>(kMaxExperts + 1, "the router's counters"));
  return absl::OkStatus();
}

void ExpertOps::EnqueueExperts(const ExpertLayer& layer, Activation router_in, Activation in, Activation out,
                               Pass& pass) const {
  ExpertLayerParams params = Describe(layer, pass.rows());
  params.router.logits = logits_;
  params.router.tokens = &pass.step_lists()->tokens;
  params.router.pending_tokens = pass.context().sampler->last_tokens();
  params.router.loads = layer.reports_load ? pass.context().expert_rows : nullptr;
  params.router.counters = counters_;
  params.in = Values(in);
  if (params.gate_up.operands != Operands::kBf16)
    params.quantized_in = pass.Quantize(in, params.gate_up.operands, /*keeps_bf16=*/true);
  params.out = Values(out);
  params.workspace = pass.scratch();
  pass.Run("launching the router", LaunchRouterLogits,
           {.in = Values(router_in),
            .weight = Values(layer.router),
            .bias = Floats(layer.router_bias),
            .logits = logits_,
            .tokens = params.router.tokens,
            .rows = pass.rows(),
            .width = router_in.width,
            .experts = layer.routing.experts});
  pass.Run("launching experts", LaunchExpertLayer, params);
}

}  // namespace baton::cuda
