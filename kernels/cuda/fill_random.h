// Fills a matrix with values that depend on the seed and their place alone. Independent ones are the CPU's.
#pragma once

#include <cstdint>

#include "kernels/cuda/types.h"

namespace baton::cuda {

// The rows of a kProbeInput repeat with this period.
inline constexpr int kProbeRows = 64;

// The two probes expose the order of a product's additions, which rounding to bf16 would nearly always hide.
// The terms of an odd input row times a weight row cancel in pairs, so the result is pure rounding error.
enum class RandomPattern : uint8_t {
  kIndependent,
  kProbeWeight,  // Each row reads the same backwards.
  kProbeInput,   // Each odd row, read backwards, is its own negative.
};

struct FillRandomParams {
  Bf16* out = nullptr;
  int rows = 0;
  int columns = 0;
  float amplitude = 0;  // Values are uniform in +-amplitude.
  uint64_t seed = 0;
  RandomPattern pattern = RandomPattern::kIndependent;
};

cudaError_t LaunchFillRandom(const FillRandomParams& params, Stream stream);

}  // namespace baton::cuda
