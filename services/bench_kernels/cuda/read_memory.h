// A kernel that does nothing but read, to find the ceiling of those that are bound by memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/types.h"

namespace baton::cuda {

inline constexpr int64_t kReadBytesPerBlock = 64 << 10;

struct ReadMemoryParams {
  const std::byte* data = nullptr;
  int64_t bytes = 0;             // A multiple of kReadBytesPerBlock.
  uint32_t* checksum = nullptr;  // Hardly ever written, but the compiler cannot know.
};

cudaError_t LaunchReadMemory(const ReadMemoryParams& params, Stream stream);

}  // namespace baton::cuda
