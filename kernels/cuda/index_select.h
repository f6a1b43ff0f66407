// The indexer's choice of cached rows, as Index in sparse_ops.h defines it, on Hopper. A score is one chain
// of tensor-core steps for each head and one fixed sum over the heads, whatever other rows and keys there
// are.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/rope_and_cache.h"
#include "kernels/cuda/row_cache.h"
#include "kernels/cuda/types.h"

namespace baton::cuda {

// Smaller indexes are padded to these with zeros.
inline constexpr int kMaxIndexHeads = 64;
inline constexpr int kMaxIndexWidth = 128;
inline constexpr int kIndexWidthMultiple = 16;
// A workspace for the scores of some 250 rows at the longest, which keep the GPU busy.
inline constexpr int64_t kMaxSelectionBytes = 256 << 20;

struct SelectRowsParams {
  const Bf16* queries = nullptr;       // [row][head][keys.cache.width]
  const Bf16* head_weights = nullptr;  // [row][weight_stride]
  int weight_stride = 0;
  int heads = 0;
  int rows = 0;
  const DeviceList<RowPlace>* places = nullptr;  // Rows beyond the list are padding, and are left alone.
  PagedRows keys;                                // In bf16, or all in FP8 with a float scale.
  int max_keys = 0;                              // That any row sees. At most kMaxTopKScores.
  bool hides_first_position = false;
  int top_k = 0;
  int32_t* selection = nullptr;  // [row][top_k]

  // As many rows are scored at a time as this has room for. It starts on 16 bytes.
  std::byte* workspace = nullptr;
  int64_t workspace_bytes = 0;
};

// To score `rows` at a time, or as many as is of any use.
int64_t SelectionWorkspaceBytes(int rows, int max_keys);

cudaError_t LaunchSelectRows(const SelectRowsParams& params, Stream stream);

}  // namespace baton::cuda
