// Like Ring, with as many buffers as the launch has room for. Each writer has a barrier of its own.
#pragma once

#include <cstdint>

#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/ring.cuh"

namespace baton::cuda {

template <int kWriters>
class StageRingOf {
 public:
  static constexpr int kBarrierBytes = (1 + kWriters) * Barrier::kBytes;  // For each buffer.

  __device__ StageRingOf(int buffers, int buffer_bytes) : buffers_(buffers), buffer_bytes_(buffer_bytes) {}

  __device__ uint32_t buffer() const { return AlignedShared(index_ * buffer_bytes_); }
  __device__ Barrier emptied() const {
    return {AlignedShared(buffers_ * buffer_bytes_ + index_ * kBarrierBytes)};
  }
  __device__ Barrier filled(int writer = 0) const {
    return {emptied().address + (1 + writer) * Barrier::kBytes};
  }
  __device__ void WaitUntilEmpty() const { emptied().Wait(laps_ + 1); }
  __device__ void WaitFor(int writer) const { filled(writer).Wait(laps_); }
  __device__ void WaitUntilFull() const {
#pragma unroll
    for (int writer = 0; writer < kWriters; ++writer) WaitFor(writer);
  }

  __device__ void Advance() {
    if (++index_ < buffers_) return;
    index_ = 0;
    ++laps_;
  }

  __device__ void FinishReading(int cluster_blocks) {
    __syncwarp();
    if (Lane() < cluster_blocks) emptied().ArriveIn(Lane());
    Advance();
  }

 private:
  int buffers_;
  int buffer_bytes_;
  int index_ = 0;
  int laps_ = 0;
};

using StageRing = StageRingOf<1>;

}  // namespace baton::cuda
