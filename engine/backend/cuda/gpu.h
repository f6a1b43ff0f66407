// Finds a GPU that the kernels can run on.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace baton::cuda {

struct Gpu {
  int index = 0;
  std::string name;
  int architecture = 0;  // 90 for compute capability 9.0.

  // Newer GPUs run the sm_80 code, which lacks the wait that Stream::overlap_launches needs.
  bool can_overlap_launches() const { return architecture == 90; }
};

// Creates no context, so it takes no GPU memory.
absl::StatusOr<Gpu> FindGpu(int index);

}  // namespace baton::cuda
