// Turns a step's logits into its tokens.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "base/ids.h"
#include "engine/backend/cpu/arena.h"
#include "engine/backend/cpu/thread_pool.h"
#include "engine/core/step.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/sampler.h"

namespace baton::cpu {

// Also remembers the last step's tokens, for which the next step's PendingTokens stand.
class StepSampler {
 public:
  StepSampler(int vocab_size, ThreadPool& threads) : vocab_size_(vocab_size), threads_(threads) {}

  // Comes before Run.
  absl::Status AllocateWorkspaces(Arena& arena);

  // The tokens of the last Run. A rank that does not sample is given them instead.
  std::vector<TokenId>& last_tokens() { return last_tokens_; }

  // For the next Run.
  void SetMasks(std::span<const uint32_t> masks) { masks_.assign(masks.begin(), masks.end()); }

  // Leaves the logits as they are.
  StepResult Run(const StepPlan& plan, Rows logits);

 private:
  struct Workspace {
    float* edited_logits = nullptr;
    Candidate* candidates = nullptr;
  };

  TokenId Resolve(TokenId token) const;
  void ApplyEdits(const Sample& sample, std::span<const LogitEdit> edits, float* logits) const;
  void ApplyMask(int index, float* logits) const;
  TokenId Draw(const Sample& sample, std::span<const LogitEdit> edits, std::span<const float> logits,
               const Workspace& workspace) const;

  int vocab_size_;
  ThreadPool& threads_;
  std::vector<Workspace> workspaces_;  // One for each thread.
  std::vector<TokenId> last_tokens_;
  std::vector<uint32_t> masks_;
};

}  // namespace baton::cpu
