// A step's logits, and the tokens that are drawn from them.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "engine/backend/backend.h"
#include "engine/backend/cuda/resources.h"
#include "engine/backend/cuda/step_packer.h"
#include "engine/core/step.h"
#include "kernels/cuda/sampling.h"

namespace baton::cuda {

// One step's results. The kernels write them straight to pinned memory, so no copy follows them.
struct SamplerOutput {
  PinnedBuffer tokens;
  PinnedBuffer scores;
  std::vector<int> top_counts;  // For each sample; -1 for no logprobs.

  static absl::StatusOr<SamplerOutput> Create(int max_samples);

  // Once the step has finished.
  StepResult Read() const;
};

class Sampler {
 public:
  // It overwrites the workspace, and leaves nothing there that it needs, so a forward pass can use it too.
  static int64_t WorkspaceFloats(const BackendOptions& options);
  static absl::StatusOr<Sampler> Create(const BackendOptions& options, float* workspace, DeviceArena& arena,
                                        Stream stream);

  // For the head's product: PaddedRows(max_samples) rows of logit_stride().
  float* logits() const { return logits_; }
  int logit_stride() const { return stride_; }

  // On the device, for the next step's pending tokens.
  int32_t* last_tokens() const { return tokens_; }

  int vocab_size() const { return vocab_size_; }

  // `masks` is pinned memory.
  absl::Status Enqueue(std::span<const Sample> samples, const PackedStep& step, const uint32_t* masks,
                       SamplerOutput& output) const;

  // Waits for the device.
  absl::StatusOr<std::vector<float>> ReadLogits(int rows) const;

 private:
  Stream stream_;
  int vocab_size_ = 0;
  int stride_ = 0;
  float* logits_ = nullptr;
  float* scaled_ = nullptr;
  SliceBest* slices_ = nullptr;
  int32_t* tokens_ = nullptr;
};

}  // namespace baton::cuda
