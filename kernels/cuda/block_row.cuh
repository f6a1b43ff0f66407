// A row that a thread block holds in its registers.
#pragma once

#include <cstdint>

#include "kernels/cuda/device.cuh"
#include "kernels/cuda/fp8.cuh"
#include "kernels/cuda/quantize.h"

namespace baton::cuda {

// As bf16. Beyond the row's end it is zero.
struct BlockRow {
  static constexpr int kChunks = 4;
  static constexpr int kMaxThreads = kMaxQuantizedWidth / (kChunks * kChunkValues);
  uint4 chunks[kChunks] = {};

  // Few rows are spread as widely as they go. Many take fewer threads, so that several share a
  // multiprocessor.
  static int ThreadsFor(int rows, int width, Stream stream) {
    const int chunks_each = rows <= stream.multiprocessors ? 1 : kChunks;
    return min(kMaxThreads, BlocksFor(width, chunks_each * kWarpSize * kChunkValues) * kWarpSize);
  }

  static __device__ int ColumnOf(int i) { return (i * blockDim.x + threadIdx.x) * kChunkValues; }

  // Calls visit(chunk's index, its column) for this thread's share of the row.
  template <typename Visit>
  static __device__ void ForEachChunk(int width, Visit visit) {
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      if (ColumnOf(i) < width) visit(i, ColumnOf(i));
    }
  }

  // Every thread of the block must call this.
  __device__ void Quantize(int row, int width, const Fp8Rows& out) const {
    float largest[kChunks] = {};
    ForEachChunk(width, [&](int i, int /*column*/) {
      const Chunk chunk = Unpack(chunks[i]);
#pragma unroll
      for (int j = 0; j < kChunkValues; ++j) largest[i] = fmaxf(largest[i], fabsf(chunk[j]));
    });
    if (out.by_blocks) {
#pragma unroll
      for (float& each : largest) each = ReduceLanes(each, kScaleBlock / kChunkValues, Largest{});
    } else {
      const float of_thread = fmaxf(fmaxf(largest[0], largest[1]), fmaxf(largest[2], largest[3]));
      largest[0] = largest[1] = largest[2] = largest[3] = ReduceBlock(of_thread, Largest{});
    }
    ForEachChunk(width, [&](int i, int column) {
      const float scale = fmaxf(largest[i], 1e-10F) / 448;
      StoreFp8(out.values + int64_t{row} * width + column, Unpack(chunks[i]), scale);
      if (out.by_blocks ? column % kScaleBlock == 0 : column == 0) {
        out.scales[column / kScaleBlock * out.scale_stride + row] = scale;
      }
    });
  }
};

}  // namespace baton::cuda
