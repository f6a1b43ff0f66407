// Copies, scales or adds a run of each row's columns.
#pragma once

#include "kernels/cuda/types.h"

namespace baton::cuda {

// out = in * factor, plus what `out` held if `adds`. The two may be the same.
struct ColumnsParams {
  const Bf16* in = nullptr;
  int in_stride = 0;
  Bf16* out = nullptr;
  int out_stride = 0;
  int rows = 0;
  int width = 0;
  float factor = 1;
  bool adds = false;
};

cudaError_t LaunchColumns(const ColumnsParams& params, Stream stream);

}  // namespace baton::cuda
