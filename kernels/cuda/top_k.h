// The places of each row's highest scores, exactly as a full sort gives them: ties go to the lower place, NaN
// is the lowest score, and -0 equals +0.
#pragma once

#include <cstdint>

#include "kernels/cuda/types.h"

namespace baton::cuda {

inline constexpr int kMaxTopKScores = 1 << 18;

// A row's scores are those of the places from `first` on.
struct ScoredPlaces {
  int32_t first = 0;
  int32_t count = 0;  // The scores are not read if this is at most k. If negative, the row is skipped.
};

struct TopKParams {
  const float* scores = nullptr;  // [rows][stride], from 16 bytes.
  int stride = 0;                 // A multiple of 4, no less than any count and at most kMaxTopKScores.
  const ScoredPlaces* places = nullptr;  // [rows]
  int rows = 0;
  int k = 0;
  int32_t* chosen = nullptr;  // [rows][k]: ascending, and then -1.
};

cudaError_t LaunchTopK(const TopKParams& params, Stream stream);

}  // namespace baton::cuda
