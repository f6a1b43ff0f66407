// A gather is two kernels. The first cuts the streams into pieces of fixed size, and leaves for each the sum
// of its squares and its share of the mixes. The second adds the pieces in order, and weighs the streams. The
// norm over all streams is only a factor of the mixes, so normalised streams are never made.
#include <algorithm>

#include "kernels/cuda/device.cuh"
#include "kernels/cuda/streams.h"
#include "kernels/cuda/tensor_core.cuh"

namespace baton::cuda {
namespace {

constexpr int kMixes = (2 + kStreams) * kStreams;
constexpr int kPieceFloats = kMixes + 1;  // The last is the sum of squares.

constexpr int kMixWarps = 8;
constexpr int kMixBlocksPerMultiprocessor = 2;
constexpr int kTileRows = 16;
// Four lanes load 32 neighbouring values. Both operands have them in the same order, so any order will do.
constexpr int kLoadValues = 4 * kChunkValues;
constexpr int kLoads = 4;
constexpr int kPieceValues = kMixWarps * kLoads * kLoadValues;

__host__ __device__ int Pieces(int width) { return BlocksFor(kStreams * width, kPieceValues); }

// A lane's share of its warp's columns of one row. Zeros fill up the last piece.
struct RowShare {
  uint4 chunks[kLoads];

  __device__ void Load(const Bf16* matrix, int row, int columns) {
    const int first = blockIdx.x * kPieceValues + threadIdx.x / kWarpSize * kLoads * kLoadValues;
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int column = first + i * kLoadValues + Lane() % 4 * kChunkValues;
      chunks[i] = column < columns ? LoadPacked(matrix + int64_t{row} * columns + column) : uint4{};
    }
  }
};

// sums (16 x 8) += (upper, lower) x other^T
__device__ void AddProduct(float (&sums)[4], const RowShare& upper, const RowShare& lower,
                           const RowShare& other) {
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    const uint4 a = upper.chunks[i];
    const uint4 b = lower.chunks[i];
    MultiplyAdd(sums, {a.x, b.x, a.y, b.y}, other.chunks[i].x, other.chunks[i].y);
    MultiplyAdd(sums, {a.z, b.z, a.w, b.w}, other.chunks[i].z, other.chunks[i].w);
  }
}

// A block keeps one piece of the matrix in registers, and takes tile after tile of rows.
__global__ void __launch_bounds__(kMixWarps* kWarpSize, kMixBlocksPerMultiprocessor)
    MixPieces(const GatherStreamsParams params) {
  __shared__ float of_warp[kMixWarps][kTileRows][kPieceFloats];
  const int columns = kStreams * params.width;
  const int own_row = Lane() / 4;
  RowShare matrix[kMixes / 8];
#pragma unroll
  for (int i = 0; i < kMixes / 8; ++i)
    matrix[i].Load(params.matrix, params.weights != nullptr ? 8 * i + own_row : own_row % kStreams, columns);
  WaitForEarlierKernels();
  LetNextKernelStart();

  RowShare upper, lower;
  const auto load = [&](int first_row) {
    if (first_row >= params.rows) return;
    upper.Load(params.streams, min(first_row + own_row, params.rows - 1), columns);
    lower.Load(params.streams, min(first_row + own_row + 8, params.rows - 1), columns);
  };
  load(blockIdx.y * kTileRows);
  for (int first_row = blockIdx.y * kTileRows; first_row < params.rows; first_row += gridDim.y * kTileRows) {
    auto& own = of_warp[threadIdx.x / kWarpSize];
    // The squares are the diagonal of the rows' product with themselves.
    float mixes[kMixes / 8][4] = {};
    float squares[2][4] = {};
#pragma unroll
    for (int i = 0; i < kMixes / 8; ++i) AddProduct(mixes[i], upper, lower, matrix[i]);
    AddProduct(squares[0], upper, lower, upper);
    AddProduct(squares[1], upper, lower, lower);
    load(first_row + gridDim.y * kTileRows);

#pragma unroll
    for (int i = 0; i < kMixes / 2; ++i)
      own[own_row + i % 4 / 2 * 8][i / 4 * 8 + Lane() % 4 * 2 + i % 2] = mixes[i / 4][i % 4];
    if (Lane() % 4 == own_row / 2) {
      own[own_row][kMixes] = own_row % 2 == 0 ? squares[0][0] : squares[0][1];
      own[own_row + 8][kMixes] = own_row % 2 == 0 ? squares[1][2] : squares[1][3];
    }
    __syncthreads();
    for (int i = threadIdx.x; i < min(kTileRows, params.rows - first_row) * kPieceFloats; i += blockDim.x) {
      const int row = i / kPieceFloats;
      float sum = 0;
#pragma unroll
      for (const auto& part : of_warp) sum += part[row][i % kPieceFloats];
      params.workspace[((first_row + row) * gridDim.x + blockIdx.x) * kPieceFloats + i % kPieceFloats] = sum;
    }
    __syncthreads();
  }
}

