// Benchmarks at the shape of Llama-3.1-8B, on GPU 0. Each returns a JSON object.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace baton::cuda {

// The memory-read ceiling, both attention kernels over a pool of shuffled blocks, and sampling.
absl::StatusOr<std::string> BenchmarkKernels();

// Whole steps through the Backend, with random weights.
absl::StatusOr<std::string> BenchmarkSteps();

inline double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace baton::cuda
