// How a warp brings FP8 keys or values to the tensor cores: as they are into a staging area of its own, and
// from there, as bf16, to where a bf16 cache's would lie.
#pragma once

#include <cstdint>

#include "kernels/cuda/async_copy.cuh"
#include "kernels/cuda/fp8.cuh"
#include "kernels/cuda/layer_cache.h"
#include "kernels/cuda/tensor_core.cuh"

namespace baton::cuda {

// kBlockTokenMultiple tokens of one head.
template <int kHeadDim>
struct Fp8Tokens {
  static constexpr int kBytes = kBlockTokenMultiple * kHeadDim;

  // Unless `wanted`, reads nothing. Any bytes widen to finite values, so unused tokens among them do no harm.
  static __device__ void Fetch(uint32_t staging, const Fp8* source, bool wanted, CachePolicy policy) {
#pragma unroll
    for (int i = 0; i < kBytes; i += kWarpSize * 16) {
      CopyOrZero(staging + i + Lane() * 16, source + i + Lane() * 16, wanted, policy);
    }
  }

  // Comes after the warp has waited for its copies. address_of(token, chunk) gives the target.
  template <typename AddressOf>
  static __device__ void Widen(uint32_t staging, AddressOf address_of) {
    constexpr unsigned kChunks = kHeadDim / kChunkValues;
    constexpr int kEach = kBlockTokenMultiple * kChunks / kWarpSize;
    uint2 bytes[kEach];
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kEach; ++i)
      bytes[i] = LoadSharedPair(staging + (i * kWarpSize + Lane()) * kChunkValues);
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const unsigned index = i * kWarpSize + Lane();
      StoreSharedChunk(address_of(index / kChunks, index % kChunks), WidenFp8(bytes[i]));
    }
    __syncwarp();
  }
};

}  // namespace baton::cuda
