// A row's first thread block normalises, rotates and caches its latent vector. The others rotate its queries.
#include "kernels/cuda/device.cuh"
#include "kernels/cuda/fp8.cuh"
#include "kernels/cuda/latent_attention.h"

namespace baton::cuda {
namespace {

constexpr int kThreads = 128;

static_assert(kMaxLatentRank + kMaxLatentRotaryDim <= kThreads * kChunkValues);

// The rotated values from `column` on.
__device__ Chunk Rotated(const StoreLatentParams& params, int position, const Bf16* source, int column) {
  const int pairs = params.shape.rotary_dim / 2;
  const int first_pair = column % pairs;
  const bool are_neighbours = params.pairs_are_neighbours;
  const Bf16* start = source + (are_neighbours ? 2 * first_pair : first_pair);
  const Chunk loaded[2] = {Unpack(LoadPacked(start)),
                           Unpack(LoadPacked(start + (are_neighbours ? kChunkValues : pairs)))};
  const float* angles = params.cos_sin + int64_t{position} * params.shape.rotary_dim + first_pair;
  Chunk chunk;
#pragma unroll
  for (int i = 0; i < kChunkValues; ++i) {
    const float first = are_neighbours ? loaded[i / 4][i % 4 * 2] : loaded[0][i];
    const float second = are_neighbours ? loaded[i / 4][i % 4 * 2 + 1] : loaded[1][i];
    const float cos = angles[i];
    const float sin = angles[pairs + i];
    chunk[i] = column < pairs ? fmaf(first, cos, -second * sin) : fmaf(second, cos, first * sin);
  }
  return chunk;
}

__device__ void CacheLatent(const StoreLatentParams& params, int row, RowPlace place) {
  const int rank = params.shape.rank;
  const int width = params.shape.width();
  const int column = threadIdx.x * kChunkValues;
  const Bf16* latent = params.latent + int64_t{row} * width;
  Chunk chunk{};
  Chunk weight{};
  if (column < rank) {
    chunk = Unpack(LoadPacked(latent + column));
    weight = Unpack(LoadPacked(params.norm + column));
  } else if (column < width) {
    chunk = Rotated(params, place.position, latent + rank, column - rank);
  }
  const float squares = ReduceBlock(column < rank ? SumOfSquares(chunk) : 0, Sum{});
  if (column >= width) return;
  if (column < rank) {
    const float scale = rsqrtf(squares / rank + params.norm_epsilon);
#pragma unroll
    for (int i = 0; i < kChunkValues; ++i) chunk[i] = chunk[i] * scale * weight[i];
  }
  const int64_t offset = int64_t{params.cache.RowOf(place.block, place.position)} * width + column;
  if (params.cache.is_fp8) {
    StoreFp8(static_cast<Fp8*>(params.cache.data) + offset, chunk, 1);
  } else {
    StorePacked(static_cast<Bf16*>(params.cache.data) + offset, Pack(chunk));
  }
}

__device__ void RotateQueries(const StoreLatentParams& params, int row, int position) {
  const auto [num_heads, rank, rotary_dim] = params.shape;
  const int value = ((blockIdx.y - 1) * kThreads + threadIdx.x) * kChunkValues;
  if (value >= num_heads * rotary_dim) return;
  const int64_t head = int64_t{row} * num_heads + value / rotary_dim;
  const int column = value % rotary_dim;
  const Bf16* source = params.queries + (head + 1) * params.query_size - rotary_dim;
  StorePacked(params.absorbed + head * params.shape.width() + rank + column,
              Pack(Rotated(params, position, source, column)));
}

__global__ void __launch_bounds__(kThreads) StoreLatent(const __grid_constant__ StoreLatentParams params) {
  LetNextKernelStart();
  const int row = blockIdx.x;
  const DeviceList<RowPlace> places = *params.places;
  if (row >= places.size) return WaitForEarlierKernels();
  const RowPlace place = places.data[row];
  WaitForEarlierKernels();
  if (blockIdx.y == 0) {
    CacheLatent(params, row, place);
  } else {
    RotateQueries(params, row, place.position);
  }
}

}  // namespace

cudaError_t LaunchStoreLatent(const StoreLatentParams& params, Stream stream) {
  const int query_values = params.queries == nullptr ? 0 : params.shape.num_heads * params.shape.rotary_dim;
  const dim3 grid(params.rows, 1 + BlocksFor(query_values, kThreads * kChunkValues));
  return Launch(StoreLatent, {grid, kThreads}, params, stream);
}

}  // namespace baton::cuda