// A warp's view of a row's mixes: lane i has mix i.
class MixOfLane {
 public:
  __device__ explicit MixOfLane(const GatherStreamsParams& params) {
    const int mix = min(Lane(), (params.weights != nullptr ? kMixes : kStreams) - 1);
    scale_ = params.scales[min(mix / kStreams, 2)];
    bias_ = params.biases[mix];
  }

  __device__ float Logit(const GatherStreamsParams& params, int row) const {
    constexpr int kAtOnce = 16;
    const int pieces = Pieces(params.width);
    const float* own = params.workspace + row * pieces * kPieceFloats + min(Lane(), kMixes);
    float sum = 0;
    for (int first = 0; first < pieces; first += kAtOnce) {
      float parts[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) parts[i] = first + i < pieces ? own[(first + i) * kPieceFloats] : 0;
#pragma unroll
      for (const float part : parts) sum += part;
    }
    const float mean_square = __shfl_sync(kAllLanes, sum, kMixes) / (kStreams * params.width);
    return sum * rsqrtf(mean_square + params.norm_epsilon) * scale_ + bias_;
  }

 private:
  float scale_;
  float bias_;
};

__device__ float Sigmoid(float logit) { return __fdividef(1, 1 + __expf(-logit)); }

// Divides each row of the matrix, or each column, by its sum plus `epsilon`.
template <bool kColumns>
__device__ void NormaliseLines(float (&matrix)[kStreams][kStreams], float epsilon) {
#pragma unroll
  for (int line = 0; line < kStreams; ++line) {
    const auto entry = [&](int i) -> float& { return kColumns ? matrix[i][line] : matrix[line][i]; };
    float factor;
    asm("rcp.approx.ftz.f32 %0, %1;"
        : "=f"(factor)
        : "f"((entry(0) + entry(1)) + (entry(2) + entry(3)) + epsilon));
#pragma unroll
    for (int i = 0; i < kStreams; ++i) entry(i) *= factor;
  }
}

// For one warp. Sinkhorn's passes are one long chain, which shuffles would double: so every lane makes them
// all.
__device__ ScatterWeights WeighForScatter(float logit, const StreamMixing& mixing) {
  const float power = __expf(logit - ReduceLanes(logit, kStreams, Largest{}));
  const float entry = power / ReduceLanes(power, kStreams, Sum{}) + mixing.epsilon;
  const float gain = 2 * Sigmoid(logit);
  ScatterWeights weights;
#pragma unroll
  for (int j = 0; j < kStreams; ++j) {
    weights.of_output[j] = __shfl_sync(kAllLanes, gain, kStreams + j);
#pragma unroll
    for (int k = 0; k < kStreams; ++k)
      weights.between[j][k] = __shfl_sync(kAllLanes, entry, (2 + j) * kStreams + k);
  }
  for (int iteration = 0; iteration < mixing.iterations; ++iteration) {
    if (iteration > 0) NormaliseLines<false>(weights.between, mixing.epsilon);
    NormaliseLines<true>(weights.between, mixing.epsilon);
  }
  return weights;
}

__device__ void AddScaled(uint4 packed, float weight, Chunk& sum) {
  const Chunk chunk = Unpack(packed);
#pragma unroll
  for (int i = 0; i < kChunkValues; ++i) sum[i] = fmaf(chunk[i], weight, sum[i]);
}

constexpr int kGatherChunks = 2;  // Of each stream, for a thread.
constexpr int kMaxGatherThreads = kMaxStreamWidth / kChunkValues / kGatherChunks;
// One for each of a multiprocessor's schedulers.
constexpr int kMaxSinkhornWarps = 4;

__host__ __device__ int SinkhornWarps(int threads) { return min(threads / kWarpSize, kMaxSinkhornWarps); }

