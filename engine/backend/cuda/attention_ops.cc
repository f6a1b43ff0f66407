#include "engine/backend/cuda/attention_ops.h"

#include <algorithm>
#include <cstdint>

#include "absl/strings/str_join.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/rope_and_cache.h"

namespace baton::cuda {
namespace {

void CheckPlaceInCache(const AttentionLayer& layer, const HeadShape& heads, Survey& survey) {
  if (layer.layer_in_group < 0 || layer.layer_in_group >= layer.layers_in_group)
    survey.Reject("the KV layout has no layer ", layer.layer_in_group, " of cache group ", layer.group);
  const CacheGroup* group = survey.UseGroup(layer.group);
  if (group == nullptr) return;
  survey.RequireMultiple("--block-size", group->tokens_per_block, kBlockTokenMultiple);
  const int64_t tiles = int64_t{2} * heads.num_kv_heads * layer.layers_in_group;
  survey.RequireEqual("the size of a KV block in bytes", static_cast<int64_t>(group->bytes_per_block),
                      tiles * group->tokens_per_block * heads.head_dim * SizeOf(survey.options().kv_type));

  const HeadShape& first = survey.needs().attention_heads.try_emplace(layer.group, heads).first->second;
  if (first != heads) survey.Lack("layers with different heads in cache group ", layer.group);
}

LayerCache CacheOf(const AttentionLayer& layer, const Pass& pass) {
  const int tokens_per_block = pass.cache_group(layer.group).tokens_per_block;
  const int64_t layer_stride = int64_t{2} * tokens_per_block * layer.head_dim;
  const int64_t head_stride = layer_stride * layer.layers_in_group;
  const bool is_fp8 = pass.context().kv_type == DType::kFp8;
  const int64_t layer_bytes = layer_stride * SizeOf(pass.context().kv_type);
  return {.data = pass.first_block(layer.group) + layer.layer_in_group * layer_bytes,
          .block_stride = head_stride * layer.num_kv_heads,
          .head_stride = head_stride,
          .tokens_per_block = tokens_per_block,
          .is_fp8 = is_fp8,
          .key_scale = is_fp8 ? layer.key_scale : 1,
          .value_scale = is_fp8 ? layer.value_scale : 1};
}

}  // namespace

void AttentionOps::SurveyAttention(const AttentionLayer& layer, Activation qkv, Activation out,
                                   Survey& survey) {
  SurveyStoreKv(layer, qkv, survey);
  if (!(layer.scale > 0)) survey.Lack("an attention scale of ", layer.scale, "; it must be positive");
  survey.RequireWidth("attention's output", out, layer.num_heads * layer.head_dim);
}

void AttentionOps::SurveyStoreKv(const AttentionLayer& layer, Activation qkv, Survey& survey) {
  const HeadShape heads{layer.num_heads, layer.num_kv_heads, layer.head_dim};
  if (std::ranges::count(kHeadDims, heads.head_dim) == 0)
    survey.Lack("head_dim ", heads.head_dim, "; it has ", absl::StrJoin(kHeadDims, ", "));
  if (heads.num_kv_heads <= 0 || heads.num_heads <= 0 || heads.num_heads % heads.num_kv_heads != 0)
    survey.Reject(heads.num_heads, " heads cannot share ", heads.num_kv_heads, " KV heads equally");
  survey.RequireWidth("packed QKV", qkv, heads.qkv_width());
  survey.RequireMultiple("the rotary width", layer.rope.rotary_dim, 2 * kChunkValues);
  if (layer.rope.rotary_dim > heads.head_dim)
    survey.Reject("the rotary width ", layer.rope.rotary_dim, " exceeds head_dim ", heads.head_dim);
  if (layer.query_norm || layer.key_norm) {
    survey.RequireEqual("the query norm's size", layer.query_norm.value_or(Vector{}).size, heads.head_dim);
    survey.RequireEqual("the key norm's size", layer.key_norm.value_or(Vector{}).size, heads.head_dim);
  }
  CheckPlaceInCache(layer, heads, survey);
}

absl::Status AttentionOps::Allocate(const BackendOptions& /*options*/, DeviceArena& /*arena*/,
                                    Stream /*stream*/) {
  return absl::OkStatus();
}

void AttentionOps::EnqueueAttention(const AttentionLayer& layer, Activation qkv, Activation out,
                                    Pass& pass) const {
  EnqueueStoreKv(layer, qkv, pass);
  const GroupAttention& group = pass.context().packer->attention(layer.group);
  const GroupLists* lists = pass.lists(layer.group);
  const AttentionParams attention{.qkv = Values(qkv),
                                  .out = Values(out),
                                  .heads = group.heads,
                                  .cache = CacheOf(layer, pass),
                                  .block_tables = &lists->block_tables,
                                  .scale = layer.scale,
                                  .window = group.window};
  if (pass.shape().has_generated_rows) {
    pass.Run("launching decode attention", LaunchDecodeAttention,
             {attention, group.decode.num_queues, &lists->queue_starts, &lists->tasks, &lists->merges,
              pass.context().partials});
  }
  if (!pass.shape().prompt_groups.empty()) {
    const DeviceList<QueryGroup>& groups = pass.shape().prompt_groups[layer.group];
    pass.Run("launching prefill attention", LaunchPrefillAttention, {attention, groups.data, groups.size});
  }
}

void AttentionOps::EnqueueStoreKv(const AttentionLayer& layer, Activation qkv, Pass& pass) const {
  pass.Run("launching RoPE", LaunchRopeAndCache,
           {.qkv = Values(qkv),
            .rows = pass.rows(),
            .places = &pass.lists(layer.group)->places,
            .heads = {layer.num_heads, layer.num_kv_heads, layer.head_dim},
            .cache = CacheOf(layer, pass),
            .cos_sin = Angles(layer.rope),
            .rotary_dim = layer.rope.rotary_dim,
            .query_norm = Values(layer.query_norm),
            .key_norm = Values(layer.key_norm),
            .norm_epsilon = layer.norm_epsilon});
}

}  // namespace baton::cuda
