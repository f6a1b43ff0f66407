// The matrix is small and the whole layer waits for it, so the inputs are split: each of a block's warps
// takes every eighth run of 32, straight from global memory, and their sums are added in the order of the
// warps.
#include "kernels/cuda/device.cuh"
#include "kernels/cuda/router_logits.h"
#include "kernels/cuda/tensor_core.cuh"

namespace baton::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kRunInputs = 4 * kChunkValues;
constexpr int kMaxFewRows = 256;

// A block has kExpertTiles x 16 experts for kRowTiles x 8 rows, and loads kRuns runs a warp at once.
template <int kExpertTiles, int kRowTiles, int kRuns>
struct LogitTile {
  static constexpr int kExperts = 16 * kExpertTiles;
  static constexpr int kRows = 8 * kRowTiles;
  static constexpr int kSums = kExpertTiles * kRowTiles * kWarpSize;  // In fours.

  template <int kEights>
  struct Operand {
    uint4 chunks[kRuns][kEights];

    // Rows beyond the last repeat it. Inputs beyond the last are zeros.
    __device__ Operand(const Bf16* matrix, int first_row, int rows, int width, int first_input) {
#pragma unroll
      for (int i = 0; i < kRuns * kEights; ++i) {
        const int64_t row = min(first_row + i % kEights * 8 + Lane() / 4, rows - 1);
        const int input = first_input + i / kEights * kWarps * kRunInputs + Lane() % 4 * kChunkValues;
        chunks[i / kEights][i % kEights] = input < width ? LoadPacked(matrix + row * width + input) : uint4{};
      }
    }
  };

  static __device__ void Run(const RouterLogitsParams& params) {
    extern __shared__ float4 of_warps[];
    const int first_expert = blockIdx.x * kExperts;
    const int first_row = blockIdx.y * kRows;
    const int rows = params.tokens->size;
    const int warp = threadIdx.x / kWarpSize;
    if (first_row >= rows) return WaitForEarlierKernels();

    float sums[kExpertTiles][kRowTiles][4] = {};
    for (int first = 0; first < params.width; first += kRuns * kWarps * kRunInputs) {
      const int input = first + warp * kRunInputs;
      const Operand<2 * kExpertTiles> weights(params.weight, first_expert, params.experts, params.width,
                                              input);
      if (first == 0) WaitForEarlierKernels();
      const Operand<kRowTiles> in(params.in, first_row, rows, params.width, input);
#pragma unroll
      for (int i = 0; i < kRuns * kExpertTiles * kRowTiles; ++i) {
        const int run = i / (kExpertTiles * kRowTiles);
        const int tile = i / kRowTiles % kExpertTiles;
        const uint4 upper = weights.chunks[run][2 * tile];
        const uint4 lower = weights.chunks[run][2 * tile + 1];
        const uint4 row = in.chunks[run][i % kRowTiles];
        MultiplyAdd(sums[tile][i % kRowTiles], {upper.x, lower.x, upper.y, lower.y}, row.x, row.y);
        MultiplyAdd(sums[tile][i % kRowTiles], {upper.z, lower.z, upper.w, lower.w}, row.z, row.w);
      }
    }
#pragma unroll
    for (int i = 0; i < kExpertTiles * kRowTiles; ++i) {
      const float (&four)[4] = sums[i / kRowTiles][i % kRowTiles];
      of_warps[warp * kSums + i * kWarpSize + Lane()] = {four[0], four[1], four[2], four[3]};
    }
    __syncthreads();

    for (int i = threadIdx.x; i < 4 * kSums; i += kThreads) {
      float sum = 0;
#pragma unroll
      for (int each = 0; each < kWarps; ++each) sum += reinterpret_cast<float*>(of_warps + each * kSums)[i];
      const int tile = i / (4 * kWarpSize);
      const int lane = i / 4 % kWarpSize;
      const int expert = first_expert + tile / kRowTiles * 16 + i % 4 / 2 * 8 + lane / 4;
      const int64_t row = first_row + tile % kRowTiles * 8 + lane % 4 * 2 + i % 2;
      if (expert >= params.experts || row >= rows) continue;
      params.logits[row * params.experts + expert] = params.bias != nullptr ? sum + params.bias[expert] : sum;
    }
  }
};

template <typename Tile>
__global__ void __launch_bounds__(kThreads, 2)
    RouterLogits(const __grid_constant__ RouterLogitsParams params) {
  LetNextKernelStart();
  Tile::Run(params);
}

template <typename Tile>
cudaError_t LaunchTiles(const RouterLogitsParams& params, Stream stream) {
  const dim3 grid(BlocksFor(params.experts, Tile::kExperts), BlocksFor(params.rows, Tile::kRows));
  return Launch(RouterLogits<Tile>, {grid, kThreads, kWarps * Tile::kSums * sizeof(float4)}, params, stream);
}

}  // namespace

cudaError_t LaunchRouterLogits(const RouterLogitsParams& params, Stream stream) {
  return params.rows <= kMaxFewRows ? LaunchTiles<LogitTile<1, 1, 8>>(params, stream)
                                    : LaunchTiles<LogitTile<4, 4, 1>>(params, stream);
}

}  // namespace baton::cuda
