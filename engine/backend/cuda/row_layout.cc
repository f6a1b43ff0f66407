#include "engine/backend/cuda/row_layout.h"

#include <cstdint>
#include <utility>

namespace baton::cuda {
namespace {

RowCoding CodingOf(const RowShape& shape) {
  if (shape.coding == RowShape::Coding::kBf16) return RowCoding::kBf16;
  return shape.coding == RowShape::Coding::kFloatScales ? RowCoding::kFloatScales
                                                        : RowCoding::kExponentScales;
}

}  // namespace

RowCache RowCacheOf(const RowShape& shape, const CacheGroup& group, std::byte* first) {
  return {.first = first,
          .block_bytes = static_cast<int64_t>(group.bytes_per_block),
          .tokens_per_block = group.tokens_per_block,
          .ratio = shape.ratio,
          .coding = CodingOf(shape),
          .width = shape.width,
          .codes = shape.codes()};
}

void SurveyRows(const CachedRows& rows, Survey& survey) {
  survey.RequireMultiple("the width of a cached row", rows.shape.width, kChunkValues);
  survey.RequireMultiple("the rotary width of a cached row", rows.shape.tail, kChunkValues);
  const CacheGroup* group = survey.UseGroup(rows.group);
  if (group == nullptr) return;
  RowShapeCounts so_far = rows.before;
  ++so_far[rows.shape];
  const int64_t end = BytesPerBlock(so_far, group->tokens_per_block, survey.options().kv_type);
  if (std::cmp_greater(end, group->bytes_per_block))
    survey.Reject("a layer's rows end at byte ", end, " of a block of ", group->bytes_per_block);
}

PagedRows PagedRowsOf(const CachedRows& rows, const Pass& pass) {
  const CacheGroup& group = pass.cache_group(rows.group);
  const DType kv_type = pass.context().kv_type;
  std::byte* const first =
      pass.first_block(rows.group) + BytesPerBlock(rows.before, group.tokens_per_block, kv_type);
  const GroupLists* lists = pass.lists(rows.group);
  return {RowCacheOf(rows.shape.In(kv_type), group, first), &lists->block_tables, &lists->table_starts};
}

}  // namespace baton::cuda
