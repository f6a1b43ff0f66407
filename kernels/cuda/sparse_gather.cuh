// How one of four warps brings its 16 of a tile's scattered rows to shared memory, on sm_90a.
#pragma once

#include <cuda_bf16.h>

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/async_copy.cuh"
#include "kernels/cuda/latent_tile.cuh"
#include "kernels/cuda/row_cache.cuh"

namespace baton::cuda::sparse {

inline constexpr int kFetchingWarps = 4;
inline constexpr int kWarpRows = latent::kRows / kFetchingWarps;

// A published row: DeepSeek-V3.2's of 576 values, or V4's of 512. In FP8 its last panel stays in bf16.
template <int kWidth, bool kIsFp8>
struct RowFormat {
  static constexpr int kPanels = kWidth / kPanelColumns;
  static constexpr int kCodes = kIsFp8 ? kWidth - kPanelColumns : 0;
  static constexpr RowCoding kCoding = !kIsFp8         ? RowCoding::kBf16
                                       : kWidth == 576 ? RowCoding::kFloatScales
                                                       : RowCoding::kExponentScales;

  static bool Describes(const RowCache& cache) {
    return cache.coding == kCoding && cache.width == kWidth && cache.codes == kCodes;
  }

  // A cache that it describes, in a form whose offsets the compiler can work out.
  static __device__ RowCache Known(RowCache cache = {}) {
    cache.coding = kCoding;
    cache.width = kWidth;
    cache.codes = kCodes;
    return cache;
  }
};

// Of the fetching warp, in a tile.
__device__ inline int FirstWarpRow() { return threadIdx.x / kWarpSize * kWarpRows; }

// The address that `lane` holds. A warp's rows are those of kWarpRows neighbouring lanes.
__device__ inline const std::byte* AddressIn(int lane, const void* addresses) {
  return reinterpret_cast<const std::byte*>(
      __shfl_sync(kAllLanes, reinterpret_cast<uintptr_t>(addresses), lane));
}

// Starts copying the warp's rows of bf16.
template <int kPanels>
__device__ void CopyRows(uint32_t tile, const void* addresses, int first_lane, CachePolicy policy) {
  constexpr int kChunks = kPanelColumns / kChunkValues;
#pragma unroll
  for (int first = 0; first < kWarpRows; first += kWarpSize / kChunks) {
    const int row = first + Lane() / kChunks;
    const std::byte* source = AddressIn(first_lane + row, addresses) + Lane() % kChunks * sizeof(uint4);
    const uint32_t target = tile + latent::TileOffset(FirstWarpRow() + row, Lane() % kChunks);
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      CopyOrZero(target + panel * latent::kPanelBytes, source + panel * kPanelRowBytes, true, policy);
    }
  }
}

// Multiplies FP8 codes by their scale without leaving bf16 arithmetic. An fp32 scale is the sum of two bf16,
// so a product is still rounded once.
//
// A code's bits, moved into a bf16, stand for 2^-120 of its value, which the scale makes up for. That holds
// for scales below 256, so for values up to 57,344: far more than a norm leaves in a row.
template <RowCoding kCoding>
class Widener {
 public:
  __device__ explicit Widener(float scale)
      : high_(__float2bfloat162_rn(scale * 0x1p120F)),
        low_(__float2bfloat162_rn(scale * 0x1p120F - __low2float(high_))) {}

  __device__ uint4 operator()(uint32_t first, uint32_t second) const {
    return {Pair<0x9180>(first), Pair<0xb3a2>(first), Pair<0x9180>(second), Pair<0xb3a2>(second)};
  }

 private:
  // The selector puts a code and its sign in each half.
  template <int kSelector>
  __device__ uint32_t Pair(uint32_t codes) const {
    uint32_t bits;
    asm("prmt.b32 %0, %1, 0, %2;" : "=r"(bits) : "r"(codes), "n"(kSelector));
    bits = bits << 4 & 0x87f087f0;
    const auto pair = reinterpret_cast<const __nv_bfloat162&>(bits);
    const __nv_bfloat162 product = kCoding == RowCoding::kExponentScales
                                       ? __hmul2(pair, high_)
                                       : __hfma2(pair, high_, __hmul2(pair, low_));
    return reinterpret_cast<const uint32_t&>(product);
  }

