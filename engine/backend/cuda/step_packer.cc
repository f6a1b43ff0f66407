#include "engine/backend/cuda/step_packer.h"

#include <algorithm>
#include <cstring>
#include <string_view>
#include <utility>

#include "base/numbers.h"
#include "base/status.h"
#include "kernels/sampling_math.h"

namespace baton::cuda {
namespace {

static_assert(kMaxTopLogprobs <= kMaxTopTokens);
static_assert(PendingSample(-3) == 2, "GatherRows reads pending tokens in this form");

constexpr size_t kArrayAlignment = 16;

template <typename T>
size_t ArrayBytes(size_t count) {
  return RoundUp(count * sizeof(T), kArrayAlignment);
}

// Appends arrays to a buffer. Past its end, it only counts their bytes.
class ArrayWriter {
 public:
  ArrayWriter(std::span<std::byte> host, const std::byte* device, size_t used)
      : host_(host), device_(device), used_(used) {}

  template <typename T>
  DeviceList<T> Add(const std::vector<T>& values) {
    const size_t start = std::exchange(used_, used_ + ArrayBytes<T>(values.size()));
    if (values.empty() || used_ > host_.size()) return {};
    std::memcpy(host_.data() + start, values.data(), values.size() * sizeof(T));
    return {reinterpret_cast<const T*>(device_ + start), static_cast<int>(values.size())};
  }

  template <typename From, typename Convert>
  auto AddEach(const std::vector<From>& values, Convert convert) {
    std::vector<decltype(convert(values[0]))> converted(values.size());
    std::ranges::transform(values, converted.begin(), convert);
    return Add(converted);
  }

  size_t used() const { return used_; }

