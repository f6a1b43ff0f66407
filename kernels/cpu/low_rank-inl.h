// A LoRA adapter's share of a product.
#if defined(BATON_KERNELS_CPU_LOW_RANK_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_KERNELS_CPU_LOW_RANK_INL_H_
#undef BATON_KERNELS_CPU_LOW_RANK_INL_H_
#else
#define BATON_KERNELS_CPU_LOW_RANK_INL_H_
#endif

#include <hwy/highway.h>

#include <cstddef>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::HWY_NAMESPACE {

HWY_INLINE Vec WidenUpTo(const Bf16* from, int left) {
  const hn::Rebind<Bf16, hn::ScalableTag<float>> halves;
  const auto bits = HWY_LIKELY(left >= kLanes) ? hn::LoadU(halves, from) : hn::LoadN(halves, from, left);
  return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::PromoteTo(kWords, bits)));
}

inline void AddLowRank(const LowRankParams& params) {
  const auto [in, inputs, down, up, up_stride, rank, outputs, out] = params;
  for (ptrdiff_t first = 0; first < rank; first += kRankStep) {
    Vec sums[kRankStep];
    for (Vec& sum : sums) sum = Splat(0);
    for (int i = 0; i < inputs; i += kLanes) {
      const Vec values = LoadUpTo(in + i, inputs - i);
      HWY_UNROLL(kRankStep)
      for (int r = 0; r < kRankStep; ++r) {
        sums[r] = hn::MulAdd(values, WidenUpTo(down + (first + r) * inputs + i, inputs - i), sums[r]);
      }
    }
    for (Vec& sum : sums) sum = hn::SumOfLanes(kFloats, sum);
    for (int i = 0; i < outputs; i += kLanes) {
      Vec values = LoadUpTo(out + i, outputs - i);
      HWY_UNROLL(kRankStep)
      for (int r = 0; r < kRankStep; ++r) {
        values = hn::MulAdd(sums[r], WidenUpTo(up + (first + r) * up_stride + i, outputs - i), values);
      }
      StoreUpTo(values, out + i, outputs - i);
    }
  }
}

}  // namespace baton::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
