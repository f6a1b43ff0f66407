// Adds up what the ranks have sent each other, in the order of the ranks.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/types.h"

namespace baton::cuda {

// The sum is made in fp32 and rounded once.
struct SumTermsParams {
  std::byte* own = nullptr;           // This rank's term, which the sum replaces.
  const std::byte* others = nullptr;  // [the other ranks, in order][bytes]
  int64_t bytes = 0;                  // A multiple of 16.
  bool is_fp32 = false;               // Otherwise Bf16.
  int rank = 0;
  int ranks = 0;
};

cudaError_t LaunchSumTerms(const SumTermsParams& params, Stream stream);

}  // namespace baton::cuda
