// Finds a GPU that the kernels can run on.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "kernels/cuda/types.h"

namespace baton::cuda {

struct Gpu {
  int index = 0;
  std::string name;
  int architecture = 0;  // 90 for compute capability 9.0.
  int multiprocessors = 0;

  // Newer GPUs run the sm_80 code.
  Stream Describe(cudaStream_t stream) const { return {stream, architecture == 90, multiprocessors}; }
};

// Creates no context, so it takes no GPU memory.
absl::StatusOr<Gpu> FindGpu(int index);

}  // namespace baton::cuda
