// Attention of all heads to a list of cached rows, as RowAttention in sparse_ops.h defines it. A query's list
// is its far rows and then its near ones, and its bits depend on that list alone.
#pragma once

#include <cstdint>

#include "kernels/cuda/rope_and_cache.h"
#include "kernels/cuda/row_cache.h"
#include "kernels/cuda/types.h"

namespace baton::cuda {

inline constexpr int kMaxSparseWidth = 576;
inline constexpr int kMaxSparseValueWidth = 512;

struct SparseAttentionParams {
  const Bf16* queries = nullptr;  // [row][head][width]
  Bf16* out = nullptr;  // Likewise, of which the first `value_width` are written. It may be `queries`.
  int rows = 0;
  int generated_rows = 0;  // They come first, and their last bits may differ from a prompt row's.
  const DeviceList<RowPlace>* places = nullptr;  // Rows beyond the list are padding, and are left alone.
  int heads = 0;
  int value_width = 0;
  float scale = 0;               // Positive.
  const float* sinks = nullptr;  // For each head, if there are any.

  // One of the two may have no tables. Otherwise their rows have the same width and coding.
  PagedRows far;
  PagedRows near;

  // [row][selection_width] numbers of far rows, and then -1. Null for all up to the position.
  const int32_t* selection = nullptr;
  int selection_width = 0;

  int window = 0;  // Of the near rows.
  bool hides_first_position = false;

  float* workspace = nullptr;  // Of SparseWorkspaceFloats.

  // For what the far and the near rows have in common.
  BATON_HOST_DEVICE const RowCache& format() const {
    return far.block_tables != nullptr ? far.cache : near.cache;
  }
};

int64_t SparseWorkspaceFloats(Stream stream);

// Takes Hopper's own kernel where there is one for the shape, and otherwise the portable one. Their last bits
// differ.
cudaError_t LaunchSparseAttention(const SparseAttentionParams& params, Stream stream);
cudaError_t LaunchPortableSparseAttention(const SparseAttentionParams& params, Stream stream);

}  // namespace baton::cuda
