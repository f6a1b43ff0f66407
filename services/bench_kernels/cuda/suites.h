// The measurements, at the shapes of Llama-3.1-8B where it has the kernel.
#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/cuda/layer_cache.h"
#include "services/bench_kernels/cuda/device.h"

namespace baton::cuda {

inline constexpr HeadShape kHeads{32, 8, 128};
inline constexpr int kLayers = 32;
inline constexpr int kHidden = 4096;
inline constexpr int kIntermediate = 14336;
inline constexpr int kVocabSize = 128'256;

struct Ceilings {
  double bytes_per_second = 0;  // Of a kernel that only reads.
  double bf16_flops = 0;        // Of cuBLASLt on large square matrices.
  double fp8_flops = 0;         // Zero where Baton has no FP8 product.
};

struct Measurement {
  std::string kernel;
  std::string shape;
  double seconds = 0;
  // The least that it must move and compute.
  double bytes = 0;
  double flops = 0;
  bool computes_in_fp8 = false;
  double baseline_seconds = 0;  // Of cuBLASLt, free to choose its algorithm. Zero if there is none.
};

using Report = absl::FunctionRef<void(const Measurement&)>;

absl::StatusOr<Ceilings> MeasureCeilings(Device& device);

absl::Status MeasureProducts(Device& device, Report report);
// Over a pool in the workers' layout, with shuffled blocks.
absl::Status MeasureAttention(Device& device, Report report);
absl::Status MeasureRowwise(Device& device, Report report);
absl::Status MeasureSampling(Device& device, Report report);
absl::Status MeasurePackedProducts(Device& device, Report report);

// These have the shapes of Qwen3-30B-A3B, and of DeepSeek-V3, V3.2 and V4.
absl::Status MeasureExperts(Device& device, Report report);
absl::Status MeasureLatentAttention(Device& device, Report report);
absl::Status MeasureSparseAttention(Device& device, Report report);
absl::Status MeasureTopK(Device& device, Report report);
absl::Status MeasureStreams(Device& device, Report report);

}  // namespace baton::cuda
