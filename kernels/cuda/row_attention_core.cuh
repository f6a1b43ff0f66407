// Attention of up to 16 heads to a list of rows that they share, for any width and on sm_80. A row is the
// key, and its start is the value. The list is taken in order, 64 rows at a time, so the bits depend on it
// alone.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/cuda/attention_tiles.cuh"
#include "kernels/cuda/device.cuh"
#include "kernels/cuda/tensor_core.cuh"

namespace baton::cuda {

// Widths are multiples of kChunkValues.
struct HeadRun {
  static constexpr int kMaxHeads = 16;
  static constexpr int kMaxValueWidth = 512;

  const Bf16* queries;  // [head][width]
  Bf16* out;            // [head][out_stride]. It may be `queries`.
  int out_stride;
  int heads;
  int width;
  int value_width;
  float scale;
  const float* sinks = nullptr;  // For each head, if there are any.
};

// For a whole thread block. Each warp scores 16 rows of a tile, and then sums every fourth 16 of the columns.
class RowAttentionCore {
  static constexpr float kLog2E = M_LOG2E;
  static constexpr int kWarps = 4;
  static constexpr int kTileRows = 16 * kWarps;
  static constexpr int kSteps = HeadRun::kMaxValueWidth / (16 * kWarps);
  static constexpr int kScoreBytes = HeadRun::kMaxHeads * kTileRows * sizeof(float);

 public:
  static constexpr int kThreads = kWarps * kWarpSize;

  static constexpr int SharedBytes(int width) {
    return kScoreBytes + (HeadRun::kMaxHeads + kTileRows) * RowBytes(width);
  }

  __device__ explicit RowAttentionCore(const HeadRun& run) : run_(run) {}

  // reader(i) finds row i of the list, and gives a function from a column to the eight bf16 values that start
  // there, as a uint4. An empty list gives zeros. Comes after WaitForEarlierKernels.
  template <typename Reader>
  __device__ void Attend(int rows, Reader reader) {
    Fill(queries(), HeadRun::kMaxHeads, run_.heads, [&](int head) {
      return [query = run_.queries + head * run_.width](int column) { return LoadPacked(query + column); };
    });
    for (int first = 0; first < rows; first += kTileRows) {
      Fill(tile(), kTileRows, rows - first, [&](int row) { return reader(first + row); });
      __syncthreads();
      Score(rows - first);
      __syncthreads();
      Accumulate();
      __syncthreads();
    }
    __syncthreads();
    Write();
  }

 private:
  // An odd number of chunks, so that eight rows cover every bank.
  static __host__ __device__ constexpr int RowBytes(int width) { return BlocksFor(width, 16) * 32 + 16; }
  static __device__ int Warp() { return threadIdx.x / kWarpSize; }

  __device__ int row_bytes() const { return RowBytes(run_.width); }
  __device__ uint32_t queries() const { return SharedBase() + kScoreBytes; }
  __device__ uint32_t tile() const { return queries() + HeadRun::kMaxHeads * row_bytes(); }

  // A lane's scores of 8 rows, as a tensor core leaves them.
  static __device__ float4& SharedScores(int eighth) {
    return static_cast<float4*>(__cvta_shared_to_generic(SharedBase()))[eighth * kWarpSize + Lane()];
  }

  // What lies beyond `present` rows, or beyond the width, becomes zero.
  template <typename Reader>
  __device__ void Fill(uint32_t target, int rows, int present, Reader reader) const {
    constexpr int kLanesPerRow = 8;
    for (int row = threadIdx.x / kLanesPerRow; row < rows; row += kThreads / kLanesPerRow) {
      const auto read = reader(min(row, present - 1));
      for (int column = threadIdx.x % kLanesPerRow * kChunkValues; 2 * column < row_bytes() - 16;
           column += kLanesPerRow * kChunkValues) {
        StoreSharedChunk(target + row * row_bytes() + 2 * column,
                         row < present && column < run_.width ? read(column) : uint4{});
      }
    }
  }

