// The order of additions forbids splitting the inputs, so the outputs are split finely instead. A block
// streams its weights through a ring in shared memory. It serves GPUs before Hopper, and is tested on Hopper.
#include "kernels/cuda/async_copy.cuh"
#include "kernels/cuda/device.cuh"
#include "kernels/cuda/few_rows_product.h"
#include "kernels/cuda/product_output.cuh"
#include "kernels/cuda/shared_rows.cuh"
#include "kernels/cuda/tensor_core.cuh"

namespace baton::cuda {
namespace {

constexpr int kOutputsPerBlock = 32;
// A stage of the ring holds this many inputs of each of the block's weight rows, and then of each input row.
constexpr int kStageInputs = 512;
constexpr int kStages = 3;

// The weights are a tensor core's first operand, and a tile of input rows is its second.
constexpr int kOutputsPerWarp = 16;
constexpr int kRowsPerTile = 8;

// The first warps fetch and the rest multiply, so that nothing interrupts a chain of dependent additions.
constexpr int kFetchThreads = 4 * kWarpSize;
constexpr int kThreads = kFetchThreads + kOutputsPerBlock / kOutputsPerWarp * kWarpSize;

using Rows = SharedRows<kStageInputs>;

__host__ __device__ int StageBytes(int rows) { return (kOutputsPerBlock + rows) * Rows::kRowBytes; }

__device__ uint32_t StageStart(const ProductParams& params, unsigned stage) {
  return SharedBase() + stage % kStages * StageBytes(params.rows);
}

__device__ int FirstOutput() { return blockIdx.x * kOutputsPerBlock; }

// Copies one stage of a matrix's first `rows` rows, at most kMaxRows. Zeros fill up the last stage, and add
// nothing.
template <int kMaxRows>
__device__ void FetchRows(const ProductParams& params, int stage, int first_shared_row, const Bf16* matrix,
                          int rows, CachePolicy policy) {
  constexpr int kRowsAtOnce = kFetchThreads / Rows::kChunks;
  const int first_row = threadIdx.x / Rows::kChunks % kRowsAtOnce;
  const int chunk = threadIdx.x % Rows::kChunks;
  const int input = stage * kStageInputs + chunk * kChunkValues;
  const bool exists = input < params.inputs;
  const Bf16* source = matrix + (exists ? input : 0);
  const auto fetch = [&](int row) {
    CopyOrZero(StageStart(params, stage) + Rows::Offset(first_shared_row + row, chunk),
               source + row * params.inputs, exists, policy);
  };
  if (rows >= kMaxRows) {
#pragma unroll
    for (int i = 0; i < kMaxRows; i += kRowsAtOnce) fetch(first_row + i);
  } else {
#pragma unroll 1
    for (int row = first_row; row < rows; row += kRowsAtOnce) fetch(row);
  }
}

__device__ void FetchWeights(const ProductParams& params, int stage) {
  const Bf16* weights = static_cast<const Bf16*>(params.weight) + int64_t{FirstOutput()} * params.inputs;
  FetchRows<kOutputsPerBlock>(params, stage, 0, weights, params.outputs - FirstOutput(),
                              CachePolicy::EvictFirst());
}

template <int kRowTiles>
__device__ void FetchInputs(const ProductParams& params, int stage) {
  FetchRows<kRowTiles * kRowsPerTile>(params, stage, kOutputsPerBlock, static_cast<const Bf16*>(params.in),
                                      params.rows, CachePolicy::Normal());
}

// The sums of a warp that multiplies. Rows and outputs beyond the last repeat it, and are not stored.
template <int kRowTiles>
class WarpSums {
 public:
  __device__ explicit WarpSums(const ProductParams& params)
      : params_(params),
        weight_offset_(
            Rows::Offset(min(FirstOfWarp() + Lane() % 16, params.outputs - 1 - FirstOutput()), Lane() / 16)) {
#pragma unroll
    for (int tile = 0; tile < kRowTiles; ++tile) {
      const int row = min(tile * kRowsPerTile + Lane() % 8, params.rows - 1);
      in_offsets_[tile] = Rows::Offset(kOutputsPerBlock + row, Lane() / 8);
    }
  }

  __device__ void Add(int stage) {
    const uint32_t start = StageStart(params_, stage);
#pragma unroll
    for (int chunk = 0; chunk < Rows::kChunks; chunk += 4) {
      uint32_t weights[2][4];
      LoadMatrices(weights[0], start + Rows::Move(weight_offset_, 0, chunk));
      LoadMatrices(weights[1], start + Rows::Move(weight_offset_, 0, chunk + 2));
#pragma unroll
      for (int tile = 0; tile < kRowTiles; ++tile) {
        uint32_t in[4];
        LoadMatrices(in, start + Rows::Move(in_offsets_[tile], 0, chunk));
        MultiplyAdd(sums_[tile], weights[0], in[0], in[1]);
        MultiplyAdd(sums_[tile], weights[1], in[2], in[3]);
      }
    }
  }

  __device__ void Store() const {
#pragma unroll
    for (int i = 0; i < 4 * kRowTiles; ++i) {
      StoreProduct(params_, i / 4 * kRowsPerTile + Lane() % 4 * 2 + i % 2,
                   FirstOutput() + FirstOfWarp() + Lane() / 4 + i % 4 / 2 * 8, sums_[i / 4][i % 4]);
    }
  }

 private:
  static __device__ int FirstOfWarp() { return threadIdx.x % kFetchThreads / kWarpSize * kOutputsPerWarp; }

  const ProductParams& params_;
  uint32_t weight_offset_;
  uint32_t in_offsets_[kRowTiles];
  float sums_[kRowTiles][4] = {};
};

template <int kRowTiles>
__global__ void __launch_bounds__(kThreads, 2) FewRowsProduct(const __grid_constant__ ProductParams params) {
  const int stages = BlocksFor(params.inputs, kStageInputs);
  const bool fetches = threadIdx.x < kFetchThreads;
  WarpSums<kRowTiles> sums(params);
  if (fetches) {
    for (int stage = 0; stage < min(kStages - 1, stages); ++stage) FetchWeights(params, stage);
  }
  WaitForEarlierKernels();
  for (int stage = 0; stage < kStages - 1; ++stage) {
    if (fetches && stage < stages) FetchInputs<kRowTiles>(params, stage);
    CloseCopyGroup();
  }

  for (int stage = 0; stage < stages; ++stage) {
    WaitForCopyGroups<kStages - 2>();
    __syncthreads();
    if (!fetches) {
      sums.Add(stage);
    } else if (const int later = stage + kStages - 1; later < stages) {
      FetchWeights(params, later);
      FetchInputs<kRowTiles>(params, later);
    }
    CloseCopyGroup();
  }
  if (!fetches) sums.Store();
}

}  // namespace

cudaError_t LaunchFewRowsProduct(const ProductParams& params, Stream stream) {
  if (params.rows == 0) return cudaSuccess;
  if (params.rows > kMaxFewRows) return cudaErrorInvalidValue;
  const LaunchShape shape{dim3(BlocksFor(params.outputs, kOutputsPerBlock)), kThreads,
                          kStages * StageBytes(params.rows)};
  if (params.rows <= kRowsPerTile) return Launch(FewRowsProduct<1>, shape, params, stream);
  if (params.rows <= 2 * kRowsPerTile) return Launch(FewRowsProduct<2>, shape, params, stream);
  return Launch(FewRowsProduct<kMaxFewRows / kRowsPerTile>, shape, params, stream);
}

}  // namespace baton::cuda