__device__ void GatherRow(const GatherStreamsParams& params, const MixOfLane& mix, int row) {
  const auto column_of = [&](int i) -> int { return (i * blockDim.x + threadIdx.x) * kChunkValues; };
  const auto load = [&](const Bf16* values, int i) {
    return column_of(i) < params.width ? LoadPacked(values + column_of(i)) : uint4{};
  };
  uint4 norm[kGatherChunks];
#pragma unroll
  for (int i = 0; i < kGatherChunks; ++i) norm[i] = load(params.norm, i);
  WaitForEarlierKernels();
  LetNextKernelStart();
  uint4 streams[kStreams][kGatherChunks];
#pragma unroll
  for (int i = 0; i < kStreams * kGatherChunks; ++i) {
    const Bf16* stream = params.streams + (int64_t{row} * kStreams + i / kGatherChunks) * params.width;
    streams[i / kGatherChunks][i % kGatherChunks] = load(stream, i % kGatherChunks);
  }

  const float weight_of_lane = Sigmoid(mix.Logit(params, row)) + params.mixing.epsilon;
  Chunk sums[kGatherChunks] = {};
#pragma unroll
  for (int j = 0; j < kStreams; ++j) {
    const float weight = __shfl_sync(kAllLanes, weight_of_lane, j);
#pragma unroll
    for (int i = 0; i < kGatherChunks; ++i) AddScaled(streams[j][i], weight, sums[i]);
  }
  float squares = 0;
#pragma unroll
  for (const Chunk& sum : sums) squares += SumOfSquares(sum);
  const float factor = rsqrtf(ReduceBlock(squares, Sum{}) / params.width + params.norm_epsilon);
#pragma unroll
  for (int i = 0; i < kGatherChunks; ++i) {
    Chunk out = Unpack(norm[i]);
#pragma unroll
    for (int value = 0; value < kChunkValues; ++value) out[value] *= sums[i][value] * factor;
    if (column_of(i) < params.width)
      StorePacked(params.out + int64_t{row} * params.width + column_of(i), Pack(out));
  }
}

// The first blocks, if a scatter follows, make its weights. The others gather a row each, starting with the
// last, which is likeliest to be still in the cache.
__global__ void __launch_bounds__(kMaxGatherThreads, 2) GatherStreams(const GatherStreamsParams params) {
  const MixOfLane mix(params);
  if (const int row = gridDim.x - 1 - blockIdx.x; row < params.rows) return GatherRow(params, mix, row);
  const int warp = threadIdx.x / kWarpSize;
  const int row = blockIdx.x * SinkhornWarps(blockDim.x) + warp;
  if (warp >= kMaxSinkhornWarps || row >= params.rows) return;
  WaitForEarlierKernels();
  LetNextKernelStart();
  const ScatterWeights weights = WeighForScatter(mix.Logit(params, row), params.mixing);
  if (Lane() == 0) params.weights[row] = weights;
}

constexpr int kScatterThreads = 128;

// A thread has one chunk of every stream.
__global__ void __launch_bounds__(kScatterThreads) ScatterStreams(const ScatterStreamsParams params) {
  WaitForEarlierKernels();
  LetNextKernelStart();
  const int blocks_per_row = BlocksFor(params.width, kScatterThreads * kChunkValues);
  const int64_t row = blockIdx.x / blocks_per_row;
  const int column = (blockIdx.x % blocks_per_row * kScatterThreads + threadIdx.x) * kChunkValues;
  if (column >= params.width) return;
  Bf16* streams = params.streams + row * kStreams * params.width + column;
  uint4 old[kStreams];
#pragma unroll
  for (int j = 0; j < kStreams; ++j) old[j] = LoadPacked(streams + j * params.width);
  const uint4 update = LoadPacked(params.update + row * params.width + column);
  const ScatterWeights weights = params.weights[row];
#pragma unroll
  for (int k = 0; k < kStreams; ++k) {
    Chunk sum = {};
#pragma unroll
    for (int j = 0; j < kStreams; ++j) AddScaled(old[j], weights.between[j][k], sum);
    AddScaled(update, weights.of_output[k], sum);
    StorePacked(streams + k * params.width, Pack(sum));
  }
}

}  // namespace

int GatherWorkspaceFloats(int width) { return Pieces(width) * kPieceFloats; }

cudaError_t LaunchGatherStreams(const GatherStreamsParams& params, Stream stream) {
  if (params.mixing.streams != kStreams || params.width > kMaxStreamWidth) return cudaErrorInvalidValue;
  const int pieces = Pieces(params.width);
  const int room = std::max(1, kMixBlocksPerMultiprocessor * stream.multiprocessors / pieces);
  const dim3 grid(pieces, std::min(BlocksFor(params.rows, kTileRows), room));
  if (const cudaError_t error = Launch(MixPieces, {grid, kMixWarps * kWarpSize}, params, stream))
    return error;

  const int threads = BlocksFor(params.width, kGatherChunks * kChunkValues * kWarpSize) * kWarpSize;
  const int sinkhorn_blocks = params.weights != nullptr ? BlocksFor(params.rows, SinkhornWarps(threads)) : 0;
  return Launch(GatherStreams, {dim3(sinkhorn_blocks + params.rows), threads}, params, stream);
}

cudaError_t LaunchScatterStreams(const ScatterStreamsParams& params, Stream stream) {
  const dim3 grid(params.rows * BlocksFor(params.width, kScatterThreads * kChunkValues));
  return Launch(ScatterStreams, {grid, kScatterThreads}, params, stream);
}

}  // namespace baton::cuda
