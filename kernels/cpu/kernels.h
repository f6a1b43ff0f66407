// The vector kernels of a forward pass. Each runs on the calling thread and computes the piece that it is
// given. No result's bits depend on how the work was cut into pieces.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string_view>

#include "kernels/bf16.h"
#include "kernels/cpu/layouts.h"
#include "kernels/fp8.h"
#include "kernels/gating.h"

namespace baton::cpu {

// Raised whenever a change to these kernels or to the sampler changes a bit of any result.
inline constexpr int kKernelsVersion = 1;

// A matrix of floats whose rows are `stride` apart.
struct Rows {
  float* data = nullptr;
  ptrdiff_t stride = 0;

  float* operator[](int row) const { return data + row * stride; }
  Rows From(int row, ptrdiff_t column = 0) const { return {(*this)[row] + column, stride}; }
};

// Products work on tiles of up to this many rows.
inline constexpr int kTileRows = 6;

// out = in x weights^T + bias, for the outputs of strips [first_strip, end_strip).
struct LinearParams {
  Rows in;
  int rows = 0;
  int inputs = 0;
  const Bf16* weights = nullptr;  // In the PanelLayout of Kernels::panel_outputs.
  const float* bias = nullptr;    // Or null.
  int first_strip = 0;
  int end_strip = 0;
  Rows out;
};

// Likewise with FP8 weights, each times its scale.
struct Fp8LinearParams {
  Rows in;
  int rows = 0;
  int inputs = 0;
  const Fp8* weights = nullptr;  // In the Fp8PanelLayout of Kernels::panel_outputs. None is NaN.
  // One for each output, padding included, or else for each square of kScaleBlock, by rows.
  const float* scales = nullptr;
  bool scales_are_of_blocks = false;
  const float* bias = nullptr;  // Or null.
  int first_strip = 0;
  int end_strip = 0;
  Rows out;
};

// Ranks are taken this many at a time.
inline constexpr int kRankStep = 4;

// out += in x down^T x up, for one row.
struct LowRankParams {
  const float* in = nullptr;
  int inputs = 0;
  const Bf16* down = nullptr;  // [rank][inputs]
  const Bf16* up = nullptr;    // [rank][outputs], with rows `up_stride` apart.
  ptrdiff_t up_stride = 0;
  int rank = 0;  // A multiple of kRankStep.
  int outputs = 0;
  float* out = nullptr;
};

// out = in / sqrt(mean(in^2) + epsilon) * weight, for one row. `out` may be `in`.
struct NormParams {
  const float* in = nullptr;
  const float* weight = nullptr;
  int size = 0;
  float epsilon = 0;
  float* out = nullptr;
};

// Normalises and rotates, in place, the queries and the key that one position has for one KV head. Then
// stores the key and the value in the cache.
struct RotateAndStoreParams {
  float* queries = nullptr;
  int group_size = 0;  // Queries for each KV head.
  float* key = nullptr;
  float* value = nullptr;
  const float* query_norm = nullptr;  // Both norms are null, or neither.
  const float* key_norm = nullptr;
  const float* value_norm = nullptr;  // Or null.
  float norm_epsilon = 0;
  const float* cos_sin = nullptr;  // This position's cosines, then its sines.
  int rotary_dim = 0;
  int pair_distance = 0;  // 0 is rotary_dim / 2.
  int position = 0;
  PagedKv kv;
};

inline constexpr int kMaxAttentionQueries = 8 * kTileRows;

// Attention folds in this many positions at a time.
inline constexpr int kChunkPositions = 128;

// For the queries, their sums, and one chunk of keys and values in bf16.
constexpr int AttentionWorkspaceFloats(int head_dim) {
  return (2 * kMaxAttentionQueries + kChunkPositions) * head_dim;
}

// Causal attention for some of the queries that consecutive positions have for one KV head. Query i is head
// i % group_size of row i / group_size.
struct AttentionParams {
  Rows queries;
  int group_size = 0;
  int first_position = 0;  // Of row 0.
  int first_query = 0;
  int num_queries = 0;                // At most kMaxAttentionQueries.
  int window = 0;                     // How many positions a query sees, its own included; 0 for all.
  bool hides_first_position = false;  // From all later ones.
  float scale = 0;
  float score_cap = 0;           // If set, a scaled score s becomes cap * tanh(s / cap).
  const float* sinks = nullptr;  // One for each head of the group, or null.
  PagedKv kv;
  float* workspace = nullptr;
  Rows out;  // Shaped like `queries`.
};

inline constexpr int kMaxLatentHeads = 16;

// Causal attention for some heads of one position. A cached row is the key, and its first `rank` values are
// the value.
struct LatentAttentionParams {
  Rows queries;       // One for each head, as wide as a cached row. Their outputs replace them.
  int num_heads = 0;  // At most kMaxLatentHeads.
  int position = 0;
  bool hides_first_position = false;  // From all later ones.
  int rank = 0;                       // A multiple of kOutputPadding.
  float scale = 0;
  PagedLatents cache;
  float* workspace = nullptr;  // AttentionWorkspaceFloats(cache.width).
};

// Writes `count` of a list of cached rows, from number `first` on, in fp32.
using ReadRows = std::function<void(int first, int count, Rows out)>;

// Likewise over any list of rows, in their order. With none, the outputs are zeros.
struct RowAttentionParams {
  Rows queries;
  int num_heads = 0;  // At most kMaxLatentHeads.
  int width = 0;
  int value_width = 0;  // A multiple of kOutputPadding.
  float scale = 0;
  const float* sinks = nullptr;  // One for each head, or null.
  int num_rows = 0;
  float* workspace = nullptr;  // AttentionWorkspaceFloats(width).
};

// scores[row] += the sum over some heads of weight x max(0, query . row).
struct RowScoreParams {
  Rows queries;
  int num_heads = 0;  // At most kMaxLatentHeads.
  int width = 0;
  const float* weights = nullptr;
  std::span<float> scores;
  float* workspace = nullptr;  // AttentionWorkspaceFloats(width).
};

// The kernels as compiled for one instruction set.
struct Kernels {
  std::string_view target;  // "AVX2"
  int panel_outputs = 0;
  int strip_outputs = 0;  // A strip, two panels, is the least that `linear` computes.

