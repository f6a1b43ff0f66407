#include "kernels/cuda/device.cuh"
#include "kernels/cuda/fp8.cuh"
#include "kernels/cuda/nvfp4_cache.cuh"
#include "kernels/cuda/rope_and_cache.h"

namespace baton::cuda {
namespace {

constexpr int kThreads = 256;

// A lane holds neighbouring values of a head, and a head takes a power of two of lanes, so that it lies
// within one warp.
__host__ __device__ int LanesPerHead(int head_dim, int values_per_lane) {
  int lanes = 1;
  while (lanes * values_per_lane < head_dim) lanes *= 2;
  return lanes;
}

__device__ Chunk LoadFloats(const float* source) {
  const float4 low = reinterpret_cast<const float4*>(source)[0];
  const float4 high = reinterpret_cast<const float4*>(source)[1];
  return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
}

enum class Part : uint8_t { kQuery, kKey, kValue, kNone };

// One of a row's heads, counted within its part.
struct Head {
  Part part;
  int index;

  __device__ bool is_rotated() const { return part <= Part::kKey; }
};

// A lane's kChunks chunks of whichever head it takes. Idle lanes make every call too, with Part::kNone,
// because they take part in the shuffles.
template <int kChunks>
class Columns {
 public:
  static constexpr int kValues = kChunks * kChunkValues;
  static constexpr int kHeadsEach = kChunks == 1 ? 3 : 1;  // At most.
  using Values = Chunk[kChunks];

  __device__ Columns(const RopeAndCacheParams& params, RowPlace place)
      : params_(params),
        block_(place.block),
        token_(place.position % params.cache.tokens_per_block),
        lanes_(LanesPerHead(params.heads.head_dim, kValues)),
        column_(threadIdx.x % lanes_ * kValues) {}

  __device__ int lanes() const { return lanes_; }
  __device__ int column() const { return column_; }

  __device__ Head Find(int head) const {
    const auto [num_heads, num_kv_heads, head_dim] = params_.heads;
    if (column_ >= head_dim || head >= num_heads + 2 * num_kv_heads) return {Part::kNone, 0};
    if (head < num_heads) return {Part::kQuery, head};
    if (head < num_heads + num_kv_heads) return {Part::kKey, head - num_heads};
    return {Part::kValue, head - num_heads - num_kv_heads};
  }

  __device__ void LoadAngles(int position) {
    const int pairs = params_.rotary_dim / 2;
    const int distance = params_.pair_distance > 0 ? params_.pair_distance : pairs;
    const int pair = column_ < distance ? column_ : column_ - distance;
    if (pair >= pairs) return;
    to_partner_ = (column_ < distance ? distance : -distance) / kValues;
    const float* angles = params_.cos_sin + int64_t{position} * params_.rotary_dim + pair;
#pragma unroll
    for (int c = 0; c < kChunks; ++c) {
      cos_[c] = LoadFloats(angles + c * kChunkValues);
      sin_[c] = LoadFloats(angles + pairs + c * kChunkValues);
    }
  }

  __device__ void Normalise(Head head, Values& values) const {
    if (params_.query_norm == nullptr && params_.value_norm == nullptr) return;
    const bool is_query = head.part == Part::kQuery;
    const bool spans_heads = params_.squares != nullptr && head.is_rotated();
    const Bf16* norm = is_query            ? params_.query_norm
                       : head.is_rotated() ? params_.key_norm
                                           : params_.value_norm;
    const bool has_norm = norm != nullptr && head.part != Part::kNone;
    int count = params_.heads.head_dim;
    uint4 weights[kChunks] = {};
    float squares = 0;
#pragma unroll
    for (int c = 0; c < kChunks; ++c) {
      if (has_norm)
        weights[c] = LoadPacked(norm + (spans_heads ? head.index * count : 0) + column_ + c * kChunkValues);
      squares += SumOfSquares(values[c]);
    }
    squares = ReduceLanes(squares, lanes_, Sum{});
    if (!has_norm) return;
    if (spans_heads) {
      squares = params_.squares[2 * blockIdx.x + (is_query ? 0 : 1)];
      count *= (is_query ? params_.heads.num_heads : params_.heads.num_kv_heads) * params_.ranks;
    }
    const float scale = rsqrtf(squares / count + params_.norm_epsilon);
#pragma unroll
    for (int c = 0; c < kChunks; ++c) {
      const Chunk weight = Unpack(weights[c]);
#pragma unroll
      for (int j = 0; j < kChunkValues; ++j) values[c][j] = values[c][j] * scale * weight[j];
    }
  }

