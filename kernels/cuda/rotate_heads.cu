#include "kernels/cuda/device.cuh"
#include "kernels/cuda/rotate_heads.h"

namespace baton::cuda {
namespace {

constexpr int kThreads = 128;

// A thread rotates kChunkValues pairs, which fill two chunks.
template <bool kNeighbours>
__global__ void RotateHeads(RotateHeadsParams params) {
  LetNextKernelStart();
  const int pairs = params.rotary_dim / 2;
  const int item = (blockIdx.y * kThreads + threadIdx.x) * kChunkValues;
  const int head = item / pairs;
  const int first_pair = item % pairs;
  const DeviceList<int32_t> positions = *params.positions;
  const int row = blockIdx.x;
  const int position = row < positions.size ? max(0, positions.data[row] - params.lag) : -1;
  WaitForEarlierKernels();
  if (position < 0 || head >= params.heads) return;

  const float* cosines = params.cos_sin + int64_t{position} * params.rotary_dim + first_pair;
  Bf16* first = params.values + (int64_t{row} * params.heads + head) * params.head_dim + params.first_column +
                (kNeighbours ? 2 * first_pair : first_pair);
  Bf16* second = first + (kNeighbours ? kChunkValues : pairs);
  Chunk chunks[2] = {Unpack(LoadPacked(first)), Unpack(LoadPacked(second))};
#pragma unroll
  for (int i = 0; i < kChunkValues; ++i) {
    float& x = kNeighbours ? chunks[2 * i / kChunkValues][2 * i % kChunkValues] : chunks[0][i];
    float& y = kNeighbours ? chunks[2 * i / kChunkValues][2 * i % kChunkValues + 1] : chunks[1][i];
    const float sine = params.is_inverse ? -cosines[pairs + i] : cosines[pairs + i];
    const float rotated = fmaf(x, cosines[i], -y * sine);
    y = fmaf(y, cosines[i], x * sine);
    x = rotated;
  }
  StorePacked(first, Pack(chunks[0]));
  StorePacked(second, Pack(chunks[1]));
}

}  // namespace

cudaError_t LaunchRotateHeads(const RotateHeadsParams& params, Stream stream) {
  const dim3 grid(params.rows, BlocksFor(params.heads * params.rotary_dim / 2, kThreads * kChunkValues));
  return Launch(params.pairs_are_neighbours ? RotateHeads<true> : RotateHeads<false>, {grid, kThreads},
                params, stream);
}

}  // namespace baton::cuda
