#include "engine/backend/cpu/step_ops.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/numbers.h"
#include "kernels/bf16.h"
#include "kernels/cpu/fp8.h"
#include "kernels/cpu/layouts.h"

namespace baton::cpu {
namespace {

// Fewer rows than this are not worth handing to another thread.
constexpr int kRowsPerItem = 8;

// A product takes this many rows at a time through the weights, so that they stay in the second-level cache.
constexpr int kMaxBandRows = 16 * kTileRows;

Rows RowsOf(Activation activation) {
  return {static_cast<float*>(activation.data), RowStride(activation.width)};
}

const float* FloatsOf(const Vector& vector) { return static_cast<const float*>(vector.data); }

const float* FloatsOf(const std::optional<Vector>& vector) { return vector ? FloatsOf(*vector) : nullptr; }

// Consecutive queries of one span, which are attended to together for each KV head.
struct QueryRun {
  int span = 0;
  int first_query = 0;
  int num_queries = 0;
};

// A span's runs come last first: those see the most positions, and the threads should finish on cheap ones.
std::vector<QueryRun> CutIntoRuns(const std::vector<Span>& spans, int group_size, int max_queries) {
  std::vector<QueryRun> runs;
  for (int span = 0; span < std::ssize(spans); ++span) {
    for (int end = spans[span].num_rows * group_size; end > 0; end -= max_queries) {
      const int count = std::min(end, max_queries);
      runs.push_back({.span = span, .first_query = end - count, .num_queries = count});
    }
  }
  return runs;
}

}  // namespace

ptrdiff_t RowStride(int width) {
  // One more cache line keeps rows whose width is a power of two from falling into the same cache sets.
  return RoundUp(width, kOutputPadding) + 64 / ptrdiff_t{sizeof(float)};
}

void StepOps::CopyBlocks() {
  threads_.ForEach(static_cast<int>(plan_.copies.size()), [&](int index, int /*thread*/) {
    const BlockCopy& copy = plan_.copies[index];
    std::memcpy(memory_.pool + memory_.layout.BlockOffset(copy.group, copy.destination),
                memory_.pool + memory_.layout.BlockOffset(copy.group, copy.source),
                memory_.layout.groups[copy.group].bytes_per_block);
  });
}

void StepOps::Embed(const Matrix& table, Activation out) {
  const PanelLayout layout{.panel_outputs = kernels_.panel_outputs, .inputs = table.columns};
  ForEachRow([&](int row) {
    layout.ReadOutput(static_cast<const Bf16*>(table.data), plan_.tokens[row], RowsOf(out)[row]);
  });
}

void StepOps::RmsNorm(Activation in, const Vector& weight, float epsilon, Activation out) {
  ForEachRow([&](int row) {
    kernels_.rms_norm({.in = RowsOf(in)[row],
                       .weight = FloatsOf(weight),
                       .size = weight.size,
                       .epsilon = epsilon,
                       .out = RowsOf(out)[row]});
  });
}

void StepOps::AddRmsNorm(Activation update, Activation residual, const Vector& weight, float epsilon,
                         Activation out) {
  ForEachRow([&](int row) {
    float* sum = RowsOf(residual)[row];
    kernels_.add(RowsOf(update)[row], weight.size, sum);
    kernels_.rms_norm({.in = sum,
                       .weight = FloatsOf(weight),
                       .size = weight.size,
                       .epsilon = epsilon,
                       .out = RowsOf(out)[row]});
  });
}

void StepOps::Linear(Activation in, const Matrix& weight, const std::optional<Vector>& bias, Activation out) {
  const Rows rows = weight.format == MatrixFormat::kBf16 ? RowsOf(in) : RoundToFp8(in, weight.format);
  Multiply(rows, num_rows(), weight, FloatsOf(bias), RowsOf(out));
  if (weight.adapter.parts > 0 && plan_.has_adapters()) Adapt(weight.adapter, RowsOf(in), RowsOf(out));
}

void StepOps::SiluMultiply(Activation gate_up, Activation out) {
  ForEachRow([&](int row) {
    const float* gate = RowsOf(gate_up)[row];
    kernels_.silu_multiply(gate, gate + out.width, out.width, RowsOf(out)[row]);
  });
}

void StepOps::Attention(const AttentionLayer& layer, Activation qkv, Activation out) {
  RotateAndStore(layer, RowsOf(qkv));
  Attend(layer, RowsOf(qkv), RowsOf(out));
}

void StepOps::Logits(Activation in, const Matrix& head) {
  // Nothing reads `in` after this call, and the wanted rows ascend, so they can be gathered in place.
  const Rows rows = RowsOf(in);
  int count = 0;
  for (const int row : plan_.logit_rows) std::memmove(rows[count++], rows[row], in.width * sizeof(float));
  Multiply(rows, count, head, nullptr, memory_.logits);
}

const Span& StepOps::SpanOf(int row) const {
  return *(std::ranges::upper_bound(plan_.spans, row, {}, &Span::first_row) - 1);
}

void StepOps::ForEachRow(absl::FunctionRef<void(int)> body) {
  threads_.ForRanges(CeilDiv(num_rows(), kRowsPerItem), [&](int begin, int end) {
    for (int row = begin * kRowsPerItem; row < std::min(num_rows(), end * kRowsPerItem); ++row) body(row);
  });
}

// The values stay in fp32, with their scales multiplied back in.
Rows StepOps::RoundToFp8(Activation in, MatrixFormat format) {
  const int run = format == MatrixFormat::kFp8Blocks ? kFp8Block : in.width;
  ForEachRow([&](int row) {
    for (int first = 0; first < in.width; first += run) {
      kernels_.round_to_scaled_fp8(RowsOf(in)[row] + first, run, memory_.rounded_inputs[row] + first);
    }
  });
  return memory_.rounded_inputs;
}

void StepOps::Multiply(Rows in, int rows, const Matrix& weight, const float* bias, Rows out) {
  if (rows == 0) return;
  const int band_rows = RoundUp(CeilDiv(rows, CeilDiv(rows, kMaxBandRows)), kTileRows);
  const int strips = CeilDiv(weight.rows, kernels_.strip_outputs);
  // An item is one strip of one band, and a range of items may reach into several bands.
  threads_.ForRanges(CeilDiv(rows, band_rows) * strips, [&](int begin, int end) {
    for (int band = begin / strips; band * strips < end; ++band) {
      const int first_row = band * band_rows;
      const int count = std::min(band_rows, rows - first_row);
      const int first_strip = std::max(0, begin - band * strips);
      const int end_strip = std::min(strips, end - band * strips);
      if (weight.format == MatrixFormat::kBf16) {
        kernels_.linear({.in = in.From(first_row),
                         .rows = count,
                         .inputs = weight.columns,
                         .weights = static_cast<const Bf16*>(weight.data),
                         .bias = bias,
                         .first_strip = first_strip,
                         .end_strip = end_strip,
                         .out = out.From(first_row)});
      } else {
        kernels_.fp8_linear({.in = in.From(first_row),
                             .rows = count,
                             .inputs = weight.columns,
                             .weights = static_cast<const Fp8*>(weight.data),
                             .scales = static_cast<const float*>(weight.scales),
                             .scales_are_of_blocks = weight.format == MatrixFormat::kFp8Blocks,
                             .bias = bias,
                             .first_strip = first_strip,
                             .end_strip = end_strip,
                             .out = out.From(first_row)});
      }
    }
  });
}

void StepOps::Adapt(const AdapterSite& site, Rows in, Rows out) {
  static_assert(kAdapterRankMultiple % kRankStep == 0);
  threads_.ForRanges(num_rows() * site.parts, [&](int begin, int end) {
    for (int item = begin; item < end; ++item) {
      const int part = item / num_rows();
      const int row = item % num_rows();
      const int adapter = SpanOf(row).adapter;
      if (adapter < 0) continue;
      const Bf16* slot = memory_.adapters + adapter * memory_.adapter_slot_values;
      kernels_.add_low_rank({.in = in[row],
                             .inputs = site.inputs,
                             .down = slot + site.Down(part),
                             .up = slot + site.Up(part),
                             .up_stride = site.outputs(),
                             .rank = RoundUp<int>(slot[site.Rank(part)], kRankStep),
                             .outputs = site.OutputsOf(part),
                             .out = out[row] + site.first_outputs[part]});
    }
  });
}

PagedKv StepOps::CacheOf(const AttentionLayer& layer, int span, int kv_head) const {
  const CacheGroup& group = memory_.layout.groups[layer.group];
  const ptrdiff_t value_bytes = SizeOf(memory_.kv_type);
  const ptrdiff_t tile_bytes = value_bytes * group.tokens_per_block * layer.head_dim;
  std::byte* const first_block = memory_.pool + memory_.layout.BlockOffset(layer.group, 0);
  return {.tiles = first_block + 2 * tile_bytes * (kv_head * layer.layers_in_group + layer.layer_in_group),
          .block_stride = static_cast<ptrdiff_t>(group.bytes_per_block) / value_bytes,
          .block_table = plan_.tables[layer.group].Of(span).data(),
          .tokens_per_block = group.tokens_per_block,
          .head_dim = layer.head_dim,
          .is_fp8 = memory_.kv_type == DType::kFp8,
          .key_scale = layer.key_scale,
          .value_scale = layer.value_scale};
}

void StepOps::RotateAndStore(const AttentionLayer& layer, Rows qkv) {
  const int group_size = layer.num_heads / layer.num_kv_heads;
  ForEachRow([&](int row) {
    const Span* span = &SpanOf(row);
    const int position = span->first_position + row - span->first_row;
    const auto head = [&](ptrdiff_t index) { return qkv[row] + index * layer.head_dim; };
    for (int kv_head = 0; kv_head < layer.num_kv_heads; ++kv_head) {
      kernels_.rotate_and_store({.queries = head(ptrdiff_t{kv_head} * group_size),
                                 .group_size = group_size,
                                 .key = head(layer.num_heads + kv_head),
                                 .value = head(layer.num_heads + layer.num_kv_heads + kv_head),
                                 .query_norm = FloatsOf(layer.query_norm),
                                 .key_norm = FloatsOf(layer.key_norm),
                                 .norm_epsilon = layer.norm_epsilon,
                                 .cos_sin = static_cast<const float*>(layer.rope.data) +
                                            ptrdiff_t{position} * layer.rope.rotary_dim,
                                 .rotary_dim = layer.rope.rotary_dim,
                                 .position = position,
                                 .kv = CacheOf(layer, static_cast<int>(span - plan_.spans.data()), kv_head)});
    }
  });
}

void StepOps::Attend(const AttentionLayer& layer, Rows qkv, Rows out) {
  const CacheGroup& group = memory_.layout.groups[layer.group];
  const int group_size = layer.num_heads / layer.num_kv_heads;
  // Long runs read the cache less often, but every thread needs one.
  const int max_queries = std::clamp(num_rows() * layer.num_heads / threads_.size(), 1, kMaxAttentionQueries);
  const std::vector<QueryRun> runs = CutIntoRuns(plan_.spans, group_size, max_queries);
  const int num_runs = static_cast<int>(runs.size());

  threads_.ForEach(layer.num_kv_heads * num_runs, [&](int item, int thread) {
    const int kv_head = item / num_runs;
    const QueryRun& run = runs[item % num_runs];
    const Span& span = plan_.spans[run.span];
    const ptrdiff_t first_column = ptrdiff_t{kv_head} * group_size * layer.head_dim;
    kernels_.attend({.queries = qkv.From(span.first_row, first_column),
                     .group_size = group_size,
                     .first_position = span.first_position,
                     .first_query = run.first_query,
                     .num_queries = run.num_queries,
                     .window = group.kind == CacheGroup::Kind::kWindow ? group.window_tokens : 0,
                     .scale = layer.scale,
                     .kv = CacheOf(layer, run.span, kv_head),
                     .workspace = memory_.attention_workspaces[thread],
                     .out = out.From(span.first_row, first_column)});
  });
}

}  // namespace baton::cpu
