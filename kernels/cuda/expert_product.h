// One launch that multiplies every expert's sorted rows by its own matrix, on sm_90a. A row gets the
// arithmetic of tiled_product.h, whatever its tile and its place there.
#pragma once

#include "kernels/cuda/product.h"
#include "kernels/cuda/router.h"
#include "kernels/cuda/types.h"
#include "kernels/gating.h"

namespace baton::cuda {

inline constexpr int kFewExpertRows = 16;

// FP8 needs registers and shared memory for its scales.
constexpr int TallestExpertTile(Operands operands) { return operands == Operands::kBf16 ? 192 : 128; }

// The Dispatch::tile_rows that suits a step of so many rows. A lower multiple of 32 works too.
constexpr int ExpertTileRows(int rows, Operands operands) {
  return rows <= kFewExpertRows ? kFewExpertRows : TallestExpertTile(operands);
}

// `outputs` is of one expert. The weights, their scales and the bias are stacked, expert after expert, so
// with block scales it is a multiple of kScaleBlock. `out` is bf16 and has the sorted rows. `rows` is not
// used.
struct ExpertProductParams : ProductParams {
  int experts = 0;
  Dispatch dispatch;
  // If set, `in` has the step's rows. Otherwise it has sorted ones, which an earlier expert product made: the
  // dispatch is then known to be complete, and weights are fetched while the kernel before still runs.
  bool gathers = false;
  Gating gating;  // With `is_gated`.
  // With block scales only. If set, it gets what LaunchQuantize would make of `out`, in place of `out`.
  Fp8Rows quantized;
};

cudaError_t LaunchExpertProduct(const ExpertProductParams& params, Stream stream);

}  // namespace baton::cuda
