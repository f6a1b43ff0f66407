// One engine step, as plain data: the scheduler writes a StepPlan, and a back end turns it into a StepResult.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/ids.h"
#include "engine/core/request.h"
#include "engine/core/token_filter.h"

namespace baton {

// A block-table entry that the step never reads or writes, because it lies before the window.
inline constexpr int32_t kNoBlock = -1;

// Steps are planned before the previous one's tokens reach the host. A negative token stands for the token
// that the previous step drew for its sample number `PendingSample(token)`.
constexpr TokenId PendingToken(int sample) { return -1 - sample; }
constexpr int PendingSample(TokenId token) { return -1 - token; }

// Consecutive positions of one sequence. A step has at most one span per sequence, and spans tile its rows in
// order: those of generated positions first, then those of prompt positions.
struct Span {
  int32_t first_row = 0;
  int32_t num_rows = 0;
  int32_t first_position = 0;
  // Whether these are prompt positions; a span never holds both kinds. The attention kernel is chosen by this
  // alone, never by `num_rows`: a prompt span may have one row, and a generated span hundreds (a replay).
  bool is_prompt = false;
  int32_t adapter = -1;  // If not negative, the slot of the LoRA adapter that these rows use.
};

// The block tables of one cache group, for all spans.
struct BlockTables {
  // Entry i of span s, which holds positions from i * tokens_per_block, is blocks[starts[s] + i]. It covers
  // the span's last position. `starts` has one more element than there are spans.
  std::vector<int32_t> starts;
  std::vector<int32_t> blocks;

  std::span<const int32_t> Of(int span) const {
    return std::span(blocks).subspan(starts[span], starts[span + 1] - starts[span]);
  }
};

// A whole-block copy that happens before anything else in the step. No block is both source and destination.
struct BlockCopy {
  int32_t group = 0;
  int32_t source = 0;
  int32_t destination = 0;
};

// What changes one token's logit before sampling. A sample's edits name each token at most once.
struct LogitEdit {
  TokenId token = 0;
  float bias = 0;               // -infinity forbids the token.
  int32_t in_prompt = 0;        // 0 or 1.
  int32_t times_generated = 0;  // Not counting Sample::uncounted_token.
};

// One token to draw, or to score, from one row of logits. kernels/sampling_math.h defines the arithmetic.
struct Sample {
  int32_t logit_row = 0;  // An index into StepPlan::logit_rows. Several samples may share one.

  // If not negative, nothing is drawn: the result is this token with its logprobs.
  TokenId forced_token = -1;
  // How many of the likeliest tokens to report; -1 for no logprobs at all.
  int32_t top_logprobs = -1;

  float temperature = 0;  // 0 is greedy.
  int32_t top_k = 0;      // 0 keeps every token.
  float top_p = 1;
  float min_p = 0;

  uint64_t seed = 0;
  int32_t choice = 0;
  int32_t position = 0;  // Of the token that is drawn.

  float repetition_penalty = 1;
  float frequency_penalty = 0;
  float presence_penalty = 0;
  int32_t first_edit = 0;
  int32_t num_edits = 0;
  // If negative, a PendingToken that counts as generated once more than the edits say (it may have no edit).
  TokenId uncounted_token = 0;
  // If not negative, an index into the step's masks: only that one's tokens may be drawn.
  int32_t mask = -1;
};

// For a span whose sequence had drafts in the previous step. The span is planned as if they all stood, so its
// first token is the PendingToken of the draw after the last of them. The back end judges the drafts by the
// draws before that one, and takes back those that fell: the span and its samples move back by as many
// positions, the PendingToken by as many samples, and the edits no longer count them.
struct Rollback {
  int32_t span = 0;
  int32_t first_sample = 0;  // Each of the span's rows has one.
  int32_t first_draft = 0;   // In StepPlan::earlier_drafts.
  int32_t num_drafts = 0;
};

// How to make one mask. That must wait for the previous step's tokens, so it is done while the device runs
// this step's forward pass.
struct MaskOrder {
  std::shared_ptr<TokenFilter> filter;
  std::vector<TokenId> new_tokens;  // The last may be a PendingToken.
  int32_t earlier_drafts = 0;       // So many before the last may have fallen, as in a Rollback.
  // Whether its one new token is a draft, which follows the order before and which the filter must then
  // forget.
  bool is_draft = false;
};

struct StepPlan {
  std::vector<BlockCopy> copies;
  std::vector<TokenId> tokens;  // One per row; at least one. May be PendingTokens.
  std::vector<Span> spans;
  std::vector<BlockTables> tables;  // One per cache group.
  std::vector<int32_t> logit_rows;  // The rows whose logits are needed, ascending. May be empty.
  std::vector<Sample> samples;
  std::vector<LogitEdit> edits;
  std::vector<Rollback> rollbacks;
  std::vector<TokenId> earlier_drafts;
  std::vector<MaskOrder> masks;  // At most one per logit row. Back ends do not read these.
  bool is_guessing = false;      // The step runs the drafting model's pass, and not the target's.

  bool has_adapters() const {
    return std::ranges::any_of(spans, [](const Span& span) { return span.adapter >= 0; });
  }
  bool needs_masks() const {
    return std::ranges::any_of(samples, [](const Sample& sample) { return sample.mask >= 0; });
  }
};

struct StepResult {
  std::vector<SampledToken> tokens;  // One per sample.
  std::vector<int32_t> dead_ends;    // The masks whose filters allowed no token, ascending.
  // By the device's clock: how long it computed this step, and how long it had computed nothing before that.
  std::chrono::nanoseconds busy{};
  std::chrono::nanoseconds idle{};
  std::vector<int32_t> expert_rows;  // How many rows chose each expert, summed over the layers.
};

// What no StepPlan exceeds, so that a back end can size its workspace once.
struct StepLimits {
  int max_rows = 0;
  int max_spans = 0;
  int max_samples = 0;  // Bounds logit_rows too.
  int max_edits = 0;
  int max_positions = 0;  // Every position is below this.
};

}  // namespace baton
