// What fills a RowCache: storing a step's rows, and pooling runs of stored rows into one.
#pragma once

#include "kernels/cuda/rope_and_cache.h"
#include "kernels/cuda/row_cache.h"
#include "kernels/cuda/types.h"

namespace baton::cuda {

struct StoreRowsParams {
  const Bf16* in = nullptr;  // [row][cache.width]
  int rows = 0;
  const DeviceList<RowPlace>* places = nullptr;  // Rows beyond the list are padding.
  RowCache cache;
};

// Stores the rows whose positions end a run of the cache's ratio.
cudaError_t LaunchStoreRows(const StoreRowsParams& params, Stream stream);

// As Pooling, in sparse_ops.h.
struct PoolRowsParams {
  Bf16* out = nullptr;  // [row][width]
  int rows = 0;
  int width = 0;
  const DeviceList<RowPlace>* places = nullptr;  // Rows beyond the list are padding, and are left alone.
  PagedRows parts;                               // In bf16.
  int ratio = 0;
  bool overlaps = false;
  const float* bias = nullptr;  // [place in the run][gate]
};

cudaError_t LaunchPoolRows(const PoolRowsParams& params, Stream stream);

}  // namespace baton::cuda
