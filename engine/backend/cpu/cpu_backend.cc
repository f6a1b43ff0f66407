#include "engine/backend/cpu/cpu_backend.h"

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <mutex>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "engine/backend/cpu/arena.h"
#include "engine/backend/cpu/collectives.h"
#include "engine/backend/cpu/shape_check.h"
#include "engine/backend/cpu/step_ops.h"
#include "engine/backend/cpu/step_sampler.h"
#include "engine/backend/cpu/thread_pool.h"
#include "engine/backend/cpu/weights.h"
#include "engine/core/rollback.h"
#include "kernels/cpu/kernels.h"

namespace baton {
namespace cpu {
namespace {

using Clock = std::chrono::steady_clock;

// More would only take memory bandwidth from steps.
constexpr int kMaxCopyThreads = 4;

// The workspaces are sized by the limits, so a plan beyond them would write out of bounds.
void CheckWithinLimits(const StepPlan& plan, const BackendOptions& options) {
  CHECK_LE(std::ssize(plan.tokens), options.limits.max_rows);
  CHECK_LE(std::ssize(plan.logit_rows), options.limits.max_samples);
  for (const TokenId token : plan.tokens) CHECK_LT(token, options.vocab_size);
  for (const Span& span : plan.spans)
    CHECK_LE(span.first_position + span.num_rows, options.limits.max_positions);
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(const BackendOptions& options, std::unique_ptr<ThreadPool> threads)
      : options_(options),
        threads_(std::move(threads)),
        weights_(kernels_.panel_outputs, arena_, *threads_),
        collectives_(kernels_, options.shard, options.exchange),
        sampler_(options.vocab_size, *threads_) {}

  // Comes first, so that Memory() counts them by the time the pool is sized.
  absl::Status AllocateWorkspaces() {
    ABSL_ASSIGN_OR_RETURN(
        memory_.attention_workspaces,
        AllocateRows(threads_->size(), AttentionWorkspaceFloats(options_.head_dim), "attention"));
    ABSL_ASSIGN_OR_RETURN(memory_.logits,
                          AllocateRows(options_.limits.max_samples, options_.vocab_size, "logits"));
    return sampler_.AllocateWorkspaces(arena_);
  }

  BackendInfo Info() const override {
    const int threads = threads_->size();
    return {.device = absl::StrCat("cpu (", kernels_.target, ", ", threads,
                                   threads == 1 ? " thread)" : " threads)"),
            .numerics_id = absl::StrCat("cpu-v", kKernelsVersion, "-", kernels_.target),
            .kv_tile_format = "keys-transposed-by-16",
            .decode_matches_prefill = true,
            .pool_is_on_gpu = false};
  }

  MemoryUse Memory() const override { return arena_.Use(); }

  absl::StatusOr<Matrix> LoadMatrix(std::span<const HostTensor> parts) override {
    return weights_.LoadMatrix(parts);
  }

  absl::StatusOr<Matrix> LoadFp8Matrix(std::span<const HostTensor> parts, MatrixFormat format,
                                       std::span<const float> scales) override {
    return weights_.LoadFp8Matrix(parts, format, scales);
  }

  absl::StatusOr<Matrix> LoadPackedMatrix(std::span<const PackedTensor> parts) override {
    return weights_.LoadPackedMatrix(parts);
  }

  absl::StatusOr<Matrix> Quantize(const Matrix& matrix) override { return weights_.Quantize(matrix); }

  absl::StatusOr<Vector> LoadVector(std::span<const HostTensor> parts) override {
    return weights_.LoadVector(parts);
  }

  absl::StatusOr<Matrix> RandomMatrix(int rows, int columns, float amplitude, uint64_t seed) override {
    return weights_.RandomMatrix(rows, columns, amplitude, seed);
  }

  absl::StatusOr<RopeTable> LoadRopeTable(std::span<const float> cos_sin, int rotary_dim) override {
    const int64_t needed = int64_t{options_.limits.max_positions} * rotary_dim;
    if (std::ssize(cos_sin) < needed) {
      return InvalidArgument("the rotary table has ", cos_sin.size(), " values but needs ", needed);
    }
    ABSL_ASSIGN_OR_RETURN(float* table, arena_.Allocate<float>(cos_sin.size(), "the rotary table"));
    std::ranges::copy(cos_sin, table);
    return RopeTable{.data = table, .rotary_dim = rotary_dim};
  }

  absl::StatusOr<Activation> NewActivation(int width) override {
    ABSL_ASSIGN_OR_RETURN(const Rows rows, AllocateRows(options_.limits.max_rows, width, "activations"));
    return Activation{.data = rows.data, .width = width};
  }

  absl::Status AllocateHostPool(uint64_t bytes) override {
    ABSL_ASSIGN_OR_RETURN(host_pool_, arena_.Allocate<std::byte>(bytes, "--kv-offloading-size"));
    ABSL_ASSIGN_OR_RETURN(copy_threads_, ThreadPool::Create(std::min(threads_->size(), kMaxCopyThreads)));
    return absl::OkStatus();
  }

  absl::Status AllocateAdapters(int slots, int64_t slot_values) override {
    ABSL_ASSIGN_OR_RETURN(memory_.adapters, arena_.Allocate<Bf16>(slots * slot_values,
                                                                  "--max-loras adapters of --max-lora-rank"));
    memory_.adapter_slot_values = slot_values;
    adapter_slots_ = slots;
    return absl::OkStatus();
  }

  absl::Status WriteAdapter(int slot, std::span<const uint16_t> values) override {
    CHECK(slot >= 0 && slot < adapter_slots_ && std::ssize(values) == memory_.adapter_slot_values);
    std::ranges::copy(values, memory_.adapters + slot * memory_.adapter_slot_values);
    return absl::OkStatus();
  }

  void SetGuessingPass(const ForwardPass& guess) override { guess_ = guess; }

  absl::Status Start(const KvLayout& layout, ForwardPass forward) override {
    const auto both = [&](Ops& ops) {
      forward(ops);
      if (guess_ != nullptr) guess_(ops);
    };
    ABSL_ASSIGN_OR_RETURN(const WorkspaceNeeds needs, CheckShapes(both, layout, options_));
    const int rows = options_.limits.max_rows;
    ABSL_ASSIGN_OR_RETURN(memory_.rounded_inputs, arena_.Allocate<float>(rows * needs.rounded_inputs,
                                                                         "the inputs of quantised products"));
    ABSL_ASSIGN_OR_RETURN(memory_.scratch,
                          arena_.Allocate<float>(rows * needs.scratch, "experts and latent attention"));
    ABSL_ASSIGN_OR_RETURN(memory_.pool, arena_.Allocate<std::byte>(layout.TotalBytes(), "the KV cache"));
    memory_.layout = layout;
    memory_.kv_type = options_.kv_type;
    memory_.vocab_size = options_.vocab_size;
    forward_ = std::move(forward);
    return absl::OkStatus();
  }

  std::span<std::byte> Pool() override {
    return {memory_.pool, memory_.pool == nullptr ? 0 : memory_.layout.TotalBytes()};
  }

  absl::Status Launch(StepPlan plan) override {
    CheckWithinLimits(plan, options_);
    for (const Span& span : plan.spans) CHECK_LT(span.adapter, adapter_slots_);
    const std::scoped_lock lock(mutex_);
    launched_.push_back(std::move(plan));
    return absl::OkStatus();
  }

  absl::Status SupplyMasks(std::span<const uint32_t> masks) override {
    sampler_.SetMasks(masks);
    return absl::OkStatus();
  }

  absl::StatusOr<StepResult> Wait() override {
    CHECK(forward_ != nullptr) << "a step before Start";
    const Clock::time_point started = Clock::now();
    StepPlan plan = TakeOldestPlan();
    Settle(plan, sampler_.last_tokens());
    StepOps ops(kernels_, *threads_, collectives_, memory_, plan);
    ops.CopyBlocks();
    (plan.is_guessing ? guess_ : forward_)(ops);
    last_logit_rows_ = static_cast<int>(plan.logit_rows.size());
    ABSL_ASSIGN_OR_RETURN(StepResult result, SampleForAllRanks(plan));
    result.expert_rows = ops.expert_rows();
    result.idle = started - std::exchange(last_step_end_, Clock::now()).value_or(started);
    result.busy = *last_step_end_ - started;
    return result;
  }

  absl::Status CopyHostBlocks(const HostCopies& copies) override {
    CHECK(host_pool_ != nullptr && memory_.pool != nullptr) << "a copy without both pools";
    const bool offloads = copies.direction == HostCopies::Direction::kOffload;
    const std::byte* source = offloads ? memory_.pool : host_pool_;
    std::byte* destination = offloads ? host_pool_ : memory_.pool;
    copy_threads_->ForEach(static_cast<int>(copies.ranges.size()), [&](int index, int /*thread*/) {
      const ByteRange& range = copies.ranges[index];
      std::memcpy(destination + range.destination_offset, source + range.source_offset, range.bytes);
    });
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<float>> ReadLogits() override {
    std::vector<float> logits;
    for (int row = 0; row < last_logit_rows_; ++row) {
      logits.insert(logits.end(), memory_.logits[row], memory_.logits[row] + options_.vocab_size);
    }
    return logits;
  }

 private:
  absl::StatusOr<Rows> AllocateRows(int rows, int width, std::string_view purpose) {
    ABSL_ASSIGN_OR_RETURN(float* data, arena_.Allocate<float>(rows * RowStride(width), purpose));
    return Rows{data, RowStride(width)};
  }

  absl::StatusOr<StepResult> SampleForAllRanks(const StepPlan& plan) {
    ABSL_RETURN_IF_ERROR(collectives_.status());
    StepResult result = options_.shard.leads() ? sampler_.Run(plan, memory_.logits) : StepResult();
    sampler_.last_tokens().resize(plan.samples.size());
    collectives_.MeetAndShare(std::as_writable_bytes(std::span(sampler_.last_tokens())));
    ABSL_RETURN_IF_ERROR(collectives_.status());
    return result;
  }

  StepPlan TakeOldestPlan() {
    const std::scoped_lock lock(mutex_);
    CHECK(!launched_.empty()) << "Wait without Launch";
    StepPlan plan = std::move(launched_.front());
    launched_.pop_front();
    return plan;
  }

  const BackendOptions options_;
  const Kernels& kernels_ = SupportedKernels().front();
  Arena arena_;
  const std::unique_ptr<ThreadPool> threads_;
  WeightLoader weights_;
  int adapter_slots_ = 0;

  // After Start, these belong to the thread that waits.
  ForwardPass forward_, guess_;
  StepMemory memory_;
  Collectives collectives_;
  StepSampler sampler_;
  int last_logit_rows_ = 0;
  std::optional<Clock::time_point> last_step_end_;

  std::byte* host_pool_ = nullptr;
  std::unique_ptr<ThreadPool> copy_threads_;  // A step may be using `threads_`.

  std::mutex mutex_;  // Guards `launched_`.
  std::deque<StepPlan> launched_;
};

}  // namespace
}  // namespace cpu

absl::StatusOr<std::unique_ptr<Backend>> CreateCpuBackend(const BackendOptions& options) {
  ABSL_ASSIGN_OR_RETURN(auto threads, cpu::ThreadPool::Create(options.threads));
  auto backend = std::make_unique<cpu::CpuBackend>(options, std::move(threads));
  ABSL_RETURN_IF_ERROR(backend->AllocateWorkspaces());
  return backend;
}

}  // namespace baton
