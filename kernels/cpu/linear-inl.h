// Activations times packed bf16 weights: at the speed of memory for one row, and of the multipliers for many.
#if defined(BATON_KERNELS_CPU_LINEAR_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_KERNELS_CPU_LINEAR_INL_H_
#undef BATON_KERNELS_CPU_LINEAR_INL_H_
#else
#define BATON_KERNELS_CPU_LINEAR_INL_H_
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::HWY_NAMESPACE {

inline constexpr int kPanelOutputs = 2 * kLanes;
inline constexpr int kStripOutputs = 2 * kPanelOutputs;
static_assert(kOutputPadding % kStripOutputs == 0);

// The most rows for which the sums of a whole strip fit in registers.
inline constexpr int kStripRows = HWY_REGISTERS >= 32 ? kTileRows : 2;

// Tiles take turns on this many inputs at a time, so that the weights stay in the first-level cache.
inline constexpr int kMaxPassInputs = 768;

// How far ahead weights are fetched: about what a core reads while memory answers, and some to spare.
inline constexpr int kPrefetchWeights = 1024;

// Neighbouring panels, as the right operand of MultiplyTile.
template <int kPanels>
struct Panels {
  static constexpr int kVectors = 2 * kPanels;

  const Bf16* weights = nullptr;
  ptrdiff_t panel_stride = 0;

  HWY_INLINE void Load(ptrdiff_t input, Vec* vectors) const {
    HWY_UNROLL(2)
    for (ptrdiff_t panel = 0; panel < kPanels; ++panel) {
      const Bf16* from = weights + panel * panel_stride + input * kPanelOutputs;
      hwy::Prefetch(from + kPrefetchWeights);
      const auto words = hn::BitCast(kWords, hn::LoadU(hn::ScalableTag<Bf16>(), from));
      vectors[2 * panel] = hn::BitCast(kFloats, hn::ShiftLeft<16>(words));
      vectors[2 * panel + 1] = hn::BitCast(kFloats, hn::And(words, hn::Set(kWords, 0xffff0000)));
    }
  }
};

// Adds the products of inputs [first_input, end_input) to every output.
template <int kPanels, int kMaxRows>
HWY_NOINLINE void LinearPass(const LinearParams& params, int first_input, int end_input) {
  const PanelLayout layout{.panel_outputs = kPanelOutputs, .inputs = params.inputs};
  const int tiles = CountPieces(params.rows, kMaxRows);
  for (int output = params.first_strip * kStripOutputs; output < params.end_strip * kStripOutputs;
       output += kPanels * kPanelOutputs) {
    const Panels<kPanels> panels{.weights = params.weights + layout.Index(output, first_input),
                                 .panel_stride = layout.Index(kPanelOutputs, 0)};
    for (int tile = 0; tile < tiles; ++tile) {
      const int row = PieceStart(params.rows, tiles, tile);
      TileProduct product{.left = params.in.From(row, first_input),
                          .depth = end_input - first_input,
                          .out = params.out.From(row, output)};
      if (first_input > 0) {
        product.StartFromOut();
      } else if (params.bias != nullptr) {
        product.start = params.bias + output;
      }
      MultiplyRows<kMaxRows>(PieceStart(params.rows, tiles, tile + 1) - row, product, panels);
    }
  }
}

inline void Linear(const LinearParams& params) {
  const int passes = params.rows <= kTileRows ? 1 : CountPieces(params.inputs, kMaxPassInputs);
  for (int pass = 0; pass < passes; ++pass) {
    const int first_input = PieceStart(params.inputs, passes, pass);
    const int end_input = PieceStart(params.inputs, passes, pass + 1);
    if (kStripRows == kTileRows || params.rows <= kStripRows) {
      LinearPass<2, kStripRows>(params, first_input, end_input);
    } else {
      LinearPass<1, kTileRows>(params, first_input, end_input);
    }
  }
}

}  // namespace baton::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
