#include "engine/backend/cuda/pass.h"

#include <span>
#include <utility>

#include "engine/backend/cuda/rank_collectives.h"
#include "kernels/cuda/quantize.h"

namespace baton::cuda {

void Pass::Defer(Deferred launch) {
  LaunchDeferred();
  deferred_ = std::move(launch);
}

void Pass::LaunchDeferred() {
  const Deferred deferred = std::exchange(deferred_, {});
  if (const auto* norm = std::get_if<RmsNormParams>(&deferred)) Run("launching a norm", LaunchRmsNorm, *norm);
  if (const auto* silu = std::get_if<SiluMultiplyParams>(&deferred))
    Run("launching an activation", LaunchSiluMultiply, *silu);
  if (const auto* product = std::get_if<ProductParams>(&deferred); product != nullptr && status_.ok())
    status_ = context_.products->Run(*product);
  if (const auto* product = std::get_if<GatableLaunch>(&deferred)) product->launch(product->gated);
}

Fp8Rows Pass::Quantize(Activation in, Operands operands, bool keeps_bf16) {
  Fp8Rows quantized = context_.fp8_input;
  quantized.by_blocks = operands == Operands::kFp8Blocks;
  quantized.scale_stride = PaddedRows(rows());
  const auto fuses = [&](auto* producer) {
    if (producer == nullptr || producer->out != in.data) return false;
    producer->quantized = quantized;
    if (!keeps_bf16) producer->out = nullptr;
    return true;
  };
  if (!fuses(std::get_if<RmsNormParams>(&deferred_)) && !fuses(std::get_if<SiluMultiplyParams>(&deferred_)))
    Run("quantising activations", LaunchQuantize, {Values(in), quantized, rows(), in.width});
  return quantized;
}

void Pass::Enqueue(absl::FunctionRef<absl::Status()> enqueue) {
  LaunchDeferred();
  if (status_.ok()) status_ = enqueue();
}

void Pass::SumOverRanks(float* values, int count) {
  if (context_.collectives == nullptr) return;
  const std::span floats(values, RoundUp(count, 4));
  Enqueue([&] { return context_.collectives->Sum(std::as_writable_bytes(floats), /*is_fp32=*/true); });
}

void Pass::SumOverRanks(Activation values) {
  if (context_.collectives == nullptr) return;
  const std::span all(Values(values), static_cast<size_t>(rows()) * Stride(values));
  Enqueue([&] { return context_.collectives->Sum(std::as_writable_bytes(all), /*is_fp32=*/false); });
}

absl::Status Pass::Finish() {
  LaunchDeferred();
  return status_;
}

}  // namespace baton::cuda
