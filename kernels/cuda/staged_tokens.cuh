// How a warp brings quantised keys or values to the tensor cores: as they are into a staging area of its own,
// and from there, as bf16, to where a bf16 cache's would lie.
#pragma once

#include <cstdint>

#include "kernels/cuda/async_copy.cuh"
#include "kernels/cuda/fp8.cuh"
#include "kernels/cuda/layer_cache.h"
#include "kernels/cuda/nvfp4_cache.cuh"
#include "kernels/cuda/tensor_core.cuh"

namespace baton::cuda {

// kBlockTokenMultiple tokens of one head, of at most kWidth values. Any bytes widen to finite values, so
// unused tokens do no harm, nor do the columns past a narrower head.
template <int kWidth>
struct StagedTokens {
  static constexpr int kBytes = kBlockTokenMultiple * kWidth;
  static constexpr int kEach = kBytes / kChunkValues / kWarpSize;  // A lane's chunks.

  // Reads `bytes`, which may be none, and fills the rest with zeros.
  static __device__ void Fetch(uint32_t staging, const uint8_t* source, int bytes, CachePolicy policy) {
#pragma unroll
    for (int i = 0; i < kBytes; i += kWarpSize * 16) {
      CopyOrZero(staging + i + Lane() * 16, source + i + Lane() * 16, i < bytes - Lane() * 16, policy);
    }
  }

  // Comes after the warp has waited for its copies. address_of(token, chunk) gives the target. A lane loads
  // kBatch chunks before it stores any. More hide more latency, and take more registers for their addresses.
  template <KvFormat kFormat, int kBatch, typename AddressOf>
  static __device__ void Widen(uint32_t staging, unsigned head_dim, AddressOf address_of) {
    constexpr unsigned kChunks = kWidth / kChunkValues;
    static_assert(kEach % kBatch == 0);
    __syncwarp();
#pragma unroll 1
    for (int first = 0; first < kEach; first += kBatch) {
      uint2 loaded[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const unsigned index = (first + i) * kWarpSize + Lane();
        const unsigned value = index * kChunkValues - index / kChunks * (kWidth - head_dim);
        loaded[i] = kFormat == KvFormat::kFp8
                        ? LoadSharedPair(staging + value)
                        : uint2{SharedAt<uint32_t>(staging + Nvfp4CodesAt(value)),
                                SharedAt<uint8_t>(staging + Nvfp4ScaleAt(value, head_dim))};
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const unsigned index = (first + i) * kWarpSize + Lane();
        StoreSharedChunk(address_of(index / kChunks, index % kChunks),
                         kFormat == KvFormat::kFp8
                             ? WidenFp8(loaded[i])
                             : WidenNvfp4(loaded[i].x, {static_cast<uint8_t>(loaded[i].y)}));
      }
    }
    __syncwarp();
  }
};

}  // namespace baton::cuda
