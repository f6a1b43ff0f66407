// Rotary embedding of a part of each head, in place.
#pragma once

#include <cstdint>

#include "kernels/cuda/types.h"

namespace baton::cuda {

struct RotateHeadsParams {
  Bf16* values = nullptr;  // [row][head][head_dim]
  int rows = 0;
  const DeviceList<int32_t>* positions = nullptr;  // Rows beyond the list are left alone.
  int heads = 0;
  int head_dim = 0;
  int first_column = 0;  // Within a head. A multiple of kChunkValues.

  const float* cos_sin = nullptr;     // [position][cosines, sines][rotary_dim / 2]
  int rotary_dim = 0;                 // A multiple of 2 * kChunkValues.
  bool pairs_are_neighbours = false;  // Rotates (2i, 2i + 1), and not (i, i + rotary_dim / 2).
  bool is_inverse = false;
  int lag = 0;  // The angles are those of so many positions before the row's, or of the first.
};

cudaError_t LaunchRotateHeads(const RotateHeadsParams& params, Stream stream);

}  // namespace baton::cuda
