// From a model's CachedRows to what the kernels are given.
#pragma once

#include <cstddef>

#include "engine/backend/cached_rows.h"
#include "engine/backend/cuda/pass.h"
#include "engine/backend/cuda/survey.h"
#include "engine/core/kv_layout.h"
#include "kernels/cuda/row_cache.h"

namespace baton::cuda {

// `shape` came from RowShape::In, and `first` is where the rows begin in block 0 of `group`.
RowCache RowCacheOf(const RowShape& shape, const CacheGroup& group, std::byte* first);

// For every operation that reads or writes `rows`.
void SurveyRows(const CachedRows& rows, Survey& survey);
PagedRows PagedRowsOf(const CachedRows& rows, const Pass& pass);

}  // namespace baton::cuda
