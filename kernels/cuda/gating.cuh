// The one definition of every Gating, for the kernel of its own and for the products that end in it.
#pragma once

#include "kernels/gating.h"

namespace baton::cuda {

// Both have been rounded to bf16. A NaN stays one.
__device__ inline float Gate(const Gating& gating, float gate, float up) {
  if (gate > gating.limit) gate = gating.limit;
  if (fabsf(up) > gating.limit) up = copysignf(gating.limit, up);
  if (gating.up_offset != 0) up += gating.up_offset;
  const float slope = gating.cubic == 0 ? gating.slope : fmaf(gating.cubic * gate, gate, gating.slope);
  return up * __fdividef(gate, 1 + __expf(-gate * slope));
}

}  // namespace baton::cuda