 private:
  std::span<std::byte> host_;
  const std::byte* device_;
  size_t used_;
};

SampleSpec ToSpec(const Sample& sample) {
  return {.noise_key = NoiseKey(sample.seed, sample.choice, sample.position),
          .logit_row = sample.logit_row,
          .forced_token = sample.forced_token,
          .top_logprobs = std::min(sample.top_logprobs, kMaxTopLogprobs),
          .temperature = sample.temperature,
          .top_k = sample.top_k,
          .top_p = sample.top_p,
          .min_p = sample.min_p,
          .penalties = {sample.repetition_penalty, sample.frequency_penalty, sample.presence_penalty},
          .first_edit = sample.first_edit,
          .num_edits = sample.num_edits,
          .uncounted_sample = sample.uncounted_token < 0 ? PendingSample(sample.uncounted_token) : -1,
          .mask = sample.mask};
}

TokenEdit ToEdit(const LogitEdit& edit) {
  return {edit.token, edit.bias, edit.in_prompt, edit.times_generated};
}

std::vector<RowPlace> PlaceRows(const StepPlan& plan, const BlockTables& tables, int tokens_per_block) {
  std::vector<RowPlace> places;
  places.reserve(plan.tokens.size());
  for (int i = 0; i < std::ssize(plan.spans); ++i) {
    const Span& span = plan.spans[i];
    const std::span<const int32_t> table = tables.Of(i);
    for (int position = span.first_position; position < span.first_position + span.num_rows; ++position) {
      places.push_back({position, table[position / tokens_per_block]});
    }
  }
  return places;
}

std::vector<int32_t> PositionsOfRows(const StepPlan& plan) {
  std::vector<int32_t> positions;
  for (const Span& span : plan.spans) {
    for (int row = 0; row < span.num_rows; ++row) positions.push_back(span.first_position + row);
  }
  return positions;
}

std::vector<int32_t> TableStartsOfRows(const StepPlan& plan, const BlockTables& tables) {
  std::vector<int32_t> starts;
  for (size_t i = 0; i < plan.spans.size(); ++i)
    starts.insert(starts.end(), plan.spans[i].num_rows, tables.starts[i]);
  return starts;
}

std::vector<AttentionSpan> SpansOfKind(const StepPlan& plan, const BlockTables& tables, bool is_prompt) {
  std::vector<AttentionSpan> spans;
  for (size_t i = 0; i < plan.spans.size(); ++i) {
    const Span& span = plan.spans[i];
    if (span.is_prompt == is_prompt) {
      spans.push_back({span.first_row, span.num_rows, span.first_position, tables.starts[i]});
    }
  }
  // Generated spans come first.
  for (const Rollback& rollback : plan.rollbacks) {
    if (!is_prompt) spans[rollback.span].may_move_back = rollback.num_drafts;
  }
  return spans;
}

SpanRollback ToSpanRollback(const Rollback& rollback, const StepPlan& plan) {
  const Span& span = plan.spans[rollback.span];
  const Sample& sample = plan.samples[rollback.first_sample];
  return {.seed = sample.seed,
          .choice = sample.choice,
          .first_row = span.first_row,
          .num_rows = span.num_rows,
          .first_sample = rollback.first_sample,
          .sample_position = sample.position,
          .first_draft = rollback.first_draft,
          .num_drafts = rollback.num_drafts};
}

std::vector<AdapterTile> TileAdapters(const StepPlan& plan) {
  if (!plan.has_adapters()) return {};
  std::vector<int32_t> slots;
  for (const Span& span : plan.spans) slots.insert(slots.end(), span.num_rows, span.adapter);
  return PlanAdapterTiles(slots);
}

absl::Status CheckAtMost(std::string_view what, size_t count, int limit) {
  if (std::cmp_less_equal(count, limit)) return absl::OkStatus();
  return InvalidArgument("a step has ", count, " ", what, " but the back end was made for ", limit);
}

}  // namespace

StepPacker::StepPacker(const StepLimits& limits, KvLayout layout, std::set<int> groups,
                       std::map<int, GroupAttention> attention, int adapter_slots)
    : limits_(limits),
      layout_(std::move(layout)),
      groups_(std::move(groups)),
      attention_(std::move(attention)),
      adapter_slots_(adapter_slots) {}

size_t StepPacker::MaxBytes() const {
  const size_t rows = limits_.max_rows;
  const size_t spans = limits_.max_spans;
  size_t bytes = HeaderBytes() + 2 * ArrayBytes<int32_t>(rows) + ArrayBytes<int32_t>(limits_.max_samples) +
                 ArrayBytes<SampleSpec>(limits_.max_samples) + ArrayBytes<TokenEdit>(limits_.max_edits) +
                 ArrayBytes<SpanRollback>(spans) + ArrayBytes<int32_t>(limits_.max_samples) +
                 ArrayBytes<AdapterTile>(MaxAdapterTiles(limits_.max_rows, adapter_slots_));
  for (const CacheGroup& cache : layout_.groups) bytes += ArrayBytes<PoolCopy>(cache.num_blocks);
  for (const int group : groups_) {
    bytes += ArrayBytes<RowPlace>(rows) + ArrayBytes<int32_t>(rows) +
             ArrayBytes<int32_t>(spans * layout_.groups[group].BlocksFor(limits_.max_positions));
  }
  for (const auto& [group, attention] : attention_) {
    const size_t query_groups =
        spans + rows * attention.heads.heads_per_kv() / attention.decode.group_queries;
    const size_t queues = attention.decode.num_queues;
    bytes += ArrayBytes<QueryGroup>(query_groups) + ArrayBytes<int32_t>(queues + 1) +
             ArrayBytes<DecodeTask>(2 * query_groups + queues) +
             ArrayBytes<DecodeMerge>(
                 std::min<size_t>(attention.decode.max_partials / 2, rows * attention.heads.heads_per_kv()));
  }
  return bytes;
}

absl::Status StepPacker::CheckLimits(const StepPlan& plan) const {
  if (plan.tokens.empty() || plan.tables.size() != layout_.groups.size()) {
    return InvalidArgument("a step needs at least one row, and block tables for ", layout_.groups.size(),
                           " cache groups");
  }
  ABSL_RETURN_IF_ERROR(CheckAtMost("rows", plan.tokens.size(), limits_.max_rows));
  ABSL_RETURN_IF_ERROR(CheckAtMost("spans", plan.spans.size(), limits_.max_spans));
  ABSL_RETURN_IF_ERROR(CheckAtMost("logit rows", plan.logit_rows.size(), limits_.max_samples));
  ABSL_RETURN_IF_ERROR(CheckAtMost("samples", plan.samples.size(), limits_.max_samples));
  ABSL_RETURN_IF_ERROR(CheckAtMost("logit edits", plan.edits.size(), limits_.max_edits));
  for (const Span& span : plan.spans) {
    ABSL_RETURN_IF_ERROR(
        CheckAtMost("positions", span.first_position + span.num_rows, limits_.max_positions));
    ABSL_RETURN_IF_ERROR(CheckAtMost("adapter slots", span.adapter + 1, adapter_slots_));
  }
  return absl::OkStatus();
}

absl::StatusOr<PackedStep> StepPacker::Pack(const StepPlan& plan, std::span<std::byte> host,
                                            const std::byte* device) const {
  ABSL_RETURN_IF_ERROR(CheckLimits(plan));
  ArrayWriter writer(host, device, HeaderBytes());
  const StepLists step_lists{writer.Add(plan.tokens), writer.Add(PositionsOfRows(plan)),
                             writer.Add(plan.logit_rows), writer.Add(TileAdapters(plan))};
  std::memset(host.data(), 0, HeaderBytes());
  std::memcpy(host.data(), &step_lists, sizeof(step_lists));

  PackedStep step;
  step.shape = {.rows = static_cast<int>(plan.tokens.size()),
                .logit_rows = static_cast<int>(plan.logit_rows.size()),
                .adapter_tiles = step_lists.adapter_tiles.size};
  if (std::ranges::any_of(plan.spans, &Span::is_prompt))
    step.shape.prompt_groups.resize(layout_.groups.size());

  for (const Span& span : plan.spans) {
    step.shape.generated_rows += span.is_prompt ? 0 : span.num_rows;
    step.shape.end_position = std::max(step.shape.end_position, span.first_position + span.num_rows);
  }

  for (const int group : groups_) {
    const BlockTables& tables = plan.tables[group];
    const int tokens_per_block = layout_.groups[group].tokens_per_block;
    GroupLists lists{tokens_per_block, writer.Add(PlaceRows(plan, tables, tokens_per_block)),
                     writer.Add(tables.blocks), writer.Add(TableStartsOfRows(plan, tables))};
    if (const auto attention = attention_.find(group); attention != attention_.end()) {
      const auto& [heads, window, resources, prompt_group_queries] = attention->second;
      const DecodePlan decode =
          PlanDecode(SpansOfKind(plan, tables, /*is_prompt=*/false), heads, window, resources);
      lists.queue_starts = writer.Add(decode.queue_starts);
      lists.tasks = writer.Add(decode.tasks);
      lists.merges = writer.Add(decode.merges);
      if (!step.shape.prompt_groups.empty()) {
        step.shape.prompt_groups[group] =
            writer.Add(PlanPrefill(SpansOfKind(plan, tables, /*is_prompt=*/true), heads.heads_per_kv(),
                                   window, prompt_group_queries));
      }
    }
    std::memcpy(host.data() + sizeof(StepLists) + group * sizeof(lists), &lists, sizeof(lists));
  }

  step.copies = writer.AddEach(plan.copies, [&](const BlockCopy& copy) {
    return PoolCopy{layout_.BlockOffset(copy.group, copy.source),
                    layout_.BlockOffset(copy.group, copy.destination),
                    layout_.groups[copy.group].bytes_per_block};
  });
  step.samples = writer.AddEach(plan.samples, ToSpec);
  step.edits = writer.AddEach(plan.edits, ToEdit);
  step.rollbacks = writer.AddEach(plan.rollbacks,
                                  [&](const Rollback& rollback) { return ToSpanRollback(rollback, plan); });
  step.earlier_drafts = writer.Add(plan.earlier_drafts);
  step.bytes = writer.used();
  if (step.bytes > host.size()) {
    return InvalidArgument("a step's tables take ", step.bytes, " bytes but its limits allow ", host.size());
  }
  return step;
}

}  // namespace baton::cuda
