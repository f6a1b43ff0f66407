#include "kernels/cuda/row_store.h"

#include <cfloat>
#include <cstdint>

#include "kernels/cuda/device.cuh"
#include "kernels/cuda/fp8.cuh"
#include "kernels/cuda/row_cache.cuh"

namespace baton::cuda {
namespace {

constexpr int kThreads = 128;

// Lanes that share the columns of a pooled row, and take every so many positions of its run.
constexpr int kPositionLanes = 8;

// The scale of the group of codes that `column` is in, which the group's first lane stores.
__device__ float StoreScale(const RowCache& cache, const CachedRow& row, int column, float largest) {
  const int group = column / CodesPerScale(cache.coding);
  const bool stores = column % CodesPerScale(cache.coding) == 0;
  if (cache.coding == RowCoding::kFloatScales) {
    const float scale = fmaxf(largest, 1e-10F) / 448;
    if (stores) reinterpret_cast<float*>(row.scales)[group] = scale;
    return scale;
  }
  // Any fraction carries into the exponent, which rounds up to a power of two.
  const uint32_t exponent = (__float_as_uint(fmaxf(largest, 1e-4F) / 448) + 0x7fffff) >> 23;
  if (stores) row.scales[group] = static_cast<std::byte>(exponent);
  if (column + kChunkValues == cache.codes) {
    for (int padding = group + 1; padding < cache.scale_bytes(); ++padding) row.scales[padding] = {};
  }
  return ScaleOfExponent(exponent);
}

// A thread for each chunk.
__global__ void __launch_bounds__(kThreads) StoreRows(const StoreRowsParams params) {
  LetNextKernelStart();
  const RowCache& cache = params.cache;
  const bool exists = static_cast<int>(blockIdx.x) < params.places->size;
  const RowPlace place = exists ? params.places->data[blockIdx.x] : RowPlace{};
  const CachedRow row = CachedRow::InBlock(cache, place.block, place.position);
  WaitForEarlierKernels();
  if (!exists || (place.position + 1) % cache.ratio != 0) return;

  const int column = (blockIdx.y * kThreads + threadIdx.x) * kChunkValues;
  const uint4 packed =
      column < cache.width ? LoadPacked(params.in + int64_t{blockIdx.x} * cache.width + column) : uint4{};
  const Chunk chunk = Unpack(packed);
  float largest = 0;
#pragma unroll
  for (int i = 0; i < kChunkValues; ++i) largest = fmaxf(largest, fabsf(chunk[i]));
  largest =
      ReduceLanes(column < cache.codes ? largest : 0, CodesPerScale(cache.coding) / kChunkValues, Largest{});

  if (column < cache.codes) {
    uint2 codes;
    StoreFp8(reinterpret_cast<Fp8*>(&codes), chunk, StoreScale(cache, row, column, largest));
    auto* const words = reinterpret_cast<uint32_t*>(row.start + column);
    words[0] = codes.x;
    words[1] = codes.y;
  } else if (column < cache.width) {
    uint32_t* const words = row.TailWords(cache, column);
    words[0] = packed.x;
    words[1] = packed.y;
    words[2] = packed.z;
    words[3] = packed.w;
  }
}

// A mean under a running softmax, for one column.
struct GatedMean {
  float largest = -FLT_MAX;
  float weight = 0;
  float sum = 0;

  __device__ void Add(float gate, float value) {
    const float smaller = __expf(-fabsf(gate - largest));
    const float decay = gate > largest ? smaller : 1;
    const float added = gate > largest ? 1 : smaller;
    largest = fmaxf(largest, gate);
    weight = fmaf(weight, decay, added);
    sum = fmaf(sum, decay, added * value);
  }

  __device__ float OverPositionLanes() const {
    const float decay = __expf(largest - ReduceLanes(largest, kPositionLanes, Largest{}));
    return ReduceLanes(sum * decay, kPositionLanes, Sum{}) /
           ReduceLanes(weight * decay, kPositionLanes, Sum{});
  }
};

__device__ Chunk PoolChunk(const PoolRowsParams& params, const int32_t* table, int end, int column) {
  const RowCache& parts = params.parts.cache;
  const int gates = parts.width / 2;
  GatedMean means[kChunkValues];
#pragma unroll 4
  for (int position = max(0, end - params.ratio * (params.overlaps ? 2 : 1)) + Lane() % kPositionLanes;
       position < end; position += kPositionLanes) {
    const CachedRow part = CachedRow::Find(parts, table, position);
    const int first = column + (params.overlaps && position >= end - params.ratio ? params.width : 0);
    const Chunk value = Unpack(part.Tail(parts, first));
    const Chunk gate = Unpack(part.Tail(parts, gates + first));
    const float* bias = params.bias + position % params.ratio * gates + first;
#pragma unroll
    for (int i = 0; i < kChunkValues; ++i) means[i].Add(gate[i] + bias[i], value[i]);
  }
  Chunk pooled;
#pragma unroll
  for (int i = 0; i < kChunkValues; ++i) pooled[i] = means[i].OverPositionLanes();
  return pooled;
}

__global__ void __launch_bounds__(kThreads) PoolRows(const PoolRowsParams params) {
  LetNextKernelStart();
  const bool exists = static_cast<int>(blockIdx.x) < params.places->size;
  const int end = exists ? params.places->data[blockIdx.x].position + 1 : 0;
  const int32_t* const table = exists ? params.parts.TableOf(blockIdx.x) : nullptr;
  WaitForEarlierKernels();
  if (!exists) return;

  const int column = (blockIdx.y * kThreads + threadIdx.x) / kPositionLanes * kChunkValues;
  Chunk pooled{};
  // Lanes beyond the width take part in the shuffles.
  if (end % params.ratio == 0) pooled = PoolChunk(params, table, end, column % params.width);
  if (column < params.width && Lane() % kPositionLanes == 0)
    StorePacked(params.out + int64_t{blockIdx.x} * params.width + column, Pack(pooled));
}

}  // namespace

cudaError_t LaunchStoreRows(const StoreRowsParams& params, Stream stream) {
  const dim3 grid(params.rows, BlocksFor(params.cache.width, kThreads * kChunkValues));
  return Launch(StoreRows, {grid, kThreads}, params, stream);
}

cudaError_t LaunchPoolRows(const PoolRowsParams& params, Stream stream) {
  const dim3 grid(params.rows, BlocksFor(params.width, kThreads / kPositionLanes * kChunkValues));
  return Launch(PoolRows, {grid, kThreads}, params, stream);
}

}  // namespace baton::cuda
