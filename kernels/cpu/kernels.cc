// Compiles the kernels once for each instruction set: foreach_target.h includes this file again for each.
#include "kernels/cpu/kernels.h"

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

// Every further target lengthens the build, and these kernels use nothing that the later ones add.
#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS \
  ~(HWY_AVX3 | HWY_AVX2 | HWY_SSE2 | HWY_NEON_WITHOUT_AES | HWY_EMU128 | HWY_SCALAR)
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/attention-inl.h"
#include "kernels/cpu/fp8-inl.h"
#include "kernels/cpu/fp8_linear-inl.h"
#include "kernels/cpu/linear-inl.h"
#include "kernels/cpu/low_rank-inl.h"
#include "kernels/cpu/rowwise-inl.h"

namespace baton::cpu::HWY_NAMESPACE {

static Kernels TargetKernels() {
  return {.target = hwy::TargetName(HWY_TARGET),
          .panel_outputs = kPanelOutputs,
          .strip_outputs = kStripOutputs,
          .linear = Linear,
          .fp8_linear = Fp8Linear,
          .add_low_rank = AddLowRank,
          .round_to_scaled_fp8 = RoundToScaledFp8,
          .rms_norm = RmsNorm,
          .add = AddTo,
          .silu_multiply = SiluMultiply,
          .rotate_and_store = RotateAndStore,
          .attend = Attend};
}

}  // namespace baton::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace baton::cpu {

std::span<const Kernels> SupportedKernels() {
  static const auto* const kSupported = [] {
    auto* supported = new std::vector<Kernels>;
    // The baseline target is visited twice.
    int64_t missing = hwy::SupportedTargets();
#define BATON_ADD_IF_MISSING(target, space)                                    \
  if ((missing & (target)) != 0) supported->push_back(space::TargetKernels()); \
  missing &= ~(target);
    HWY_VISIT_TARGETS(BATON_ADD_IF_MISSING)
#undef BATON_ADD_IF_MISSING
    std::ranges::stable_sort(*supported, std::ranges::greater(), &Kernels::panel_outputs);
    return supported;
  }();
  return *kSupported;
}

}  // namespace baton::cpu
#endif
