#include <cuda_runtime.h>

#include <cstdint>

#include "kv_transfer/cuda/gather.h"

namespace baton::cuda {
namespace {

// A block copies one tile and ends, so that it never keeps a multiprocessor from a step for long.
constexpr unsigned kThreads = 256;
constexpr unsigned kWordsPerThread = 4;
constexpr unsigned kTileBytes = kThreads * kWordsPerThread * sizeof(uint4);
// The ranges travel in the launch's 4 KiB of parameters, which saves an upload and a buffer for it.
constexpr unsigned kRangesPerLaunch = 128;

struct GatherParams {
  const std::byte* source;
  std::byte* destination;
  ByteRange ranges[kRangesPerLaunch];
  unsigned first_tile[kRangesPerLaunch];  // Ascending. Beyond the last range, the number of tiles.
};

__device__ unsigned RangeOfTile(const GatherParams& params, unsigned tile) {
  unsigned range = 0;
#pragma unroll
  for (unsigned step = kRangesPerLaunch / 2; step > 0; step /= 2) {
    if (params.first_tile[range + step] <= tile) range += step;
  }
  return range;
}

__global__ void __launch_bounds__(kThreads) Gather(const __grid_constant__ GatherParams params) {
  const unsigned index = RangeOfTile(params, blockIdx.x);
  const ByteRange& range = params.ranges[index];
  const uint64_t skipped = uint64_t{blockIdx.x - params.first_tile[index]} * kTileBytes;
  const unsigned bytes = range.bytes - skipped < kTileBytes ? range.bytes - skipped : kTileBytes;
  const std::byte* source = params.source + range.source_offset + skipped;
  std::byte* destination = params.destination + range.destination_offset + skipped;

  const bool aligned =
      (reinterpret_cast<uintptr_t>(source) | reinterpret_cast<uintptr_t>(destination)) % sizeof(uint4) == 0;
  const unsigned words = aligned ? bytes / sizeof(uint4) : 0;
  // Every load is issued before the first store, which the compiler must assume could overwrite its source.
  uint4 held[kWordsPerThread];
#pragma unroll
  for (unsigned i = 0; i < kWordsPerThread; ++i) {
    const unsigned word = i * kThreads + threadIdx.x;
    if (word < words) held[i] = __ldcs(reinterpret_cast<const uint4*>(source) + word);
  }
#pragma unroll
  for (unsigned i = 0; i < kWordsPerThread; ++i) {
    const unsigned word = i * kThreads + threadIdx.x;
    if (word < words) __stcs(reinterpret_cast<uint4*>(destination) + word, held[i]);
  }
  for (unsigned i = words * sizeof(uint4) + threadIdx.x; i < bytes; i += kThreads) destination[i] = source[i];
}

}  // namespace

int LoadGather() {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, Gather);
}

int LaunchGather(const std::byte* source, std::byte* destination, std::span<const ByteRange> ranges,
                 void* stream) {
  for (size_t first = 0; first < ranges.size(); first += kRangesPerLaunch) {
    GatherParams params{source, destination};
    unsigned tiles = 0;
    for (size_t i = 0; i < kRangesPerLaunch; ++i) {
      if (first + i < ranges.size()) params.ranges[i] = ranges[first + i];
      params.first_tile[i] = tiles;
      tiles += (params.ranges[i].bytes + kTileBytes - 1) / kTileBytes;
    }
    if (tiles == 0) continue;
    void* arguments[] = {&params};
    const cudaError_t error =
        cudaLaunchKernel(Gather, tiles, kThreads, arguments, 0, static_cast<cudaStream_t>(stream));
    if (error != cudaSuccess) return error;
  }
  return cudaSuccess;
}

}  // namespace baton::cuda
