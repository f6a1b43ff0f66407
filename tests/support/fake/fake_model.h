// A model whose every token depends on everything that a real one would read: each earlier position through a
// full group, a window through a window group, and unpaged state. One misread block gives other tokens.
#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <vector>

#include "base/byte_range.h"
#include "engine/core/host_copies.h"
#include "engine/core/kv_layout.h"
#include "engine/core/request.h"
#include "engine/core/step.h"

namespace baton {

// Prompts of one `family` are prefixes of one another.
Request MakeRequest(int prompt_tokens, int max_tokens, int family = 0, int choices = 1);

class FakeModel {
 public:
  static constexpr int kVocabSize = 50;
  static constexpr int kFull = 0;
  static constexpr int kWindow = 1;
  static constexpr int kState = 2;
  // The groups' blocks differ in length on purpose. A prefix hit is a multiple of this.
  static constexpr int kResumeInterval = 8;

  // With `pages_state`, which speculation needs, the state is kept in a window. The answers are the same.
  static KvLayout Layout(int tokens, int max_sequences, bool pages_state = false);

  // What `request` must give, computed the obvious way: no blocks, steps or batches.
  // With `generated_differs`, a position's KV depends on whether it was prompt or generated.
  static std::vector<SampledToken> Answer(const Request& request, int choice, bool generated_differs);
  static std::vector<Logprobs> PromptLogprobs(const Request& request);

  FakeModel(KvLayout layout, StepLimits limits, bool generated_differs, int host_tokens = 0);

  // Dies if the plan breaks the contract of step.h. It is its own drafting model, with some guesses spoilt.
  StepResult Run(StepPlan plan, std::span<const uint32_t> masks = {});
  void SpoilOneGuessIn(int guesses) { miss_one_in_ = guesses; }
  void ReportTimes(std::chrono::nanoseconds busy, std::chrono::nanoseconds idle) {
    times_ = {.busy = busy, .idle = idle};
  }
  void CopyFrom(const FakeModel& source, std::span<const ByteRange> ranges);
  // A copy is not atomic: its destinations are spoilt when it begins, and filled when it ends.
  void BeginCopies(const HostCopies& copies);
  void EndCopies(const HostCopies& copies);
  // What a failed read may leave behind.
  void Scribble(std::span<const ByteRange> ranges);

 private:
  void CheckShape(const StepPlan& plan) const;
  uint64_t& Cell(int group, int32_t block, int index);
  SampledToken RunSample(const StepPlan& plan, const Sample& sample, uint64_t output) const;

  KvLayout layout_;
  StepLimits limits_;
  bool generated_differs_;
  int miss_one_in_ = 0;
  StepResult times_;
  std::vector<uint64_t> pool_;
  std::vector<uint64_t> host_pool_;
  std::vector<TokenId> previous_;
  std::span<const uint32_t> masks_;  // During Run.
};

}  // namespace baton
