// A tile's keys or values from an NVFP4 cache, which stay packed in shared memory and are widened in
// registers. Any bytes widen to finite values, so unused tokens do no harm.
#pragma once

#include <cstdint>

#include "kernels/cuda/async_copy.cuh"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/nvfp4_cache.cuh"
#include "kernels/cuda/shared_rows.cuh"
#include "kernels/cuda/tensor_core.cuh"

namespace baton::cuda {

// Like PlainTile. It has rows of codes, and then rows of scales, for heads of exactly kWidth values. A chunk
// of codes has two scales.
template <int kWidth>
class Nvfp4Tile {
  using Rows = SharedRows<kWidth / 4>;
  static constexpr int kScaleRowBytes = 2 * Rows::kChunks;
  static constexpr int kScalesOffset = kTileTokens * Rows::kRowBytes;
  // Four lanes share a key, and four warps a value.
  static constexpr int kOwnChunks = Rows::kChunks / 4;

 public:
  static constexpr int kBytes = kScalesOffset + kTileTokens * kScaleRowBytes;
  static constexpr float kUnit = kNvfp4Shrinkage;

  // A warp fetches kBlockTokenMultiple tokens, or zeros in their place.
  static __device__ void Fetch(uint32_t tile, int first_token, const uint8_t* source, bool wanted,
                               CachePolicy policy) {
    const unsigned lane = Lane();
    source += lane * sizeof(uint4);
#pragma unroll
    for (int i = 0; i < kBlockTokenMultiple * Rows::kChunks; i += kWarpSize) {
      const uint32_t offset = Rows::Offset((i + lane) / Rows::kChunks, (i + lane) % Rows::kChunks);
      CopyOrZero(tile + first_token * Rows::kRowBytes + offset, source + i * sizeof(uint4), wanted, policy);
    }
    if (lane < kBlockTokenMultiple * kScaleRowBytes / sizeof(uint4)) {
      CopyOrZero(ScaleAt(tile, first_token, lane * sizeof(uint4)),
                 source + kBlockTokenMultiple * Rows::kRowBytes, wanted, policy);
    }
  }

  // A lane has a quarter of a key, and a tensor core takes a pair from each lane. So this is where a query's
  // pair number `pair` must lie, in pairs.
  static __device__ int PlaceOfQueryPair(int pair) { return pair % (kWidth / 8) * 4 + pair / (kWidth / 8); }

  template <typename Use>
  static __device__ void ForKeys(uint32_t tile, int first_token, Use use) {
#pragma unroll
    for (int own = 0; own < kOwnChunks; ++own) {
      const int chunk = Lane() % 4 * kOwnChunks + own;
      uint4 codes[2];
      uint32_t scales[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int token = first_token + half * 8 + Lane() / 4;
        codes[half] = LoadSharedChunk(tile + Rows::Offset(token, chunk));
        scales[half] = Nvfp4Factors(SharedAt<uint16_t>(ScaleAt(tile, token, 2 * chunk)));
      }
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        const auto widen = [&](int half) {
          const uint32_t words[] = {codes[half].x, codes[half].y, codes[half].z, codes[half].w};
          return ShrunkNvfp4(words[word], __byte_perm(scales[half], 0, word < 2 ? 0x1010 : 0x3232));
        };
        const uint4 first = widen(0);
        const uint4 second = widen(1);
        use(own * 16 + word * 4, uint4{first.x, first.y, second.x, second.y});
        use(own * 16 + word * 4 + 2, uint4{first.z, first.w, second.z, second.w});
      }
    }
  }

  // Four products in a row leave a lane with eight neighbouring columns.
  template <typename Use>
  static __device__ void ForValues(uint32_t tile, int first_token, int quarter, Use use) {
#pragma unroll
    for (int own = 0; own < kOwnChunks; ++own) {
      const int chunk = quarter * kOwnChunks + own;
      // Each word has four codes of one token and then of the next.
      uint32_t codes[4];
      LoadMatricesTransposed(codes, tile + Rows::Offset(first_token + Lane(), chunk));
      const auto widen = [&](int eight) {
        const uint32_t at = ScaleAt(tile, first_token + eight * 8 + Lane() % 4 * 2, 2 * chunk + Lane() / 16);
        const uint32_t scales =
            __byte_perm(SharedAt<uint8_t>(at), SharedAt<uint8_t>(at + kScaleRowBytes), 0x40);
        return ShrunkNvfp4(codes[eight], Nvfp4Factors(scales));
      };
#pragma unroll
      for (int step = 0; step < 2; ++step) {
        const uint4 low = widen(2 * step);
        const uint4 high = widen(2 * step + 1);
        use(step, 4 * own, low.x, high.x);
        use(step, 4 * own + 1, low.y, high.y);
        use(step, 4 * own + 2, low.z, high.z);
        use(step, 4 * own + 3, low.w, high.w);
      }
    }
  }

 private:
  static __device__ uint32_t ScaleAt(uint32_t tile, int token, int run) {
    return tile + kScalesOffset + token * kScaleRowBytes + run;
  }
};

}  // namespace baton::cuda
