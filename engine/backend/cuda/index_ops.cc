#include "engine/backend/cuda/index_ops.h"

#include <algorithm>
#include <cstdint>

#include "engine/backend/cuda/row_layout.h"
#include "kernels/cuda/grouped_linear.h"
#include "kernels/cuda/index_select.h"
#include "kernels/cuda/top_k.h"

namespace baton::cuda {
namespace {

int64_t SelectionBytes(const Index& index, const StepLimits& limits) {
  return std::min(kMaxSelectionBytes,
                  SelectionWorkspaceBytes(limits.max_rows, limits.max_positions / index.keys.shape.ratio));
}

GroupedLinearParams GroupedProductOf(Activation in, const Matrix& weight, int groups, Activation out) {
  return {.in = Values(in),
          .in_strides = {in.width, in.width / groups},
          .weight = Values(weight),
          .out = Values(out),
          .out_strides = {out.width, out.width / groups},
          .groups = groups,
          .inputs = weight.columns,
          .outputs = weight.rows / groups,
          .copied = (out.width - weight.rows) / groups};
}

}  // namespace

void IndexOps::SurveySelectRows(const Index& index, Activation queries, Activation head_weights,
                                Activation selection, Survey& survey) {
  const RowShape& shape = index.keys.shape;
  const StepLimits& limits = survey.options().limits;
  if (!survey.stream().is_hopper) survey.Lack("an indexer below compute capability 9.0");
  SurveyRows(index.keys, survey);
  survey.RequireMultiple("index_head_dim", shape.width, kIndexWidthMultiple);
  if (shape.width > kMaxIndexWidth)
    survey.Lack("index_head_dim = ", shape.width, "; the most is ", kMaxIndexWidth);
  if (head_weights.width > kMaxIndexHeads)
    survey.Lack("index_n_heads = ", head_weights.width, "; the most is ", kMaxIndexHeads);
  if (shape.coding == RowShape::Coding::kExponentScales || shape.tail > 0)
    survey.Lack("index keys with exponent scales or a tail in bf16");
  if (limits.max_positions / shape.ratio > kMaxTopKScores) {
    survey.Lack("an indexer over ", limits.max_positions, " positions; lower --max-model-len to ",
                int64_t{kMaxTopKScores} * shape.ratio);
  }
  survey.RequireWidth("an index's queries", queries, head_weights.width * shape.width);
  survey.RequireEqual("the width of a selection", selection.width, index.top_k);
  survey.needs().selections[selection.data] = selection.width;
  survey.NeedScratch(SelectionBytes(index, limits));
}

void IndexOps::SurveyGroupedLinear(Activation in, const Matrix& weight, int groups, Activation out,
                                   Survey& survey) {
  if (weight.format != MatrixFormat::kBf16) survey.Reject("a grouped matrix must be bf16");
  survey.RequireMultiple("the width of a grouped product's input", in.width, groups * kChunkValues);
  survey.RequireMultiple("the width of a grouped product's output", out.width, groups * kChunkValues);
  survey.RequireMultiple("a group's inputs", weight.columns, kGroupedLinearMultiple);
  survey.RequireMultiple("the outputs of all groups", weight.rows, groups * kGroupedLinearMultiple);
  const GroupedLinearParams product = GroupedProductOf(in, weight, groups, out);
  if (weight.rows > out.width || product.inputs + product.copied > product.in_strides.group) {
    survey.Reject("a grouped matrix of ", weight.rows, " x ", weight.columns, " does not fit rows of ",
                  in.width, " inputs and ", out.width, " outputs");
  }
}

absl::Status IndexOps::Allocate(const BackendOptions& options, DeviceArena& /*arena*/, Stream /*stream*/) {
  limits_ = options.limits;
  return absl::OkStatus();
}

void IndexOps::EnqueueSelectRows(const Index& index, Activation queries, Activation head_weights,
                                 Activation selection, Pass& pass) const {
  pass.Run("choosing rows", LaunchSelectRows,
           {.queries = Values(queries),
            .head_weights = Values(head_weights),
            .weight_stride = Stride(head_weights),
            .heads = head_weights.width,
            .rows = pass.rows(),
            .places = &pass.lists(index.keys.group)->places,
            .keys = PagedRowsOf(index.keys, pass),
            .max_keys = pass.shape().end_position / index.keys.shape.ratio,
            .hides_first_position = index.hides_first_position,
            .top_k = index.top_k,
            .selection = pass.SelectionIn(selection),
            .workspace = pass.scratch(),
            .workspace_bytes = SelectionBytes(index, limits_)});
}

void IndexOps::EnqueueGroupedLinear(Activation in, const Matrix& weight, int groups, Activation out,
                                    Pass& pass) const {
  GroupedLinearParams product = GroupedProductOf(in, weight, groups, out);
  product.rows = pass.rows();
  pass.Run("launching a grouped product", LaunchGroupedLinear, product);
}

}  // namespace baton::cuda
