// Runs a started back end's steps: one upload, the forward pass from a graph or launch by launch, then
// sampling.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "engine/backend/backend.h"
#include "engine/backend/cuda/cuda_ops.h"
#include "engine/backend/cuda/resources.h"
#include "engine/backend/cuda/sampler.h"
#include "engine/backend/cuda/step_packer.h"
#include "engine/core/step.h"

namespace baton::cuda {

struct Passes {
  ForwardPass forward;
  ForwardPass guess;  // Null without a drafting model.
};

// Launch, SupplyMasks and Wait follow Backend's contract.
class StepRunner {
 public:
  // Supplies `context.step` itself. Captures the graphs and runs every kernel once, which overwrites block 0
  // of each cache group.
  static absl::StatusOr<std::unique_ptr<StepRunner>> Create(Passes passes, const PassContext& context,
                                                            const StepLimits& limits, DeviceArena& arena);

  absl::Status Launch(const StepPlan& plan);
  absl::Status SupplyMasks(std::span<const uint32_t> masks);
  absl::StatusOr<StepResult> Wait();

  int last_logit_rows() const { return last_logit_rows_; }

 private:
  // The host's side of one step in flight. The device's side needs no second copy, since steps run in order.
  struct Slot {
    PinnedBuffer upload;
    SamplerOutput output;
    PinnedBuffer expert_rows;  // PassContext::expert_rows at the end of the step.
    OwnedEvent started;
    OwnedEvent finished;
  };

  // A step whose forward pass has been enqueued, and whose sampling has not.
  struct Unsampled {
    std::vector<Sample> samples;
    PackedStep step;
  };

  StepRunner(Passes passes, const PassContext& context);

  absl::Status Allocate(const StepLimits& limits, DeviceArena& arena);
  absl::Status CaptureGraphs(const StepLimits& limits);
  absl::Status WarmUp();
  absl::Status EnqueueRollBack(const PackedStep& step) const;
  absl::Status EnqueueForward(const PassShape& shape, bool is_guessing) const;
  absl::Status EnqueueSampling(std::span<const Sample> samples, const PackedStep& step, Slot& slot) const;
  std::vector<int32_t> TakeExpertRows(const Slot& slot);

  Passes passes_;
  PassContext context_;
  std::byte* device_step_ = nullptr;
  size_t max_step_bytes_ = 0;
  // By the most rows that each serves. A step with no adapter pays nothing for the worker's having some.
  std::map<int, OwnedGraph> graphs_;
  std::map<int, OwnedGraph> adapter_graphs_;
  std::map<int, OwnedGraph> guessing_graphs_;

  // One to spare, so that a step's end can still be read when the next one is waited for.
  std::array<Slot, Backend::kMaxStepsInFlight + 1> slots_;
  std::optional<Unsampled> unsampled_;
  PinnedBuffer masks_;  // One will do, since they are supplied only once the step before has finished.
  size_t max_mask_words_ = 0;
  std::atomic<uint64_t> launched_ = 0;
  std::atomic<uint64_t> waited_ = 0;
  int last_logit_rows_ = 0;
  std::vector<uint32_t> reported_expert_rows_;
};

}  // namespace baton::cuda
