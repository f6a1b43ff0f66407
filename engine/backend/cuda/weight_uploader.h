// Moves weights from ordinary host memory to the device: FP8 as it is, and other values as bf16.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "engine/backend/backend.h"
#include "engine/backend/cuda/resources.h"
#include "kernels/cuda/types.h"

namespace baton::cuda {

// Threads fill one pinned buffer, taking a mapped file's page faults in parallel, while the other is in
// transit.
class WeightUploader {
 public:
  WeightUploader(cudaStream_t stream, int threads) : stream_(stream), threads_(threads) {}

  // Joins the parts end to end. They have been read when this returns; `target` is written in stream order.
  absl::Status Upload(std::span<const HostTensor> parts, void* target);

  // Likewise for equal pieces, each written by make(its index, its bytes), which is called on many threads.
  absl::Status UploadPieces(int64_t pieces, int64_t piece_bytes,
                            absl::FunctionRef<void(int64_t, std::byte*)> make, void* target);

  // Waits for the uploads, and unpins the buffers.
  absl::Status Finish();

 private:
  struct Stage {
    PinnedBuffer buffer;
    OwnedEvent sent;
  };

  absl::Status UploadBatch(int64_t bytes, absl::FunctionRef<void(std::byte*)> fill, std::byte* target);

  cudaStream_t stream_;
  int threads_;
  std::array<Stage, 2> stages_;
  size_t batches_ = 0;
};

}  // namespace baton::cuda
