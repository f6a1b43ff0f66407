// Activations times packed FP8 weights, which are widened as they are read.
#if defined(BATON_KERNELS_CPU_FP8_LINEAR_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_KERNELS_CPU_FP8_LINEAR_INL_H_
#undef BATON_KERNELS_CPU_FP8_LINEAR_INL_H_
#else
#define BATON_KERNELS_CPU_FP8_LINEAR_INL_H_
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <cstddef>

#include "kernels/cpu/fp8-inl.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/linear-inl.h"
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::HWY_NAMESPACE {

static_assert(kScaleBlock % kStripOutputs == 0 && kMaxPassInputs % kScaleBlock == 0);

// Neighbouring panels, as the right operand of MultiplyTile.
template <int kPanels>
struct Fp8Panels {
  static constexpr int kVectors = 2 * kPanels;

  const Fp8* weights = nullptr;
  ptrdiff_t panel_stride = 0;

  HWY_INLINE void Load(ptrdiff_t input, Vec* vectors) const {
    HWY_UNROLL(2)
    for (ptrdiff_t panel = 0; panel < kPanels; ++panel) {
      const Fp8* from = weights + panel * panel_stride + input * kPanelOutputs;
      hwy::Prefetch(from + kPrefetchWeights);
      WidenFp8<2, /*kKeepNan=*/false>(from, vectors + 2 * panel);
    }
  }
};

// A run of panels that is widened once, for several tiles to share.
template <int kPanels>
class WidenedRun {
 public:
  struct Operand {
    static constexpr int kVectors = 2 * kPanels;

    const float* weights = nullptr;

    HWY_INLINE void Load(ptrdiff_t input, Vec* vectors) const {
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v)
        vectors[v] = hn::Load(kFloats, weights + (input * kVectors + v) * kLanes);
    }
  };

  HWY_INLINE WidenedRun(const Fp8Panels<kPanels>& panels, int depth) {
    for (ptrdiff_t input = 0; input < depth; ++input) {
      Vec vectors[Operand::kVectors];
      panels.Load(input, vectors);
      HWY_UNROLL(4)
      for (int v = 0; v < Operand::kVectors; ++v)
        Store(vectors[v], weights_ + (input * Operand::kVectors + v) * kLanes);
    }
  }

  Operand View() const { return {weights_}; }

 private:
  HWY_ALIGN float weights_[kScaleBlock * kPanels * kPanelOutputs];
};

// Adds `sums`, the products of the run of inputs that starts at `input`, times their scales.
template <int kOutputs>
HWY_INLINE void AddScaledRun(const Fp8LinearParams& params, int input, int output, Rows sums, int rows,
                             Rows out) {
  const float* bias = params.bias != nullptr ? params.bias + output : kZeros.data();
  const int square = output / kScaleBlock * (params.inputs / kScaleBlock) + input / kScaleBlock;
  for (int i = 0; i < kOutputs; i += kLanes) {
    const Vec stored =
        params.scales_are_of_blocks ? Splat(params.scales[square]) : Load(params.scales + output + i);
    const Vec scale = hn::Mul(stored, Splat(kWidenedFp8Factor));
    for (int row = 0; row < rows; ++row) {
      Store(hn::MulAdd(Load(sums[row] + i), scale, Load((input == 0 ? bias : out[row]) + i)), out[row] + i);
    }
  }
}

// Adds the products of one run of inputs to kOutputs outputs of every row.
template <int kMaxRows, typename Right>
HWY_INLINE void MultiplyRun(const Fp8LinearParams& params, int input, int depth, int output,
                            const Right& right) {
  constexpr int kOutputs = Right::kVectors * kLanes;
  HWY_ALIGN float run_sums[kMaxRows * kOutputs];
  const Rows sums{run_sums, kOutputs};
  const int tiles = CountPieces(params.rows, kMaxRows);
  for (int tile = 0, row = 0; tile < tiles; ++tile) {
    const int rows = tiles == 1 ? params.rows : PieceStart(params.rows, tiles, tile + 1) - row;
    MultiplyRows<kMaxRows>(rows, {.left = params.in.From(row, input), .depth = depth, .out = sums}, right);
    AddScaledRun<kOutputs>(params, input, output, sums, rows, params.out.From(row, output));
    row += rows;
  }
}

// Adds the products of inputs [first_input, end_input) to every output. They are summed in runs of
// kScaleBlock that start at its multiples, so where passes end changes no bit.
template <int kPanels, int kMaxRows>
HWY_NOINLINE void Fp8LinearPass(const Fp8LinearParams& params, int first_input, int end_input) {
  const Fp8PanelLayout layout{.panel_outputs = kPanelOutputs, .inputs = params.inputs};
  for (int output = params.first_strip * kStripOutputs; output < params.end_strip * kStripOutputs;
       output += kPanels * kPanelOutputs) {
    for (int input = first_input; input < end_input; input += kScaleBlock) {
      const int depth = std::min(kScaleBlock, end_input - input);
      const Fp8Panels<kPanels> panels{.weights = params.weights + layout.Index(output, input),
                                      .panel_stride = layout.Index(kPanelOutputs, 0)};
      if (params.rows <= kMaxRows) {
        MultiplyRun<kMaxRows>(params, input, depth, output, panels);
      } else {
        MultiplyRun<kMaxRows>(params, input, depth, output, WidenedRun<kPanels>(panels, depth).View());
      }
    }
  }
}

inline void Fp8Linear(const Fp8LinearParams& params) {
  const int pass_inputs = params.rows <= kTileRows ? params.inputs : kMaxPassInputs;
  for (int first_input = 0; first_input < params.inputs; first_input += pass_inputs) {
    const int end_input = std::min(params.inputs, first_input + pass_inputs);
    if (kStripRows == kTileRows || params.rows <= kStripRows) {
      Fp8LinearPass<2, kStripRows>(params, first_input, end_input);
    } else {
      Fp8LinearPass<1, kTileRows>(params, first_input, end_input);
    }
  }
}

}  // namespace baton::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