  __nv_bfloat162 high_;
  __nv_bfloat162 low_;
};

// The codes of eight of a warp's rows, from kFirstRow on, in its registers. A lane has 16 from each panel of
// one, so that its stores and its neighbours' cover every bank.
template <typename Format, int kFirstRow>
class HeldRows {
  static constexpr int kCodedPanels = Format::kPanels - 1;
  static constexpr bool kHasFloatScales = Format::kCoding == RowCoding::kFloatScales;
  static constexpr int kPanelsPerWord = kHasFloatScales ? 2 : 4;

 public:
  struct Scales {
    uint32_t words[BlocksFor(kCodedPanels, kPanelsPerWord)];
  };

  __device__ void Load(const CachedRow& found, int first_lane, CachePolicy policy) {
    const int lane = first_lane + kFirstRow + Lane() / 4;
    const std::byte* start = AddressIn(lane, found.start);
    const std::byte* scales = kHasFloatScales ? start + Format::kCodes + Part() * 4
                                              : AddressIn(lane, found.scales) + Part() % 2 * 4;
    source_ = start + Part() * sizeof(uint4);
#pragma unroll
    for (int panel = 0; panel < kCodedPanels; ++panel)
      codes_[panel] = LoadChunk(source_ + panel * kPanelColumns, policy);
    asm volatile("ld.global.L2::cache_hint.b32 %0, [%1], %2;"
                 : "=r"(scales_)
                 : "l"(scales), "l"(policy.bits));
  }

  // Waits for the loads. A warp cannot wait for some loads without the later ones, so this comes before
  // those.
  __device__ Scales Arrive() const {
    Scales scales;
#pragma unroll
    for (int i = 0; i * kPanelsPerWord < kCodedPanels; ++i)
      scales.words[i] = __shfl_sync(kAllLanes, scales_, i, 4);
    return scales;
  }

  // Starts copying the last panel.
  __device__ void CopyTail(uint32_t tile, CachePolicy policy) const {
#pragma unroll
    for (int chunk = 0; chunk < 8; chunk += 4) {
      CopyOrZero((Target(tile, Part()) ^ chunk * sizeof(uint4)) + kCodedPanels * latent::kPanelBytes,
                 source_ + Format::Known().tail_offset() + chunk * sizeof(uint4), true, policy);
    }
  }

  __device__ void Widen(uint32_t tile, const Scales& scales) const {
    const uint32_t first = Target(tile, 2 * Part());
    const uint32_t second = first ^ sizeof(uint4);
#pragma unroll
    for (int panel = 0; panel < kCodedPanels; ++panel) {
      const uint32_t word = scales.words[panel / kPanelsPerWord];
      const Widener<Format::kCoding> widen(kHasFloatScales ? __uint_as_float(word)
                                                           : ScaleOfExponent(word >> panel % 4 * 8 & 0xff));
      StoreSharedChunk(first + panel * latent::kPanelBytes, widen(codes_[panel].x, codes_[panel].y));
      StoreSharedChunk(second + panel * latent::kPanelBytes, widen(codes_[panel].z, codes_[panel].w));
    }
  }

 private:
  static __device__ int Part() { return Lane() % 4; }
  static __device__ uint32_t Target(uint32_t tile, int chunk) {
    return tile + latent::TileOffset(FirstWarpRow() + kFirstRow + Lane() / 4, chunk);
  }

  static __device__ uint4 LoadChunk(const std::byte* source, CachePolicy policy) {
    uint4 bytes;
    asm volatile("ld.global.L2::cache_hint.v4.b32 {%0,%1,%2,%3}, [%4], %5;"
                 : "=r"(bytes.x), "=r"(bytes.y), "=r"(bytes.z), "=r"(bytes.w)
                 : "l"(source), "l"(policy.bits));
    return bytes;
  }

  const std::byte* source_;
  uint32_t scales_;  // The row's four lanes share out the words of its scales.
  uint4 codes_[kCodedPanels];
};

}  // namespace baton::cuda::sparse
