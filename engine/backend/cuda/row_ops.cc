#include "engine/backend/cuda/row_ops.h"

#include <cstdint>

#include "engine/backend/cuda/row_layout.h"
#include "kernels/cuda/row_store.h"
#include "kernels/cuda/sparse_attention.h"

namespace baton::cuda {

void RowOps::SurveyStoreRows(const CachedRows& cache, Activation in, Survey& survey) {
  SurveyRows(cache, survey);
  survey.RequireWidth("a row to be cached", in, cache.shape.width);
}

void RowOps::SurveyPool(const Pooling& pooling, Activation out, Survey& survey) {
  SurveyRows(pooling.parts, survey);
  const int64_t gates = int64_t{out.width} * (pooling.overlaps ? 2 : 1);
  survey.RequireMultiple("the width of a pooled row", out.width, kChunkValues);
  survey.RequireEqual("the width of pooled values and gates", pooling.parts.shape.width, 2 * gates);
  survey.RequireEqual("the size of the gates' bias", pooling.bias.size, pooling.ratio * gates);
  if (pooling.parts.shape.coding != RowShape::Coding::kBf16) survey.Lack("pooling rows that are kept in FP8");
}

void RowOps::SurveyAttendToRows(const RowAttention& attention, Activation queries, Survey& survey) {
  if (!attention.far && (!attention.near || attention.selection))
    return survey.Reject("attention has no rows to attend to, or none to select from");
  const RowShape& shape = (attention.far ? attention.far : attention.near)->shape;
  if (attention.far) SurveyRows(*attention.far, survey);
  if (attention.near) {
    SurveyRows(*attention.near, survey);
    if (attention.near->shape != RowShape{shape.width, 1, shape.coding, shape.tail})
      survey.Lack("near rows that are compressed, or kept unlike the far ones");
  }
  if (attention.width > kMaxSparseWidth || attention.value_width > kMaxSparseValueWidth) {
    survey.Lack("cached rows of ", attention.width, " with values of ", attention.value_width,
                "; the most are ", kMaxSparseWidth, " and ", kMaxSparseValueWidth);
  }
  survey.RequireEqual("the width of the attended rows", shape.width, attention.width);
  survey.RequireMultiple("the width of a value (kv_lora_rank or head_dim)", attention.value_width,
                         kChunkValues);
  survey.RequireMultiple("the width of the queries", queries.width, attention.width);
  if (attention.sinks)
    survey.RequireEqual("the number of sinks", attention.sinks->size, queries.width / attention.width);
  survey.NeedScratch(SparseWorkspaceFloats(survey.stream()) * int64_t{sizeof(float)});
}

void RowOps::EnqueueStoreRows(const CachedRows& cache, Activation in, Pass& pass) {
  pass.Run("storing rows", LaunchStoreRows,
           {Values(in), pass.rows(), &pass.lists(cache.group)->places, PagedRowsOf(cache, pass).cache});
}

void RowOps::EnqueuePool(const Pooling& pooling, Activation out, Pass& pass) {
  pass.Run("pooling rows", LaunchPoolRows,
           {.out = Values(out),
            .rows = pass.rows(),
            .width = out.width,
            .places = &pass.lists(pooling.parts.group)->places,
            .parts = PagedRowsOf(pooling.parts, pass),
            .ratio = pooling.ratio,
            .overlaps = pooling.overlaps,
            .bias = Floats(pooling.bias)});
}

void RowOps::EnqueueAttendToRows(const RowAttention& attention, Activation queries, Pass& pass) {
  SparseAttentionParams params{.queries = Values(queries),
                               .out = Values(queries),
                               .rows = pass.rows(),
                               .generated_rows = pass.shape().generated_rows,
                               .heads = queries.width / attention.width,
                               .value_width = attention.value_width,
                               .scale = attention.scale,
                               .sinks = Floats(attention.sinks),
                               .hides_first_position = attention.hides_first_position,
                               .workspace = reinterpret_cast<float*>(pass.scratch())};
  if (attention.far) {
    params.places = &pass.lists(attention.far->group)->places;
    params.far = PagedRowsOf(*attention.far, pass);
  }
  if (attention.near) {
    params.places = &pass.lists(attention.near->group)->places;
    params.near = PagedRowsOf(*attention.near, pass);
    params.window = pass.cache_group(attention.near->group).window_tokens;
  }
  if (attention.selection) {
    params.selection = pass.SelectionIn(*attention.selection);
    params.selection_width = attention.selection->width;
  }
  pass.Run("launching attention to rows", LaunchSparseAttention, params);
}

}  // namespace baton::cuda
