#include "engine/backend/cuda/attention_ops.h"

#include <cstdint>
#include <optional>
#include <string_view>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/rope_and_cache.h"

namespace baton::cuda {
namespace {

void CheckHeads(const HeadShape& heads, Survey& survey) {
  survey.RequireMultiple("head_dim", heads.head_dim, kHeadDimMultiple);
  if (heads.head_dim > kMaxHeadDim) survey.Lack("head_dim ", heads.head_dim, "; the limit is ", kMaxHeadDim);
  if (heads.head_dim > kMaxHeadDim / 2 && survey.options().kv_type != DType::kBf16 &&
      !survey.stream().is_hopper)
    survey.Lack("head_dim ", heads.head_dim, " with a quantised cache before compute capability 9.0");
  if (heads.num_kv_heads <= 0 || heads.num_heads <= 0 || heads.num_heads % heads.num_kv_heads != 0)
    survey.Reject(heads.num_heads, " heads cannot share ", heads.num_kv_heads, " KV heads equally");
}

void CheckRotation(const AttentionLayer& layer, Survey& survey) {
  const int rotary_dim = layer.rope.rotary_dim;
  survey.RequireMultiple("the rotary width", rotary_dim, 2 * RotaryMultiple(layer.head_dim));
  survey.RequireMultiple("the distance of rotated pairs", layer.pair_distance,
                         RotaryMultiple(layer.head_dim));
  if (rotary_dim > layer.head_dim)
    survey.Reject("the rotary width ", rotary_dim, " exceeds head_dim ", layer.head_dim);
  const int pairs = rotary_dim / 2;
  if (layer.pair_distance != 0 &&
      (layer.pair_distance < pairs || layer.pair_distance + pairs > layer.head_dim))
    survey.Reject(pairs, " pairs that are ", layer.pair_distance, " apart do not fit head_dim ",
                  layer.head_dim);
}

bool SumsSquaresFirst(const AttentionLayer& layer) { return layer.norms_span_heads && layer.query_norm; }

void CheckNorms(const AttentionLayer& layer, Survey& survey) {
  const auto require_heads = [&](std::string_view what, const std::optional<Vector>& norm, int64_t heads) {
    survey.RequireEqual(what, norm.value_or(Vector{}).size, heads * layer.head_dim);
  };
  if (layer.query_norm || layer.key_norm) {
    require_heads("the query norm's size", layer.query_norm, layer.norms_span_heads ? layer.num_heads : 1);
    require_heads("the key norm's size", layer.key_norm, layer.norms_span_heads ? layer.num_kv_heads : 1);
  }
  if (layer.value_norm) require_heads("the value norm's size", layer.value_norm, 1);
  if (SumsSquaresFirst(layer)) survey.NeedScratch(2 * survey.max_rows() * int64_t{sizeof(float)});
}

void CheckPlaceInCache(const AttentionLayer& layer, const HeadShape& heads, Survey& survey) {
  if (layer.layer_in_group < 0 || layer.layer_in_group >= layer.layers_in_group)
    survey.Reject("the KV layout has no layer ", layer.layer_in_group, " of cache group ", layer.group);
  const CacheGroup* group = survey.UseGroup(layer.group);
  if (group == nullptr) return;
  survey.RequireMultiple("--block-size", group->tokens_per_block, kBlockTokenMultiple);
  const int64_t tiles = int64_t{2} * heads.num_kv_heads * layer.layers_in_group;
  survey.RequireEqual("the size of a KV block in bytes", static_cast<int64_t>(group->bytes_per_block),
                      tiles * group->tokens_per_block * CacheBytes(survey.options().kv_type, heads.head_dim));

  const HeadShape& first = survey.needs().attention_heads.try_emplace(layer.group, heads).first->second;
  if (first != heads) survey.Lack("layers with different heads in cache group ", layer.group);
}

LayerCache CacheOf(const AttentionLayer& layer, const Pass& pass) {
  const int tokens_per_block = pass.cache_group(layer.group).tokens_per_block;
  const int64_t layer_stride = int64_t{2} * tokens_per_block * layer.head_dim;
  const int64_t head_stride = layer_stride * layer.layers_in_group;
  const DType type = pass.context().kv_type;
  const bool is_quantized = type != DType::kBf16;
  return {.data = pass.first_block(layer.group) + layer.layer_in_group * CacheBytes(type, layer_stride),
          .block_stride = head_stride * layer.num_kv_heads,
          .head_stride = head_stride,
          .tokens_per_block = tokens_per_block,
          .format = !is_quantized         ? KvFormat::kBf16
                    : type == DType::kFp8 ? KvFormat::kFp8
                                          : KvFormat::kNvfp4,
          .key_scale = is_quantized ? layer.key_scale : 1,
          .value_scale = is_quantized ? layer.value_scale : 1};
}

}  // namespace

void AttentionOps::SurveyAttention(const AttentionLayer& layer, Activation qkv, Activation out,
                                   Survey& survey) {
  SurveyStoreKv(layer, qkv, survey);
  if (!(layer.scale > 0)) survey.Lack("an attention scale of ", layer.scale, "; it must be positive");
  if (layer.sinks) survey.RequireEqual("the number of sinks", layer.sinks->size, layer.num_heads);
  survey.RequireWidth("attention's output", out, layer.num_heads * layer.head_dim);
}

void AttentionOps::SurveyStoreKv(const AttentionLayer& layer, Activation qkv, Survey& survey) {
  const HeadShape heads{layer.num_heads, layer.num_kv_heads, layer.head_dim};
  CheckHeads(heads, survey);
  survey.RequireWidth("packed QKV", qkv, heads.qkv_width());
  CheckRotation(layer, survey);
  CheckNorms(layer, survey);
  CheckPlaceInCache(layer, heads, survey);
}

void AttentionOps::EnqueueAttention(const AttentionLayer& layer, Activation qkv, Activation out, Pass& pass) {
  EnqueueStoreKv(layer, qkv, pass);
  const GroupAttention& group = pass.context().packer->attention(layer.group);
  const GroupLists* lists = pass.lists(layer.group);
  const AttentionParams attention{.qkv = Values(qkv),
                                  .out = Values(out),
                                  .heads = group.heads,
                                  .cache = CacheOf(layer, pass),
                                  .block_tables = &lists->block_tables,
                                  .scale = layer.scale,
                                  .window = group.window,
                                  .hides_first_position = layer.hides_first_position,
                                  .score_cap = layer.score_cap,
                                  .sinks = Floats(layer.sinks)};
  if (pass.shape().generated_rows > 0) {
    pass.Run("launching decode attention", LaunchDecodeAttention,
             {attention, group.decode.num_queues, &lists->queue_starts, &lists->tasks, &lists->merges,
              pass.context().partials, pass.shape().generated_rows});
  }
  if (!pass.shape().prompt_groups.empty()) {
    const DeviceList<QueryGroup>& groups = pass.shape().prompt_groups[layer.group];
    pass.Run("launching prefill attention", LaunchPrefillAttention, {attention, groups.data, groups.size});
  }
}

void AttentionOps::EnqueueStoreKv(const AttentionLayer& layer, Activation qkv, Pass& pass) {
  RopeAndCacheParams params{.qkv = Values(qkv),
                            .rows = pass.rows(),
                            .places = &pass.lists(layer.group)->places,
                            .heads = {layer.num_heads, layer.num_kv_heads, layer.head_dim},
                            .cache = CacheOf(layer, pass),
                            .cos_sin = Angles(layer.rope),
                            .rotary_dim = layer.rope.rotary_dim,
                            .pair_distance = layer.pair_distance,
                            .query_norm = Values(layer.query_norm),
                            .key_norm = Values(layer.key_norm),
                            .value_norm = Values(layer.value_norm),
                            .norm_epsilon = layer.norm_epsilon};
  if (SumsSquaresFirst(layer)) {
    params.squares = reinterpret_cast<float*>(pass.scratch());
    params.ranks = pass.context().shard.ranks;
    pass.Run("summing the squares of queries and keys", LaunchSumSquares, params);
    pass.SumOverRanks(params.squares, 2 * params.rows);
  }
  pass.Run("launching RoPE", LaunchRopeAndCache, params);
}

}  // namespace baton::cuda
