// Step plans for tests that drive a Backend without a scheduler.
#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/backend/backend.h"
#include "engine/core/kv_layout.h"
#include "engine/core/step.h"

namespace baton {

enum class SpanKind : uint8_t { kGenerated, kPrompt };

// The rows of a span that get logits, and a greedy sample each.
enum class LogitsFor : uint8_t { kNoRow, kLastRow, kEveryRow };

// Keeps each sequence's length and block tables. Blocks are handed out at random, so a back end sees them
// shuffled and, once a sequence has been freed, dirty. Misuse, such as filling the pool, is a CHECK failure.
//
//   PlanBuilder builder(layout);
//   const int sequence = builder.NewSequence();
//   builder.AddSpan(sequence, prompt, SpanKind::kPrompt, LogitsFor::kLastRow);
//   ASSERT_OK_AND_ASSIGN(StepResult result, RunStep(backend, builder.TakePlan()));
class PlanBuilder {
 public:
  explicit PlanBuilder(KvLayout layout, uint32_t shuffle_seed = 1);

  int NewSequence();
  // A new sequence with the positions of `original`, whose blocks the current plan copies.
  int CopySequence(int original);
  void FreeSequence(int sequence);

  // Extends `sequence` by `tokens` in the current plan. Generated spans are added before prompt spans.
  void AddSpan(int sequence, std::span<const TokenId> tokens, SpanKind kind, LogitsFor logits);

  // Returns the current plan and starts an empty one.
  StepPlan TakePlan();

 private:
  struct Sequence {
    int length = 0;
    std::vector<std::vector<int32_t>> tables;  // One per cache group.
  };

  int32_t TakeBlock(int group);
  void ReleaseBlock(int group, int32_t& entry);
  void AddBlockTable(int group, Sequence& sequence, int new_length);

  KvLayout layout_;
  std::mt19937 random_;
  std::vector<std::vector<int32_t>> free_blocks_;  // One list per cache group.
  std::vector<Sequence> sequences_;
  StepPlan plan_;
};

// Launches `plan` and waits for it.
absl::StatusOr<StepResult> RunStep(Backend& backend, StepPlan plan);

}  // namespace baton
