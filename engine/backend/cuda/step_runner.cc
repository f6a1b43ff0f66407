#include "engine/backend/cuda/step_runner.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <utility>

#include "absl/memory/memory.h"
#include "base/status.h"
#include "engine/backend/cuda/rank_collectives.h"
#include "kernels/cuda/copy_blocks.h"

namespace baton::cuda {
namespace {

// Steps of generated rows alone replay a graph. Beyond these sizes, launching takes less time than computing.
constexpr std::array kGraphRows = {4, 8, 16, 32, 40, 48, 64, 96, 128, 192, 256, 320, 384, 448, 512};

// One row that uses every kernel apart from the other kind of attention. A prompt's comes first.
StepPlan WarmUpPlan(const KvLayout& layout, bool is_prompt, bool with_adapter) {
  return {.copies = std::vector<BlockCopy>(layout.groups.empty() ? 0 : 1),
          .tokens = {is_prompt ? 0 : PendingToken(0)},
          .spans = {{.num_rows = 1, .is_prompt = is_prompt, .adapter = with_adapter ? 0 : -1}},
          .tables = std::vector(layout.groups.size(), BlockTables{.starts = {0, 1}, .blocks = {0}}),
          .logit_rows = {0},
          .samples = {{.top_logprobs = 0}},
          .rollbacks = std::vector<Rollback>(is_prompt ? 0 : 1)};
}

absl::StatusOr<std::chrono::nanoseconds> TimeBetween(const OwnedEvent& first, const OwnedEvent& second) {
  float ms = 0;
  ABSL_RETURN_IF_ERROR(CudaStatus(cudaEventElapsedTime(&ms, first.get(), second.get()), "timing a step"));
  return std::chrono::round<std::chrono::nanoseconds>(std::chrono::duration<double, std::milli>(ms));
}

}  // namespace

absl::StatusOr<std::unique_ptr<StepRunner>> StepRunner::Create(Passes passes, const PassContext& context,
                                                               const StepLimits& limits, DeviceArena& arena) {
  auto runner = absl::WrapUnique(new StepRunner(std::move(passes), context));
  ABSL_RETURN_IF_ERROR(runner->Allocate(limits, arena));
  ABSL_RETURN_IF_ERROR(runner->CaptureGraphs(limits));
  ABSL_RETURN_IF_ERROR(runner->WarmUp());
  return runner;
}

StepRunner::StepRunner(Passes passes, const PassContext& context)
    : passes_(std::move(passes)), context_(context), reported_expert_rows_(context.counted_experts) {}

absl::Status StepRunner::Allocate(const StepLimits& limits, DeviceArena& arena) {
  max_step_bytes_ = context_.packer->MaxBytes();
  ABSL_ASSIGN_OR_RETURN(device_step_, arena.Allocate<std::byte>(max_step_bytes_, "a step's tables"));
  context_.step = device_step_;
  max_mask_words_ = static_cast<size_t>(limits.max_samples) * MaskWords(context_.sampler->vocab_size());
  ABSL_ASSIGN_OR_RETURN(masks_, AllocatePinned(max_mask_words_ * sizeof(uint32_t), "token masks"));
  for (Slot& slot : slots_) {
    ABSL_ASSIGN_OR_RETURN(slot.upload, AllocatePinned(max_step_bytes_, "a step's tables"));
    ABSL_ASSIGN_OR_RETURN(slot.output, SamplerOutput::Create(limits.max_samples));
    if (context_.counted_experts > 0) {
      ABSL_ASSIGN_OR_RETURN(slot.expert_rows,
                            AllocatePinned(context_.counted_experts * sizeof(uint32_t), "experts' loads"));
    }
    ABSL_ASSIGN_OR_RETURN(slot.started, NewEvent(cudaEventDefault));
    ABSL_ASSIGN_OR_RETURN(slot.finished, NewEvent(cudaEventDefault));
  }
  return absl::OkStatus();
}

absl::Status StepRunner::CaptureGraphs(const StepLimits& limits) {
  for (const int bucket : kGraphRows) {
    const int rows = std::min(bucket, limits.max_rows);
    PassShape shape{.rows = rows,
                    .logit_rows = std::min(rows, limits.max_samples),
                    .generated_rows = rows,
                    .end_position = limits.max_positions};
    const auto capture = [&](const ForwardPass& pass) {
      return CaptureGraph(context_.stream.handle, [&] { return EnqueuePass(pass, context_, shape); });
    };
    ABSL_ASSIGN_OR_RETURN(graphs_[rows], capture(passes_.forward));
    if (passes_.guess) {
      ABSL_ASSIGN_OR_RETURN(guessing_graphs_[rows], capture(passes_.guess));
    }
    shape.adapter_tiles = MaxAdapterTiles(rows, context_.adapters->size());
    if (shape.adapter_tiles > 0) {
      ABSL_ASSIGN_OR_RETURN(adapter_graphs_[rows], capture(passes_.forward));
    }
    // With drafts, a step has more rows than spans.
    if (rows == limits.max_rows || rows >= std::max(limits.max_spans, limits.max_samples)) break;
  }
  return absl::OkStatus();
}

// CUDA loads a kernel at its first launch, which may synchronise the device.
absl::Status StepRunner::WarmUp() {
  for (const bool is_prompt : {true, false}) {
    const bool with_adapter = is_prompt && context_.adapters->size() > 0;
    ABSL_RETURN_IF_ERROR(Launch(WarmUpPlan(context_.packer->layout(), is_prompt, with_adapter)));
    ABSL_RETURN_IF_ERROR(Wait().status());
  }
  if (passes_.guess) {
    StepPlan plan = WarmUpPlan(context_.packer->layout(), /*is_prompt=*/false, /*with_adapter=*/false);
    plan.is_guessing = true;
    ABSL_RETURN_IF_ERROR(Launch(plan));
    ABSL_RETURN_IF_ERROR(Wait().status());
  }
  last_logit_rows_ = 0;
  return absl::OkStatus();
}

absl::Status StepRunner::EnqueueRollBack(const PackedStep& step) const {
  const RollBackParams params{.rollbacks = step.rollbacks,
                              .drafts = step.earlier_drafts.data,
                              .previous_draws = context_.sampler->last_tokens(),
                              .step = StepListsIn(device_step_),
                              .groups = GroupListsIn(device_step_, 0),
                              .num_groups = static_cast<int>(context_.packer->layout().groups.size()),
                              .samples = step.samples.data,
                              .edits = step.edits.data};
  return CudaStatus(LaunchRollBack(params, context_.stream), "judging drafts");
}

absl::Status StepRunner::EnqueueForward(const PassShape& shape, bool is_guessing) const {
  const std::map<int, OwnedGraph>& graphs = is_guessing               ? guessing_graphs_
                                            : shape.adapter_tiles > 0 ? adapter_graphs_
                                                                      : graphs_;
  const auto graph = graphs.lower_bound(shape.rows);
  if (graph == graphs.end() || !shape.prompt_groups.empty())
    return EnqueuePass(is_guessing ? passes_.guess : passes_.forward, context_, shape);
  return CudaStatus(cudaGraphLaunch(graph->second.get(), context_.stream.handle), "launching a graph");
}

absl::Status StepRunner::EnqueueSampling(std::span<const Sample> samples, const PackedStep& step,
                                         Slot& slot) const {
  const auto* masks = reinterpret_cast<const uint32_t*>(masks_.get());
  if (context_.shard.leads()) {
    ABSL_RETURN_IF_ERROR(context_.sampler->Enqueue(samples, step, masks, slot.output));
  }
  if (context_.collectives != nullptr) {
    const std::span tokens(context_.sampler->last_tokens(), samples.size());
    ABSL_RETURN_IF_ERROR(context_.collectives->MeetAndShare(std::as_writable_bytes(tokens)));
  }
  if (context_.counted_experts > 0) {
    ABSL_RETURN_IF_ERROR(CudaStatus(cudaMemcpyAsync(slot.expert_rows.get(), context_.expert_rows,
                                                    context_.counted_experts * sizeof(uint32_t),
                                                    cudaMemcpyDeviceToHost, context_.stream.handle),
                                    "reading experts' loads"));
  }
  return CudaStatus(cudaEventRecord(slot.finished.get(), context_.stream.handle), "marking a step's end");
}

absl::Status StepRunner::Launch(const StepPlan& plan) {
  if (unsampled_) return absl::FailedPreconditionError("the step before is waiting for its masks");
  if (launched_ - waited_ == Backend::kMaxStepsInFlight) {
    return absl::FailedPreconditionError(
        absl::StrCat(Backend::kMaxStepsInFlight, " steps are in flight already; wait for one"));
  }
  Slot& slot = slots_[launched_ % slots_.size()];
  ABSL_ASSIGN_OR_RETURN(const PackedStep step,
                        context_.packer->Pack(plan, {slot.upload.get(), max_step_bytes_}, device_step_));

  const Stream stream = context_.stream;
  ABSL_RETURN_IF_ERROR(CudaStatus(
      cudaMemcpyAsync(device_step_, slot.upload.get(), step.bytes, cudaMemcpyHostToDevice, stream.handle),
      "uploading a step"));
  ABSL_RETURN_IF_ERROR(
      CudaStatus(cudaEventRecord(slot.started.get(), stream.handle), "marking a step's start"));
  ABSL_RETURN_IF_ERROR(CudaStatus(
      LaunchCopyBlocks({context_.pool, step.copies.data, step.copies.size}, stream), "copying blocks"));
  ABSL_RETURN_IF_ERROR(EnqueueRollBack(step));
  ABSL_RETURN_IF_ERROR(EnqueueForward(step.shape, plan.is_guessing));
  if (plan.needs_masks() && context_.shard.leads()) {
    unsampled_ = {plan.samples, step};
  } else {
    ABSL_RETURN_IF_ERROR(EnqueueSampling(plan.samples, step, slot));
  }
  last_logit_rows_ = step.shape.logit_rows;
  ++launched_;
  return absl::OkStatus();
}

absl::Status StepRunner::SupplyMasks(std::span<const uint32_t> masks) {
  const std::optional<Unsampled> unsampled = std::exchange(unsampled_, std::nullopt);
  if (!unsampled || launched_ - waited_ != 1 || masks.size() > max_mask_words_) {
    return absl::FailedPreconditionError("these masks do not fit the oldest step in flight");
  }
  std::memcpy(masks_.get(), masks.data(), masks.size_bytes());
  return EnqueueSampling(unsampled->samples, unsampled->step, slots_[waited_ % slots_.size()]);
}

std::vector<int32_t> StepRunner::TakeExpertRows(const Slot& slot) {
  const auto* totals = reinterpret_cast<const uint32_t*>(slot.expert_rows.get());
  std::vector<int32_t> rows(reported_expert_rows_.size());
  for (size_t expert = 0; expert < rows.size(); ++expert)
    rows[expert] =
        static_cast<int32_t>(totals[expert] - std::exchange(reported_expert_rows_[expert], totals[expert]));
  return rows;
}

absl::StatusOr<StepResult> StepRunner::Wait() {
  if (waited_ == launched_) return absl::FailedPreconditionError("no step is in flight");
  const Slot& slot = slots_[waited_ % slots_.size()];
  // This spins: an interrupt's delay would be added to every token.
  ABSL_RETURN_IF_ERROR(CudaStatus(cudaEventSynchronize(slot.finished.get()), "running a step"));
  StepResult result = slot.output.Read();
  result.expert_rows = TakeExpertRows(slot);
  ABSL_ASSIGN_OR_RETURN(result.busy, TimeBetween(slot.started, slot.finished));
  if (waited_ > 0) {
    const Slot& before = slots_[(waited_ - 1) % slots_.size()];
    ABSL_ASSIGN_OR_RETURN(result.idle, TimeBetween(before.finished, slot.started));
  }
  ++waited_;
  return result;
}

}  // namespace baton::cuda
