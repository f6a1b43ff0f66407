#include "engine/backend/cuda/latent_ops.h"

#include <cstdint>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "base/numbers.h"
#include "kernels/cuda/grouped_linear.h"
#include "kernels/cuda/latent_attention.h"

namespace baton::cuda {
namespace {

LatentShape ShapeOf(const LatentLayer& layer) { return {layer.num_heads, layer.rank, layer.rope.rotary_dim}; }

// The scratch holds the workspace of generated rows, and then the absorbed queries.
int64_t WorkspaceBytes(const DecodeResources& resources) {
  return RoundUp<int64_t>(LatentWorkspaceFloats(resources) * sizeof(float), 256);
}

void CheckUpProjection(std::string_view name, const Matrix& matrix, int inputs, int outputs, int heads,
                       Survey& survey) {
  if (matrix.format != MatrixFormat::kBf16) survey.Lack("a quantised ", name);
  survey.RequireEqual(absl::StrCat("the rows of ", name), matrix.rows, int64_t{heads} * outputs);
  survey.RequireEqual(absl::StrCat("the columns of ", name), matrix.columns, inputs);
  survey.RequireMultiple(absl::StrCat("a head's inputs to ", name), inputs, kGroupedLinearMultiple);
  survey.RequireMultiple(absl::StrCat("a head's outputs of ", name), outputs, kGroupedLinearMultiple);
}

StoreLatentParams StoreOf(const LatentLayer& layer, Activation latent, const Pass& pass) {
  const CacheGroup& group = pass.cache_group(layer.group);
  return {.latent = Values(latent),
          .rows = pass.rows(),
          .places = &pass.lists(layer.group)->places,
          .shape = ShapeOf(layer),
          .cache = {.data = pass.first_block(layer.group) +
                            group.bytes_per_block / layer.num_layers * layer.layer,
                    .block_stride = group.tokens_per_block * layer.num_layers,
                    .tokens_per_block = group.tokens_per_block,
                    .is_fp8 = pass.context().kv_type == DType::kFp8},
          .norm = Values(layer.norm),
          .norm_epsilon = layer.norm_epsilon,
          .cos_sin = Angles(layer.rope),
          .pairs_are_neighbours = layer.pairs_are_neighbours};
}

// `in` and `out` have a part for each head, and the product is of their starts.
void MultiplyByHeads(Activation in, const Matrix& weight, int heads, Activation out, Pass& pass) {
  pass.Run("launching a latent up-projection", LaunchGroupedLinear,
           {.in = Values(in),
            .in_strides = {in.width, in.width / heads},
            .weight = Values(weight),
            .out = Values(out),
            .out_strides = {out.width, out.width / heads},
            .rows = pass.rows(),
            .groups = heads,
            .inputs = weight.columns,
            .outputs = weight.rows / heads});
}

}  // namespace

void LatentOps::SurveyLatentAttention(const LatentLayer& layer, Activation queries, Activation latent,
                                      Activation out, Survey& survey) {
  SurveyStoreLatent(layer, latent, survey);
  const LatentShape shape = ShapeOf(layer);
  const int heads = shape.num_heads;
  if (heads <= 0) return survey.Reject("latent attention has ", heads, " heads");
  if (!(layer.scale > 0)) survey.Lack("an attention scale of ", layer.scale, "; it must be positive");
  survey.RequireWidth("latent attention's queries", queries,
                      heads * (layer.key_up.columns + shape.rotary_dim));
  survey.RequireWidth("latent attention's output", out, layer.value_up.rows);
  CheckUpProjection("up-projection of keys", layer.key_up, layer.key_up.columns, shape.rank, heads, survey);
  CheckUpProjection("up-projection of values", layer.value_up, shape.rank, out.width / heads, heads, survey);

  const GroupAttention attention{.heads = shape.AsHeads(),
                                 .decode = LatentDecodeResources(shape, survey.stream()),
                                 .prompt_group_queries = kLatentGroupQueries};
  if (groups_.try_emplace(layer.group, attention).first->second.heads != attention.heads)
    survey.Lack("layers with different heads in cache group ", layer.group);
  survey.NeedScratch(WorkspaceBytes(attention.decode) +
                     survey.max_rows() * heads * shape.width() * int64_t{sizeof(Bf16)});
}

void LatentOps::SurveyStoreLatent(const LatentLayer& layer, Activation latent, Survey& survey) {
  const LatentShape shape = ShapeOf(layer);
  const DType type = survey.options().kv_type;
  if (type == DType::kNvfp4) survey.Lack("an nvfp4 cache for latent attention");
  if (shape.rank > kMaxLatentRank)
    survey.Lack("a latent rank of ", shape.rank, "; the most is ", kMaxLatentRank);
  if (shape.rotary_dim > kMaxLatentRotaryDim)
    survey.Lack("a latent rotary width of ", shape.rotary_dim, "; the most is ", kMaxLatentRotaryDim);
  survey.RequireMultiple("the latent rank", shape.rank, kChunkValues);
  survey.RequireMultiple("the rotary width", shape.rotary_dim, 2 * kChunkValues);
  survey.RequireWidth("the latent vector", latent, shape.width());
  survey.RequireEqual("the latent norm's size", layer.norm.size, shape.rank);
  if (layer.layer < 0 || layer.layer >= layer.num_layers)
    survey.Reject("the KV layout has no layer ", layer.layer, " of cache group ", layer.group);

  const CacheGroup* group = survey.UseGroup(layer.group);
  if (group == nullptr) return;
  if (group->kind == CacheGroup::Kind::kWindow) survey.Lack("latent attention with a window");
  survey.RequireMultiple("--block-size", group->tokens_per_block, kBlockTokenMultiple);
  survey.RequireEqual("the size of a latent block in bytes", static_cast<int64_t>(group->bytes_per_block),
                      int64_t{layer.num_layers} * group->tokens_per_block * shape.width() * SizeOf(type));
}

void LatentOps::EnqueueLatentAttention(const LatentLayer& layer, Activation queries, Activation latent,
                                       Activation out, Pass& pass) {
  const DecodeResources& resources = pass.context().packer->attention(layer.group).decode;
  const Activation absorbed{pass.scratch() + WorkspaceBytes(resources), layer.num_heads * latent.width};
  MultiplyByHeads(queries, layer.key_up, layer.num_heads, absorbed, pass);

  StoreLatentParams store = StoreOf(layer, latent, pass);
  store.queries = Values(queries);
  store.query_size = queries.width / layer.num_heads;
  store.absorbed = Values(absorbed);
  pass.Run("launching a latent cache write", LaunchStoreLatent, store);

  const GroupLists* lists = pass.lists(layer.group);
  LatentWork work{.attention = {.queries = Values(absorbed),
                                .rows = pass.rows(),
                                .shape = store.shape,
                                .cache = store.cache,
                                .block_tables = &lists->block_tables,
                                .scale = layer.scale,
                                .hides_first_position = layer.hides_first_position}};
  if (pass.shape().generated_rows > 0) {
    work.decode = {resources.num_queues, &lists->queue_starts, &lists->tasks, &lists->merges,
                   reinterpret_cast<float*>(pass.scratch())};
  }
  if (const auto& groups = pass.shape().prompt_groups; !groups.empty())
    work.prefill = {groups[layer.group].data, groups[layer.group].size};
  pass.Run("launching latent attention", LaunchLatentAttention, work);

  MultiplyByHeads(absorbed, layer.value_up, layer.num_heads, out, pass);
}

void LatentOps::EnqueueStoreLatent(const LatentLayer& layer, Activation latent, Pass& pass) {
  pass.Run("launching a latent cache write", LaunchStoreLatent, StoreOf(layer, latent, pass));
}

}  // namespace baton::cuda
