// A bf16 product for each head or group of a row. Tensor-core steps of 16 inputs are added first to last, so
// a row's bits do not depend on the number of rows.
#pragma once

#include "kernels/cuda/types.h"

namespace baton::cuda {

// Of a group's inputs, and of its outputs. Multiples of 64 are fast on Hopper.
inline constexpr int kGroupedLinearMultiple = 16;

// Group g of row r starts at r * row + g * group. In values, and multiples of kChunkValues.
struct GroupStrides {
  int row = 0;
  int group = 0;
};

// `in` and `out` do not overlap.
struct GroupedLinearParams {
  const Bf16* in = nullptr;
  GroupStrides in_strides;
  const Bf16* weight = nullptr;  // [groups][outputs][inputs]
  Bf16* out = nullptr;
  GroupStrides out_strides;
  int rows = 0;
  int groups = 0;
  int inputs = 0;
  int outputs = 0;
  // So many values, a multiple of kChunkValues, are copied from the end of each group's stride in `in` to the
  // place after its outputs.
  int copied = 0;
};

cudaError_t LaunchGroupedLinear(const GroupedLinearParams& params, Stream stream);

}  // namespace baton::cuda