  __device__ void Score(int present) const {
    const uint32_t of_lane = Lane() % 16 * row_bytes() + Lane() / 16 * 16;
    float scores[2][4] = {};
    for (int column = 0; column < run_.width; column += 16) {
      uint32_t query[4];
      uint32_t keys[4];
      LoadMatrices(query, queries() + of_lane + 2 * column);
      LoadMatrices(keys, tile() + Warp() * 16 * row_bytes() + of_lane + 2 * column);
      MultiplyAdd(scores[0], query, keys[0], keys[2]);
      MultiplyAdd(scores[1], query, keys[1], keys[3]);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = Warp() * 16 + half * 8 + Lane() % 4 * 2;
      const auto scaled = [&](int i) {
        return row + i % 2 < present ? scores[half][i] * (run_.scale * kLog2E) : -INFINITY;
      };
      SharedScores(2 * Warp() + half) = {scaled(0), scaled(1), scaled(2), scaled(3)};
    }
  }

  __device__ void Accumulate() {
    float in_tile[2] = {largest_[0], largest_[1]};
#pragma unroll
    for (int eighth = 0; eighth < kTileRows / 8; ++eighth) {
      const float4 scores = SharedScores(eighth);
      in_tile[0] = fmaxf(in_tile[0], fmaxf(scores.x, scores.y));
      in_tile[1] = fmaxf(in_tile[1], fmaxf(scores.z, scores.w));
    }
#pragma unroll
    for (int slot = 0; slot < 2; ++slot) {
      const float largest = ReduceLanes(in_tile[slot], 4, Largest{});
      const float shrink = Exp2(largest_[slot] - largest);
      largest_[slot] = largest;
      weight_[slot] *= shrink;
#pragma unroll
      for (int i = 0; i < 4 * kSteps; ++i) sums_[i / 2][2 * slot + i % 2] *= shrink;
    }
    for (int row = 0; row < kTileRows; row += 16) {
      const float4 low = SharedScores(row / 8);
      const float4 high = SharedScores(row / 8 + 1);
      const uint32_t weights[4] = {Weigh(0, low.x, low.y), Weigh(1, low.z, low.w), Weigh(0, high.x, high.y),
                                   Weigh(1, high.z, high.w)};
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        if (ColumnOf(step) >= run_.value_width) break;
        uint32_t values[4];
        LoadMatricesTransposed(
            values, tile() + (row + Lane() % 16) * row_bytes() + Lane() / 16 * 16 + 2 * ColumnOf(step));
        MultiplyAdd(sums_[2 * step], weights, values[0], values[1]);
        MultiplyAdd(sums_[2 * step + 1], weights, values[2], values[3]);
      }
    }
  }

  __device__ uint32_t Weigh(int slot, float first, float second) {
    first = Exp2(first - largest_[slot]);
    second = Exp2(second - largest_[slot]);
    weight_[slot] += first + second;
    return PackBf16(first, second);
  }

  static __device__ int ColumnOf(int step) { return (step * kWarps + Warp()) * 16; }

  __device__ void Write() const {
#pragma unroll
    for (int slot = 0; slot < 2; ++slot) {
      const int head = slot * 8 + Lane() / 4;
      float weight = ReduceLanes(weight_[slot], 4, Sum{});
      if (head >= run_.heads) continue;
      if (run_.sinks != nullptr) weight += Exp2(run_.sinks[head] * kLog2E - largest_[slot]);
      const float inverse_weight = weight > 0 ? 1 / weight : 0;
#pragma unroll
      for (int i = 0; i < 2 * kSteps; ++i) {
        const int column = ColumnOf(i / 2) + i % 2 * 8 + Lane() % 4 * 2;
        if (column >= run_.value_width) break;
        *reinterpret_cast<uint32_t*>(run_.out + head * run_.out_stride + column) =
            NormalisedPair(sums_[i][2 * slot], sums_[i][2 * slot + 1], inverse_weight);
      }
    }
  }

  HeadRun run_;
  // A lane has a share of two heads, which are called its slots.
  float largest_[2] = {kNoScore, kNoScore};
  float weight_[2] = {};
  float sums_[2 * kSteps][4] = {};
};

}  // namespace baton::cuda
