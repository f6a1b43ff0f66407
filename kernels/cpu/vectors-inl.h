// What the vector kernels share: the vector type, exp, and the one loop behind every matrix product.
// kernels.cc includes each -inl.h file once for each target, which is what their guards allow.
#if defined(BATON_KERNELS_CPU_VECTORS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_KERNELS_CPU_VECTORS_INL_H_
#undef BATON_KERNELS_CPU_VECTORS_INL_H_
#else
#define BATON_KERNELS_CPU_VECTORS_INL_H_
#endif

#include <hwy/highway.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/cpu/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> kFloats;
inline constexpr hn::ScalableTag<uint32_t> kWords;
inline constexpr int kLanes = hn::MaxLanes(kFloats);
using Vec = hn::Vec<hn::ScalableTag<float>>;

HWY_INLINE Vec Splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Vec Load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void Store(Vec values, float* to) { hn::StoreU(values, kFloats, to); }

// For loops over any size, where `left` values remain. Lanes beyond them read as zero and are not written.
HWY_INLINE Vec LoadUpTo(const float* from, int left) {
  return HWY_LIKELY(left >= kLanes) ? Load(from) : hn::LoadN(kFloats, from, left);
}
HWY_INLINE void StoreUpTo(Vec values, float* to, int left) {
  HWY_LIKELY(left >= kLanes) ? Store(values, to) : hn::StoreN(values, kFloats, to, left);
}

// e^x for x <= 0, to a few units in the last place, and 0 where the result would be subnormal.
HWY_INLINE Vec ExpOfNonPositive(Vec x) {
  // x = n ln 2 + r. Adding 1.5 * 2^23 rounds to an integer, and leaves n's biased exponent in the low bits.
  const Vec rounder = Splat(0x1.8p23F + 127);
  const Vec biased_n = hn::MulAdd(x, Splat(1.44269504F), rounder);
  const Vec n = hn::Sub(biased_n, rounder);
  // ln 2 in two parts, the first so short that its product with n is exact.
  const Vec r = hn::NegMulAdd(n, Splat(1.42860682e-6F), hn::NegMulAdd(n, Splat(0x1.62e4p-1F), x));

  Vec series = hn::MulAdd(Splat(1.0F / 720), r, Splat(1.0F / 120));
  series = hn::MulAdd(series, r, Splat(1.0F / 24));
  series = hn::MulAdd(series, r, Splat(1.0F / 6));
  series = hn::MulAdd(series, r, Splat(0.5F));
  series = hn::MulAdd(series, r, Splat(1));
  series = hn::MulAdd(series, r, Splat(1));

  const Vec two_to_n = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kWords, biased_n)));
  return hn::IfThenZeroElse(hn::Lt(x, Splat(-87)), hn::Mul(series, two_to_n));
}

inline constexpr std::array<float, kOutputPadding> kZeros{};

// out = start + left x right, for one tile. The right operand is bf16 or FP8, and is given apart.
struct TileProduct {
  Rows left;
  int depth = 0;
  const float* start = kZeros.data();
  ptrdiff_t start_stride = 0;
  Rows out;

  // Makes the product add to what `out` holds.
  void StartFromOut() {
    start = out.data;
    start_stride = out.stride;
  }
};

// Each output is one chain of multiply-adds along the depth, in order. So its bits depend neither on the
// tile's shape, nor on where the depth is cut. `right.Load(k, vectors)` widens row k of the right operand.
template <int kRows, int kVectors, typename Right>
HWY_INLINE void MultiplyTile(const TileProduct& product, const Right right) {
  const Rows left = product.left;
  const Rows out = product.out;
  // Every loop over these is unrolled, so that they live in registers.
  Vec sums[kRows][kVectors];
  HWY_UNROLL(kTileRows)
  for (int row = 0; row < kRows; ++row) {
    HWY_UNROLL(4)
    for (ptrdiff_t v = 0; v < kVectors; ++v) {
      sums[row][v] = Load(product.start + row * product.start_stride + v * kLanes);
    }
  }
  for (ptrdiff_t k = 0; k < product.depth; ++k) {
    Vec columns[kVectors];
    right.Load(k, columns);
    HWY_UNROLL(kTileRows)
    for (int row = 0; row < kRows; ++row) {
      const Vec factor = Splat(left[row][k]);
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) sums[row][v] = hn::MulAdd(factor, columns[v], sums[row][v]);
    }
  }
  HWY_UNROLL(kTileRows)
  for (int row = 0; row < kRows; ++row) {
    HWY_UNROLL(4)
    for (ptrdiff_t v = 0; v < kVectors; ++v) Store(sums[row][v], out[row] + v * kLanes);
  }
}

// MultiplyTile for a number of rows, from 1 to kMaxRows, that is known only at run time.
template <int kMaxRows, typename Right>
HWY_INLINE void MultiplyRows(int rows, const TileProduct& product, const Right& right) {
  if constexpr (kMaxRows > 1) {
    if (rows < kMaxRows) return MultiplyRows<kMaxRows - 1>(rows, product, right);
  }
  MultiplyTile<kMaxRows, Right::kVectors>(product, right);
}

// Where piece number `piece` starts when `size` is cut into `pieces` nearly equal ones.
constexpr int PieceStart(int size, int pieces, int piece) { return size * piece / pieces; }

// The fewest pieces of at most `limit` that make up `size`.
constexpr int CountPieces(int size, int limit) { return (size + limit - 1) / limit; }

}  // namespace baton::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
