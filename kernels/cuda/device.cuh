// Launching, bf16 conversion and reductions, for every kernel.
#pragma once

#include <cstdint>

#include "kernels/cuda/types.h"

namespace baton::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xffffffff;

__host__ __device__ constexpr int BlocksFor(int items, int items_per_block) {
  return (items + items_per_block - 1) / items_per_block;
}

struct LaunchShape {
  dim3 grid;
  int threads = 0;
  int shared_bytes = 0;
  int cluster_blocks = 1;  // Along y. More than one needs Hopper.
};

template <typename Params>
cudaError_t AllowSharedBytes(void (*kernel)(Params), int bytes) {
  return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
}

// `kernel` must call WaitForEarlierKernels.
template <typename Params>
cudaError_t Launch(void (*kernel)(Params), const LaunchShape& shape, const Params& params, Stream stream) {
  if (shape.grid.x == 0 || shape.grid.y == 0) return cudaSuccess;
  if (shape.shared_bytes > 0) {
    if (const cudaError_t error = AllowSharedBytes(kernel, shape.shared_bytes)) return error;
  }
  cudaLaunchAttribute attributes[2] = {{cudaLaunchAttributeProgrammaticStreamSerialization},
                                       {cudaLaunchAttributeClusterDimension}};
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  attributes[1].val.clusterDim = {1, static_cast<unsigned>(shape.cluster_blocks), 1};
  cudaLaunchConfig_t config{};
  config.gridDim = shape.grid;
  config.blockDim = dim3(shape.threads);
  config.dynamicSmemBytes = shape.shared_bytes;
  config.stream = stream.handle;
  config.attrs = attributes;
  config.numAttrs = !stream.is_hopper ? 0 : shape.cluster_blocks == 1 ? 1 : 2;
  return cudaLaunchKernelEx(&config, kernel, params);
}

__device__ inline int Lane() { return threadIdx.x % kWarpSize; }

__device__ inline void LetNextKernelStart() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Comes before a kernel's first write, and its first read of what a kernel wrote. At least one block of every
// launch calls it, so that waiting for one kernel implies that all earlier ones have finished.
__device__ inline void WaitForEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Rounds to nearest, ties to even.
__device__ inline uint32_t PackBf16(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

__device__ inline Bf16 ToBf16(float value) { return {static_cast<uint16_t>(PackBf16(value, 0))}; }
__device__ inline float ToFloat(Bf16 value) { return __uint_as_float(uint32_t{value.bits} << 16); }

// One 16-byte access, widened.
struct Chunk {
  float values[kChunkValues];

  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }
};

__device__ inline uint4 LoadPacked(const Bf16* source) { return *reinterpret_cast<const uint4*>(source); }
__device__ inline void StorePacked(Bf16* target, uint4 packed) { *reinterpret_cast<uint4*>(target) = packed; }

__device__ inline Chunk Unpack(uint4 packed) {
  const uint32_t pairs[] = {packed.x, packed.y, packed.z, packed.w};
  Chunk chunk;
#pragma unroll
  for (int i = 0; i < kChunkValues / 2; ++i) {
    chunk[2 * i] = __uint_as_float(pairs[i] << 16);
    chunk[2 * i + 1] = __uint_as_float(pairs[i] & 0xffff0000);
  }
  return chunk;
}

__device__ inline uint4 Pack(const Chunk& chunk) {
  return {PackBf16(chunk[0], chunk[1]), PackBf16(chunk[2], chunk[3]), PackBf16(chunk[4], chunk[5]),
          PackBf16(chunk[6], chunk[7])};
}

__device__ inline float SumOfSquares(const Chunk& chunk) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kChunkValues; ++i) sum = fmaf(chunk[i], chunk[i], sum);
  return sum;
}

struct Sum {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

// With Sum, has the identity T{} that ReduceBlock needs, for unsigned T.
struct Largest {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return max(a, b);
  }
};

// Combines each aligned run of `lanes` lanes, a power of two, by one fixed tree. All get the result.
template <typename T, typename Combine>
__device__ T ReduceLanes(T value, int lanes, Combine combine) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// The same over a block of whole warps. T{} must be the identity of `combine`.
template <typename T, typename Combine>
__device__ T ReduceBlock(T value, Combine combine) {
  __shared__ T of_warp[kWarpSize];
  const unsigned lane = threadIdx.x % kWarpSize;
  value = ReduceLanes(value, kWarpSize, combine);
  if (lane == 0) of_warp[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  value = lane < blockDim.x / kWarpSize ? of_warp[lane] : T{};
  __syncthreads();
  return ReduceLanes(value, kWarpSize, combine);
}

}  // namespace baton::cuda
