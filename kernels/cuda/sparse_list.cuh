// The list of cached rows that one query attends to.
#pragma once

#include <cstdint>

#include "kernels/cuda/row_cache.cuh"
#include "kernels/cuda/sparse_attention.h"

namespace baton::cuda {

class SparseList {
 public:
  // Of a row that is not padding. It reads only the step's lists, so it may precede WaitForEarlierKernels.
  __device__ SparseList(const SparseAttentionParams& params, int row) : params_(params) {
    const int end = params.places->data[row].position + 1;
    if (params.far.block_tables != nullptr) {
      far_table_ = params.far.TableOf(row);
      far_rows_ = end / params.far.cache.ratio;
    }
    if (params.selection != nullptr) {
      chosen_ = params.selection + int64_t{row} * params.selection_width;
      far_rows_ = min(far_rows_, params.selection_width);
    }
    if (params.near.block_tables != nullptr) {
      near_table_ = params.near.TableOf(row);
      near_rows_ = min(params.hides_first_position && end > 1 ? end - 1 : end, params.window);
      first_near_ = end - near_rows_;
    }
  }

  // Comes after WaitForEarlierKernels, and before the rest. An index may have chosen fewer rows than it
  // could.
  __device__ void ReadSelection() {
    while (chosen_ != nullptr && far_rows_ > 0 && chosen_[far_rows_ - 1] < 0) --far_rows_;
  }

  __device__ int size() const { return far_rows_ + near_rows_; }

  // Where row i comes from.
  __device__ const RowCache& CacheOf(int i) const {
    return i < far_rows_ ? params_.far.cache : params_.near.cache;
  }
  __device__ const int32_t* TableOf(int i) const { return i < far_rows_ ? far_table_ : near_table_; }
  __device__ int NumberOf(int i) const {
    int number = i < far_rows_ ? i : first_near_ + i - far_rows_;
    if (i < far_rows_ && chosen_ != nullptr) number = chosen_[i];
    return number;
  }

 private:
  const SparseAttentionParams& params_;
  const int32_t* far_table_ = nullptr;
  const int32_t* near_table_ = nullptr;
  const int32_t* chosen_ = nullptr;
  int far_rows_ = 0;
  int near_rows_ = 0;
  int first_near_ = 0;
};

}  // namespace baton::cuda
