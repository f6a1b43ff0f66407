#include "kernels/cuda/device.cuh"
#include "kernels/cuda/fp8.cuh"
#include "kernels/cuda/rope_and_cache.h"

namespace baton::cuda {
namespace {

constexpr int kThreads = 256;

// A lane holds one chunk of a head, and a head takes a power of two of lanes, so that it lies within one
// warp.
__host__ __device__ int LanesPerHead(int head_dim) {
  int lanes = 1;
  while (lanes * kChunkValues < head_dim) lanes *= 2;
  return lanes;
}

__device__ Chunk LoadFloats(const float* source) {
  const float4 low = reinterpret_cast<const float4*>(source)[0];
  const float4 high = reinterpret_cast<const float4*>(source)[1];
  return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
}

// Idle lanes stay to the end, because they take part in the shuffles.
__global__ void RopeAndCache(RopeAndCacheParams params) {
  LetNextKernelStart();
  const int row = blockIdx.x;
  const DeviceList<RowPlace> places = *params.places;
  if (row >= places.size) return WaitForEarlierKernels();

  const auto [num_heads, num_kv_heads, head_dim] = params.heads;
  const int lanes = LanesPerHead(head_dim);
  const int thread = blockIdx.y * kThreads + threadIdx.x;
  const int head = thread / lanes;
  const int column = thread % lanes * kChunkValues;
  const bool active = head < num_heads + 2 * num_kv_heads && column < head_dim;
  const bool is_query = head < num_heads;
  const bool is_value = head >= num_heads + num_kv_heads;
  const bool normalises = active && !is_value && params.query_norm != nullptr;
  const bool rotates = active && !is_value && column < params.rotary_dim;
  const int half = params.rotary_dim / 2;
  const bool in_first_half = column < half;

  const RowPlace place = places.data[row];
  Chunk cos{}, sin{}, weight{};
  if (rotates) {
    const float* angles = params.cos_sin + int64_t{place.position} * params.rotary_dim + column % half;
    cos = LoadFloats(angles);
    sin = LoadFloats(angles + half);
  }
  if (normalises) weight = Unpack(LoadPacked((is_query ? params.query_norm : params.key_norm) + column));
  WaitForEarlierKernels();

  Bf16* source = params.qkv + int64_t{row} * params.heads.qkv_width() + head * head_dim + column;
  Chunk chunk = active ? Unpack(LoadPacked(source)) : Chunk{};

  const float scale = rsqrtf(ReduceLanes(SumOfSquares(chunk), lanes, Sum{}) / head_dim + params.norm_epsilon);
  const int partner_lane = threadIdx.x % kWarpSize + (in_first_half ? half : -half) / kChunkValues;
#pragma unroll
  for (int i = 0; i < kChunkValues; ++i) {
    if (normalises) chunk[i] = chunk[i] * scale * weight[i];
    const float partner = __shfl_sync(kAllLanes, chunk[i], partner_lane);
    if (rotates) chunk[i] = fmaf(chunk[i], cos[i], (in_first_half ? -partner : partner) * sin[i]);
  }

  if (!active) return;
  if (is_query) return StorePacked(source, Pack(chunk));
  const LayerCache& cache = params.cache;
  const int cache_row = place.position % cache.tokens_per_block + (is_value ? cache.tokens_per_block : 0);
  const int kv_head = (head - num_heads) % num_kv_heads;
  const int offset = cache_row * head_dim + column;
  if (cache.is_fp8) {
    StoreFp8(cache.Keys<Fp8>(place.block, kv_head) + offset, chunk,
             is_value ? cache.value_scale : cache.key_scale);
  } else {
    StorePacked(cache.Keys<Bf16>(place.block, kv_head) + offset, Pack(chunk));
  }
}

}  // namespace

cudaError_t LaunchRopeAndCache(const RopeAndCacheParams& params, Stream stream) {
  const HeadShape& heads = params.heads;
  const int threads_per_row = (heads.num_heads + 2 * heads.num_kv_heads) * LanesPerHead(heads.head_dim);
  return Launch(RopeAndCache, {dim3(params.rows, BlocksFor(threads_per_row, kThreads)), kThreads}, params,
                stream);
}

}  // namespace baton::cuda
