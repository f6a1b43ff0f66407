#include "tests/support/backend/plan_builder.h"

#include <numeric>
#include <utility>

#include "absl/log/check.h"
#include "base/status.h"

namespace baton {

PlanBuilder::PlanBuilder(KvLayout layout, uint32_t shuffle_seed)
    : layout_(std::move(layout)), random_(shuffle_seed) {
  for (const CacheGroup& group : layout_.groups) {
    std::vector<int32_t>& blocks = free_blocks_.emplace_back(group.num_blocks);
    std::iota(blocks.begin(), blocks.end(), 0);
  }
}

int PlanBuilder::NewSequence() {
  sequences_.emplace_back().tables.resize(layout_.groups.size());
  return static_cast<int>(sequences_.size()) - 1;
}

int PlanBuilder::CopySequence(int original) {
  Sequence copy = sequences_[original];
  for (int group = 0; group < std::ssize(layout_.groups); ++group) {
    for (int32_t& entry : copy.tables[group]) {
      if (entry == kNoBlock) continue;
      plan_.copies.push_back({.group = group, .source = entry, .destination = TakeBlock(group)});
      entry = plan_.copies.back().destination;
    }
  }
  sequences_.push_back(std::move(copy));
  return static_cast<int>(sequences_.size()) - 1;
}

void PlanBuilder::FreeSequence(int sequence) {
  for (int group = 0; group < std::ssize(layout_.groups); ++group) {
    for (int32_t& entry : sequences_[sequence].tables[group]) ReleaseBlock(group, entry);
  }
}

void PlanBuilder::AddSpan(int sequence, std::span<const TokenId> tokens, SpanKind kind, LogitsFor logits) {
  const Span span{.first_row = static_cast<int32_t>(plan_.tokens.size()),
                  .num_rows = static_cast<int32_t>(tokens.size()),
                  .first_position = sequences_[sequence].length,
                  .is_prompt = kind == SpanKind::kPrompt};
  CHECK_GT(span.num_rows, 0);
  CHECK(span.is_prompt || plan_.spans.empty() || !plan_.spans.back().is_prompt)
      << "generated spans come first";
  plan_.spans.push_back(span);
  plan_.tokens.insert(plan_.tokens.end(), tokens.begin(), tokens.end());

  const int new_length = span.first_position + span.num_rows;
  plan_.tables.resize(layout_.groups.size(), BlockTables{.starts = {0}});
  for (int group = 0; group < std::ssize(layout_.groups); ++group) {
    AddBlockTable(group, sequences_[sequence], new_length);
  }
  sequences_[sequence].length = new_length;

  if (logits == LogitsFor::kNoRow) return;
  for (int row = logits == LogitsFor::kEveryRow ? 0 : span.num_rows - 1; row < span.num_rows; ++row) {
    plan_.samples.push_back({.logit_row = static_cast<int32_t>(plan_.logit_rows.size()),
                             .position = span.first_position + row + 1});
    plan_.logit_rows.push_back(span.first_row + row);
  }
}

StepPlan PlanBuilder::TakePlan() { return std::exchange(plan_, {}); }

int32_t PlanBuilder::TakeBlock(int group) {
  std::vector<int32_t>& blocks = free_blocks_[group];
  CHECK(!blocks.empty()) << "cache group " << group << " has no free block";
  std::swap(blocks[random_() % blocks.size()], blocks.back());
  const int32_t block = blocks.back();
  blocks.pop_back();
  return block;
}

void PlanBuilder::ReleaseBlock(int group, int32_t& entry) {
  if (entry != kNoBlock) free_blocks_[group].push_back(std::exchange(entry, kNoBlock));
}

void PlanBuilder::AddBlockTable(int group, Sequence& sequence, int new_length) {
  const CacheGroup& shape = layout_.groups[group];
  std::vector<int32_t>& table = sequence.tables[group];
  while (std::ssize(table) < shape.BlocksFor(new_length)) table.push_back(TakeBlock(group));
  for (int i = 0; i < shape.FirstBlockNeededAt(sequence.length); ++i) ReleaseBlock(group, table[i]);

  BlockTables& tables = plan_.tables[group];
  tables.blocks.insert(tables.blocks.end(), table.begin(), table.end());
  tables.starts.push_back(static_cast<int32_t>(tables.blocks.size()));
}

absl::StatusOr<StepResult> RunStep(Backend& backend, StepPlan plan) {
  ABSL_RETURN_IF_ERROR(backend.Launch(std::move(plan)));
  return backend.Wait();
}

}  // namespace baton