  void (*linear)(const LinearParams&) = nullptr;
  void (*fp8_linear)(const Fp8LinearParams&) = nullptr;
  void (*add_low_rank)(const LowRankParams&) = nullptr;
  // out = FromFp8(ToFp8(in / scale)) * scale, with the Fp8Scale of these values.
  void (*round_to_scaled_fp8)(const float* in, int size, float* out) = nullptr;
  void (*rms_norm)(const NormParams&) = nullptr;
  // sum += update.
  void (*add)(const float* update, int size, float* sum) = nullptr;
  // sum += update * factor.
  void (*add_scaled)(const float* update, float factor, int size, float* sum) = nullptr;
  // values *= factor.
  void (*scale)(float factor, int size, float* values) = nullptr;
  // values = cap * tanh(values / cap).
  void (*soft_cap)(float cap, int size, float* values) = nullptr;
  // out = silu(gate) * up.
  void (*silu_multiply)(const float* gate, const float* up, int size, float* out) = nullptr;
  // Likewise for any activation. `out` may be `gate`.
  void (*gate)(const Gating& gating, const float* gate, const float* up, int size, float* out) = nullptr;
  // Rotates each pair (x[i], y[i]). `cos_sin` is the cosines, then the sines.
  void (*rotate)(const float* cos_sin, int pairs, float* x, float* y) = nullptr;
  void (*rotate_and_store)(const RotateAndStoreParams&) = nullptr;
  void (*attend)(const AttentionParams&) = nullptr;
  void (*attend_to_latents)(const LatentAttentionParams&) = nullptr;
  void (*attend_to_rows)(const RowAttentionParams&, const ReadRows&) = nullptr;
  void (*score_rows)(const RowScoreParams&, const ReadRows&) = nullptr;
};

// Those that this machine can run, fastest first. Never empty.
std::span<const Kernels> SupportedKernels();

}  // namespace baton::cpu
