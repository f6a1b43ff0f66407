// Products of bf16 rows with a matrix that stays packed in memory, on sm_90a.
//
// Their one definition: a weight is (code - zero) x its scale in bf16, rounded to bf16. The inputs fall into
// parts, as many as the matrix's shape decides. Each is summed by tensor-core steps of 16 inputs, in order,
// and the parts are added from first to last. Then come the row's scale, the bias and one rounding.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/packed_layout.h"
#include "kernels/cuda/types.h"

namespace baton::cuda {

struct PackedWeights {
  PackedLayout layout;
  const std::byte* panels = nullptr;
  const float* row_scales = nullptr;      // For each output.
  const int32_t* column_order = nullptr;  // The input that each code multiplies, or null.
};

// out = in x weights^T + bias.
struct PackedProductParams {
  const Bf16* in = nullptr;    // [rows][inputs]
  PackedWeights weights;       // [experts][outputs][inputs]
  const Bf16* bias = nullptr;  // [experts][outputs], or null.
  Bf16* out = nullptr;         // [rows][outputs]
  int rows = 0;                // With `expert_starts`, an upper bound.
  int outputs = 0;             // A multiple of kChunkValues.
  // If set, `out` has half as many columns, and gets what LaunchSiluMultiply would make of the product.
  bool is_gated = false;

  // Expert e has rows expert_starts[e] up to expert_starts[e + 1], from 0. Later rows are not touched.
  // Kernels may write both arrays.
  int experts = 1;
  const int32_t* expert_starts = nullptr;
  const int32_t* in_rows = nullptr;  // With experts, the row of `in` that each row reads, or null.

  Bf16* scratch = nullptr;  // [rows][inputs]. Needed with `in_rows` or a column order.
  // kPackedPartialBytes, or null. It lets the parts of a product without experts go to different thread
  // blocks.
  float* partials = nullptr;
};

inline constexpr int kPackedPartialBytes = 16 << 20;

constexpr bool CanGatePacked(int outputs) { return outputs % (2 * PackedLayout::kPanelOutputs) == 0; }

// Ways to divide the same arithmetic: by the rows that a thread block takes.
enum class PackedTile : uint8_t { k4 = 4, k8 = 8, k16 = 16, k32 = 32, k64 = 64, k128 = 128 };

cudaError_t LaunchPackedProduct(const PackedProductParams& params, Stream stream);
// Tiles of 32 rows or more use `partials` whenever they fit.
cudaError_t LaunchPackedProductWith(PackedTile tile, const PackedProductParams& params, Stream stream);

}  // namespace baton::cuda