  __device__ void Rotate(Head head, Values& values) const {
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      const int c = i / kChunkValues;
      const int j = i % kChunkValues;
      const float partner = __shfl_sync(kAllLanes, values[c][j], Lane() + to_partner_);
      if (head.is_rotated() && to_partner_ != 0)
        values[c][j] = fmaf(values[c][j], cos_[c][j], (to_partner_ > 0 ? -partner : partner) * sin_[c][j]);
    }
  }

  __device__ void Store(Head head, const Values& values, Bf16* source) const {
    const LayerCache& cache = params_.cache;
    const float largest = cache.format == KvFormat::kNvfp4 ? LargestOfRun(values) : 0;
    if (head.part == Part::kNone) return;
    const bool is_value = head.part == Part::kValue;
    const unsigned row = token_ + (is_value ? cache.tokens_per_block : 0);
    const float scale = is_value ? cache.value_scale : cache.key_scale;
#pragma unroll
    for (int c = 0; c < kChunks; ++c) {
      const int offset = row * params_.heads.head_dim + column_ + c * kChunkValues;
      if (head.part == Part::kQuery) {
        StorePacked(source + c * kChunkValues, Pack(values[c]));
      } else if (cache.format == KvFormat::kBf16) {
        StorePacked(cache.Keys<Bf16>(block_, head.index) + offset, Pack(values[c]));
      } else if (cache.format == KvFormat::kFp8) {
        StoreFp8(cache.Keys<Fp8>(block_, head.index) + offset, values[c], scale);
      } else {
        StoreNvfp4(head.index, row, column_ + c * kChunkValues, values[c], largest, scale);
      }
    }
  }

 private:
  // Of the 16 values that share a scale in NVFP4.
  static __device__ float LargestOfRun(const Values& values) {
    float largest = 0;
#pragma unroll
    for (int i = 0; i < kValues; ++i)
      largest = fmaxf(largest, fabsf(values[i / kChunkValues][i % kChunkValues]));
    return ReduceLanes(largest, 2 / kChunks, Largest{});
  }

  __device__ void StoreNvfp4(int kv_head, unsigned row, int column, const Chunk& chunk, float largest,
                             float global_scale) const {
    const LayerCache& cache = params_.cache;
    const int head_dim = params_.heads.head_dim;
    const unsigned token = row % kBlockTokenMultiple;
    uint8_t* tokens =
        cache.At(block_ * cache.block_stride + kv_head * cache.head_stride + (row - token) * head_dim);
    const unsigned value = token * head_dim + column;
    const Fp8 scale = Nvfp4Scale(largest, global_scale);
    *reinterpret_cast<uint32_t*>(tokens + Nvfp4CodesAt(value)) = Nvfp4Codes(chunk, scale, global_scale);
    if (column % (2 * kChunkValues) == 0) tokens[Nvfp4ScaleAt(value, head_dim)] = scale.bits;
  }

