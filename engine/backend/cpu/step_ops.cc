#include "engine/backend/cpu/step_ops.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <vector>

#include "base/numbers.h"
#include "kernels/bf16.h"
#include "kernels/cpu/layouts.h"

namespace baton::cpu {
namespace {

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
  const Interval held = collectives_.shard().Of(memory_.vocab_size);
  ForEachRow([&](int row) {
    if (const TokenId token = plan_.tokens[row]; held.Holds(token)) {
      layout.ReadOutput(static_cast<const Bf16*>(table.data), token - held.first, RowsOf(out)[row]);
    } else {
      std::fill_n(RowsOf(out)[row], out.width, 0.0F);
    }
  });
  SumOverRanks(out);
}

void StepOps::RmsNorm(Activation in, const Vector& weight, float epsilon, Activation out) {
  ForEachRow([&](int row) { Normalise(weight, epsilon, RowsOf(in)[row], RowsOf(out)[row]); });
}

void StepOps::AddRmsNorm(Activation update, Activation residual, const Vector& weight, float epsilon,
                         Activation out) {
  ForEachRow([&](int row) {
    float* sum = RowsOf(residual)[row];
    kernels_.add(RowsOf(update)[row], weight.size, sum);
    Normalise(weight, epsilon, sum, RowsOf(out)[row]);
  });
}

void StepOps::Linear(Activation in, const Matrix& weight, const std::optional<Vector>& bias, Activation out) {
  products_.Linear(RowsOf(in), num_rows(), weight, FloatsOf(bias), RowsOf(out));
  if (weight.adapter.parts > 0 && plan_.has_adapters()) Adapt(weight.adapter, RowsOf(in), RowsOf(out));
}

void StepOps::SiluMultiply(Activation gate_up, Activation out) {
  ForEachRow([&](int row) {
    const float* gate = RowsOf(gate_up)[row];
    kernels_.silu_multiply(gate, gate + out.width, out.width, RowsOf(out)[row]);
  });
}

void StepOps::Attention(const AttentionLayer& layer, Activation qkv, Activation out) {
  StoreKv(layer, qkv);
  Attend(layer, RowsOf(qkv), RowsOf(out));
}

void StepOps::MultiplyLogitRows(Activation in, const Matrix& head) {
  // Nothing reads `in` after this call, and the wanted rows ascend, so they can be gathered in place.
  const Rows rows = RowsOf(in);
  int count = 0;
  for (const int row : plan_.logit_rows) std::memmove(rows[count++], rows[row], in.width * sizeof(float));
  products_.Linear(rows, count, head, nullptr, memory_.logits);
}

void StepOps::Logits(Activation in, const Matrix& head) {
  MultiplyLogitRows(in, head);
  collectives_.GatherColumns(memory_.logits, static_cast<int>(plan_.logit_rows.size()), memory_.vocab_size);
}

// The rows' padding goes along, so that they are one message.
void StepOps::SumOverRanks(Activation values) {
  collectives_.Sum({RowsOf(values)[0], RowsOf(values)[num_rows()]});
}

void StepOps::Add(Activation update, Activation sum) {
  ForEachRow([&](int row) { kernels_.add(RowsOf(update)[row], sum.width, RowsOf(sum)[row]); });
}

void StepOps::Scale(Activation values, float factor) {
  ForEachRow([&](int row) { kernels_.scale(factor, values.width, RowsOf(values)[row]); });
}

void StepOps::CopyColumns(Activation in, int first_column, Activation out) {
  ForEachRow([&](int row) { std::copy_n(RowsOf(in)[row] + first_column, out.width, RowsOf(out)[row]); });
}

void StepOps::PasteColumns(Activation in, int first_column, Activation out) {
  ForEachRow([&](int row) { std::copy_n(RowsOf(in)[row], in.width, RowsOf(out)[row] + first_column); });
}

void StepOps::Gate(const Gating& gating, Activation gate_up, Activation out) {
  ForEachRow([&](int row) {
    const float* gate = RowsOf(gate_up)[row];
    kernels_.gate(gating, gate, gate + out.width, out.width, RowsOf(out)[row]);
  });
}

void StepOps::CapLogits(float cap) {
  if (!collectives_.shard().leads()) return;
  threads_.ForEach(static_cast<int>(plan_.logit_rows.size()), [&](int row, int /*thread*/) {
    kernels_.soft_cap(cap, memory_.vocab_size, memory_.logits[row]);
  });
}

const Span& StepOps::SpanOf(int row) const {
  return *(std::ranges::upper_bound(plan_.spans, row, {}, &Span::first_row) - 1);
}

int StepOps::PositionOf(int row) const {
  const Span& span = SpanOf(row);
  return span.first_position + row - span.first_row;
}

void StepOps::Normalise(const Vector& weight, float epsilon, const float* in, float* out) const {
  kernels_.rms_norm(
      {.in = in, .weight = FloatsOf(weight), .size = weight.size, .epsilon = epsilon, .out = out});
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
  const DType type = memory_.kv_type;
  const ptrdiff_t tile_bytes = group.tokens_per_block * CacheBytes(type, layer.head_dim);
  std::byte* const first_block = memory_.pool + memory_.layout.BlockOffset(layer.group, 0);
  return {.tiles = first_block + 2 * tile_bytes * (kv_head * layer.layers_in_group + layer.layer_in_group),
          .block_stride = static_cast<ptrdiff_t>(group.bytes_per_block) / (type == DType::kBf16 ? 2 : 1),
          .block_table = plan_.tables[layer.group].Of(span).data(),
          .tokens_per_block = group.tokens_per_block,
          .head_dim = layer.head_dim,
          .storage = type == DType::kBf16  ? KvStorage::kBf16
                     : type == DType::kFp8 ? KvStorage::kFp8
                                           : KvStorage::kNvfp4,
          .key_scale = layer.key_scale,
          .value_scale = layer.value_scale};
}

// Ranks exchange only the sum of the squares. All have as many heads, and each head is on as many ranks.
void StepOps::NormaliseAcrossHeads(const AttentionLayer& layer, const Vector& query_norm,
                                   const Vector& key_norm, Rows qkv) {
  const auto norm = [&](int item) -> const Vector& { return item % 2 == 0 ? query_norm : key_norm; };
  const auto values = [&](int item) { return qkv[item / 2] + ptrdiff_t{item % 2} * query_norm.size; };
  const int items = 2 * num_rows();
  const int ranks = collectives_.shard().ranks;
  if (ranks == 1) {
    return threads_.ForRows(
        items, [&](int item) { Normalise(norm(item), layer.norm_epsilon, values(item), values(item)); });
  }
  std::vector<float> squares(items);
  threads_.ForRows(items, [&](int item) {
    squares[item] = std::inner_product(values(item), values(item) + norm(item).size, values(item), 0.0F);
  });
  collectives_.Sum(squares);
  threads_.ForRows(items, [&](int item) {
    const int size = norm(item).size;
    const float factor = 1 / std::sqrt(squares[item] / static_cast<float>(size * ranks) + layer.norm_epsilon);
    std::transform(values(item), values(item) + size, FloatsOf(norm(item)), values(item),
                   [factor](float value, float weight) { return value * factor * weight; });
  });
}

void StepOps::StoreKv(const AttentionLayer& layer, Activation qkv) {
  if (layer.norms_span_heads && layer.query_norm && layer.key_norm)
    NormaliseAcrossHeads(layer, *layer.query_norm, *layer.key_norm, RowsOf(qkv));
  const int group_size = layer.num_heads / layer.num_kv_heads;
  ForEachRow([&](int row) {
    const Span* span = &SpanOf(row);
    const int position = PositionOf(row);
    const auto head = [&](ptrdiff_t index) { return RowsOf(qkv)[row] + index * layer.head_dim; };
    for (int kv_head = 0; kv_head < layer.num_kv_heads; ++kv_head) {
      kernels_.rotate_and_store({.queries = head(ptrdiff_t{kv_head} * group_size),
                                 .group_size = group_size,
                                 .key = head(layer.num_heads + kv_head),
                                 .value = head(layer.num_heads + layer.num_kv_heads + kv_head),
                                 .query_norm = layer.norms_span_heads ? nullptr : FloatsOf(layer.query_norm),
                                 .key_norm = layer.norms_span_heads ? nullptr : FloatsOf(layer.key_norm),
                                 .value_norm = FloatsOf(layer.value_norm),
                                 .norm_epsilon = layer.norm_epsilon,
                                 .cos_sin = static_cast<const float*>(layer.rope.data) +
                                            ptrdiff_t{position} * layer.rope.rotary_dim,
                                 .rotary_dim = layer.rope.rotary_dim,
                                 .pair_distance = layer.pair_distance,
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
    kernels_.attend(
        {.queries = qkv.From(span.first_row, first_column),
         .group_size = group_size,
         .first_position = span.first_position,
         .first_query = run.first_query,
         .num_queries = run.num_queries,
         .window = group.kind == CacheGroup::Kind::kWindow ? group.window_tokens : 0,
         .hides_first_position = layer.hides_first_position,
         .scale = layer.scale,
         .score_cap = layer.score_cap,
         .sinks = layer.sinks ? FloatsOf(*layer.sinks) + ptrdiff_t{kv_head} * group_size : nullptr,
         .kv = CacheOf(layer, run.span, kv_head),
         .workspace = memory_.attention_workspaces[thread],
         .out = out.From(span.first_row, first_column)});
  });
}

}  // namespace baton::cpu
