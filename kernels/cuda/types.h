// What the kernels' parameter structs are made of.
//
// Every Launch function only enqueues work: it neither allocates nor synchronises, so it can be captured into
// a graph. Every one accepts zero rows. Pointers are to device memory, and arrays of Bf16 start on 16 bytes.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace baton::cuda {

struct Bf16 {
  uint16_t bits;
};

// E4M3.
struct Fp8 {
  uint8_t bits;
};

// Kernels move this many Bf16 at once, so every width is a multiple of it.
inline constexpr int kChunkValues = 8;

// An array whose place and length change from step to step. A kernel is given the device address of this
// struct, not its value, so that one captured launch serves every step. Kernels may read lists, weights and
// the KV of earlier steps before the preceding kernel has finished: a kernel that writes any ends in a fence.
template <typename T>
struct DeviceList {
  const T* data = nullptr;
  int size = 0;
};

// A stream, and what launches need to know of its GPU.
struct Stream {
  cudaStream_t handle = nullptr;
  // Whether the sm_90a code runs. Only that has Hopper's own kernels, and programmatic dependent launch: a
  // kernel starts while the one before it still runs, and waits for it just before touching its results.
  bool is_hopper = false;
  int multiprocessors = 1;
};

}  // namespace baton::cuda
