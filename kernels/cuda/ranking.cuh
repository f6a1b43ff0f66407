// The order of a row's tokens, without sorting it. A row is the work of one block of kRowThreads.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/cuda/device.cuh"

namespace baton::cuda {

inline constexpr int kRowThreads = 1024;

// A larger key is a better token: a larger logit, or an equal logit and a lower id. Every key is above 0.
using RankKey = uint64_t;

// NaN counts as -infinity, and -0 as +0.
__device__ inline float Canonical(float logit) { return isnan(logit) ? -INFINITY : logit + 0.0F; }

__device__ inline RankKey KeyOf(float logit, int token) {
  const uint32_t bits = __float_as_uint(Canonical(logit));
  const uint32_t ordered = bits >> 31 ? ~bits : bits | 0x80000000;
  return RankKey{ordered} << 32 | ~static_cast<uint32_t>(token);
}

__device__ inline int TokenOf(RankKey key) { return static_cast<int>(~static_cast<uint32_t>(key)); }

__device__ inline float LogitOf(RankKey key) {
  const auto ordered = static_cast<uint32_t>(key >> 32);
  return __uint_as_float(ordered >> 31 ? ordered & 0x7fffffff : ~ordered);
}

struct Row {
  const float* logits;
  int size;

  __device__ RankKey KeyAt(int token) const { return KeyOf(logits[token], token); }

  // Calls visit(key) for this thread's share of the tokens, in a fixed order.
  template <typename Visit>
  __device__ void ForEach(Visit visit) const {
    const int quads = size / 4;
#pragma unroll 4
    for (int i = threadIdx.x; i < quads; i += kRowThreads) {
      const float4 quad = reinterpret_cast<const float4*>(logits)[i];
      visit(KeyOf(quad.x, 4 * i));
      visit(KeyOf(quad.y, 4 * i + 1));
      visit(KeyOf(quad.z, 4 * i + 2));
      visit(KeyOf(quad.w, 4 * i + 3));
    }
    if (const int token = 4 * quads + threadIdx.x; token < size) visit(KeyAt(token));
  }
};

// The sum of `value` over this thread and those before it.
__device__ inline int SumUpToThread(int value) {
  __shared__ int of_warp[kWarpSize];
  const int lane = threadIdx.x % kWarpSize;
  const int warp = threadIdx.x / kWarpSize;
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int earlier = __shfl_up_sync(kAllLanes, value, distance);
    if (lane >= distance) value += earlier;
  }
  if (lane == kWarpSize - 1) of_warp[warp] = value;
  __syncthreads();
  value += ReduceLanes(lane < warp ? of_warp[lane] : 0, kWarpSize, Sum{});
  __syncthreads();
  return value;
}

// A bound that exactly `count` of the row's keys reach; 1 <= count <= row.size. A radix selection: each pass
// fixes ten more bits, and stops once a bin is wanted whole. Keys are distinct, so crowded logits only add
// passes.
__device__ inline RankKey BoundOfBest(const Row& row, int count) {
  __shared__ int bins[kRowThreads];
  __shared__ struct {
    int digit;
    int wanted;
    bool whole;
  } boundary;

  RankKey bound = 0;
  RankKey fixed_bits = 0;
  for (int shift = 54;; shift = max(shift - 10, 0)) {
    bins[threadIdx.x] = 0;
    __syncthreads();
    row.ForEach([&](RankKey key) {
      if ((key & fixed_bits) == bound) atomicAdd(&bins[(key >> shift) % kRowThreads], 1);
    });
    __syncthreads();

    const int digit = kRowThreads - 1 - threadIdx.x;
    const int in_bin = bins[digit];
    const int above = SumUpToThread(in_bin) - in_bin;
    if (above < count && count <= above + in_bin) boundary = {digit, count - above, count == above + in_bin};
    __syncthreads();

    bound |= static_cast<RankKey>(boundary.digit) << shift;
    if (boundary.whole) return bound;
    fixed_bits = ~RankKey{0} << shift;
    count = boundary.wanted;
  }
}

}  // namespace baton::cuda