  const RopeAndCacheParams& params_;
  int block_;
  int token_;  // Within the block.
  int lanes_;
  int column_;
  int to_partner_ = 0;  // In lanes. Zero if these columns are not rotated.
  Values cos_ = {};
  Values sin_ = {};
};

// A thread takes the same columns of up to kHeadsEach heads.
template <int kChunks>
__global__ void __launch_bounds__(kThreads, 4 / kChunks)
    RopeAndCache(const __grid_constant__ RopeAndCacheParams params) {
  constexpr int kHeadsEach = Columns<kChunks>::kHeadsEach;
  LetNextKernelStart();
  const int row = blockIdx.x;
  const DeviceList<RowPlace> places = *params.places;
  if (row >= places.size) return WaitForEarlierKernels();

  const auto [num_heads, num_kv_heads, head_dim] = params.heads;
  const RowPlace place = places.data[row];
  Columns<kChunks> columns(params, place);
  const int heads_at_once = gridDim.y * kThreads / columns.lanes();
  const int first_head = (blockIdx.y * kThreads + threadIdx.x) / columns.lanes();
  if (columns.Find(first_head).is_rotated()) columns.LoadAngles(place.position);
  WaitForEarlierKernels();

  Bf16* source =
      params.qkv + int64_t{row} * params.heads.qkv_width() + first_head * head_dim + columns.column();
  uint4 packed[kHeadsEach][kChunks] = {};
#pragma unroll
  for (int i = 0; i < kHeadsEach; ++i) {
    if (columns.Find(first_head + i * heads_at_once).part == Part::kNone) continue;
#pragma unroll
    for (int c = 0; c < kChunks; ++c)
      packed[i][c] = LoadPacked(source + i * heads_at_once * head_dim + c * kChunkValues);
  }
#pragma unroll
  for (int i = 0; i < kHeadsEach; ++i) {
    if (i * heads_at_once >= num_heads + 2 * num_kv_heads) break;
    const Head head = columns.Find(first_head + i * heads_at_once);
    Chunk values[kChunks];
#pragma unroll
    for (int c = 0; c < kChunks; ++c) values[c] = Unpack(packed[i][c]);
    columns.Normalise(head, values);
    columns.Rotate(head, values);
    columns.Store(head, values, source + i * heads_at_once * head_dim);
  }
}

template <int kChunks>
cudaError_t LaunchWith(const RopeAndCacheParams& params, Stream stream) {
  const HeadShape& heads = params.heads;
  const int threads_per_row =
      (heads.num_heads + 2 * heads.num_kv_heads) * LanesPerHead(heads.head_dim, Columns<kChunks>::kValues);
  // Few rows are spread as widely as they go. Many need more loads in flight, and fewer of the angles.
  const int heads_each = params.rows > stream.multiprocessors ? Columns<kChunks>::kHeadsEach : 1;
  const dim3 grid(params.rows, BlocksFor(threads_per_row, kThreads * heads_each));
  return Launch(RopeAndCache<kChunks>, {grid, kThreads}, params, stream);
}

// A block takes a row's queries, or its keys.
__global__ void __launch_bounds__(kThreads) SumSquares(const __grid_constant__ RopeAndCacheParams params) {
  LetNextKernelStart();
  const auto [num_heads, num_kv_heads, head_dim] = params.heads;
  const int row = blockIdx.x;
  const bool is_keys = blockIdx.y == 1;
  const int width = row >= params.places->size ? 0 : (is_keys ? num_kv_heads : num_heads) * head_dim;
  const Bf16* source =
      params.qkv + int64_t{row} * params.heads.qkv_width() + (is_keys ? num_heads * head_dim : 0);
  WaitForEarlierKernels();
  float squares = 0;
#pragma unroll 4
  for (int column = threadIdx.x * kChunkValues; column < width; column += kThreads * kChunkValues)
    squares += SumOfSquares(Unpack(LoadPacked(source + column)));
  squares = ReduceBlock(squares, Sum{});
  if (threadIdx.x == 0) params.squares[2 * row + blockIdx.y] = squares;
}

}  // namespace

cudaError_t LaunchSumSquares(const RopeAndCacheParams& params, Stream stream) {
  return Launch(SumSquares, {dim3(params.rows, 2), kThreads}, params, stream);
}

cudaError_t LaunchRopeAndCache(const RopeAndCacheParams& params, Stream stream) {
  const bool fits_warp = RotaryMultiple(params.heads.head_dim) == kChunkValues;
  return fits_warp ? LaunchWith<1>(params, stream) : LaunchWith<2>(params, stream);
}

}  // namespace baton::cuda
