// The forward pass of one step: each operation is cut into pieces for the threads, and done when it returns.
#pragma once

#include <cstddef>
#include <optional>

#include "absl/functional/function_ref.h"
#include "engine/backend/backend.h"
#include "engine/backend/cpu/thread_pool.h"
#include "engine/core/kv_layout.h"
#include "engine/core/step.h"
#include "kernels/cpu/kernels.h"

namespace baton::cpu {

// The distance between the rows of an activation, or of the logits.
ptrdiff_t RowStride(int width);

// What outlasts a step.
struct StepMemory {
  KvLayout layout;
  DType kv_type = DType::kBf16;
  std::byte* pool = nullptr;
  Rows rounded_inputs;        // Of the FP8 product that is being computed.
  Rows attention_workspaces;  // One for each thread.
  Rows logits;
  Bf16* adapters = nullptr;
  int64_t adapter_slot_values = 0;
};

class StepOps final : public Ops {
 public:
  // The plan's tokens are no longer pending, and the forward pass has passed CheckShapes.
  StepOps(const Kernels& kernels, ThreadPool& threads, const StepMemory& memory, const StepPlan& plan)
      : kernels_(kernels), threads_(threads), memory_(memory), plan_(plan) {}

  void CopyBlocks();

  void Embed(const Matrix& table, Activation out) override;
  void RmsNorm(Activation in, const Vector& weight, float epsilon, Activation out) override;
  void AddRmsNorm(Activation update, Activation residual, const Vector& weight, float epsilon,
                  Activation out) override;
  void Linear(Activation in, const Matrix& weight, const std::optional<Vector>& bias,
              Activation out) override;
  void SiluMultiply(Activation gate_up, Activation out) override;
  void Attention(const AttentionLayer& layer, Activation qkv, Activation out) override;
  void Logits(Activation in, const Matrix& head) override;

 private:
  int num_rows() const { return static_cast<int>(plan_.tokens.size()); }

  const Span& SpanOf(int row) const;

  void ForEachRow(absl::FunctionRef<void(int row)> body);
  Rows RoundToFp8(Activation in, MatrixFormat format);
  void Multiply(Rows in, int rows, const Matrix& weight, const float* bias, Rows out);
  void Adapt(const AdapterSite& site, Rows in, Rows out);
  PagedKv CacheOf(const AttentionLayer& layer, int span, int kv_head) const;
  void RotateAndStore(const AttentionLayer& layer, Rows qkv);
  void Attend(const AttentionLayer& layer, Rows qkv, Rows out);

  const Kernels& kernels_;
  ThreadPool& threads_;
  const StepMemory& memory_;
  const StepPlan& plan_;
};

}  // namespace baton::cpu
