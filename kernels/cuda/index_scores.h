// The scoring of an index's keys for a batch of rows, and the plan that index_select.cu makes for it.
#pragma once

#include <cstdint>

#include "kernels/cuda/index_select.h"
#include "kernels/cuda/top_k.h"

namespace baton::cuda {

inline constexpr int kIndexTileKeys = 384;

// All that the scoring needs of one row, in the form that it has in shared memory.
struct alignas(16) IndexQuery {
  // Panels, as in hopper.cuh, with a head in each row. For FP8 keys, each 16 values are in the order in which
  // lanes get codes: the pairs 0, 2, 4, 6, 1, 3, 5, 7.
  Bf16 panels[kMaxIndexWidth * kMaxIndexHeads];
  // [lane % 4][i][j] is that of head 8 * i + 2 * (lane % 4) + j, whose sums that lane has.
  float weights[kMaxIndexHeads];
  ScoredPlaces places;
  float* scores;
};

// Neighbouring rows of one sequence. An item of work is a run with one tile of its keys.
struct IndexRun {
  const int32_t* table;
  int32_t first_row;
  int32_t rows;
  int32_t keys;      // That its last row sees.
  int32_t end_item;  // Items are numbered through all runs.
};

inline constexpr int kMaxIndexBatchRows = 1024;

struct alignas(16) IndexPlan {
  int32_t items;
  int32_t num_runs;
  IndexRun runs[kMaxIndexBatchRows];
};

struct IndexScoresParams {
  const IndexQuery* queries = nullptr;
  const IndexPlan* plan = nullptr;
  int max_items = 0;
  RowCache keys;
};

cudaError_t LaunchIndexScores(const IndexScoresParams& params, Stream stream);

}  // namespace baton::cuda
