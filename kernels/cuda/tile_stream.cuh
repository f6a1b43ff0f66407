// The stream of KV tiles through shared memory, for decode attention and the portable prefill kernel.
#pragma once

#include <cstdint>

#include "kernels/cuda/attention_tiles.cuh"
#include "kernels/cuda/nvfp4_tile.cuh"

namespace baton::cuda {

enum class TileForm : uint8_t {
  kBf16,
  kWidened,  // From a quantised cache, to bf16.
  // As it is stored, to be widened in registers. ldmatrix gives a lane four neighbours of a key's 16 values,
  // so the queries' values are put in the order in which a tensor core takes those.
  kFp8,
  kNvfp4,  // Likewise, as in nvfp4_tile.cuh.
};

// The values that take the place of one bf16 in shared memory.
__host__ __device__ constexpr int PackingOf(TileForm form) {
  return form == TileForm::kNvfp4 ? 4 : form == TileForm::kFp8 ? 2 : 1;
}

// A tile's keys, or its values.
template <int kWidth, TileForm kForm>
using TileRows = SharedRows<kWidth / PackingOf(kForm)>;

// One tile, ready in shared memory.
struct TileView {
  int index;
  uint32_t queries;
  uint32_t keys;
  uint32_t values;
};

// Brings a group's queries, and then tile after tile of one KV head, to a thread block. It has room for two
// tiles of bf16, or one of the widest heads.
template <int kWidth, int kQueries, TileForm kForm>
class TileStream {
  using QueryRows = SharedRows<kWidth>;
  using Rows = TileRows<kWidth, kForm>;
  using Staged = StagedTokens<kWidth>;
  static constexpr bool kIsWidened = kForm == TileForm::kWidened;
  static constexpr bool kIsFp8 = kForm == TileForm::kFp8;
  static constexpr bool kIsNvfp4 = kForm == TileForm::kNvfp4;
  static constexpr bool kIsPacked = PackingOf(kForm) > 1;
  static constexpr int kStages = (kWidth <= 256 ? 2 : 1) * (kIsPacked ? 2 : 1);
  // With a stage to spare, one barrier both hands a tile over and frees the one before.
  static constexpr int kAhead = kIsPacked ? kStages - 1 : kStages;
  static constexpr int kQueryBytes = kQueries * QueryRows::kRowBytes;
  static constexpr int kKeyBytes = kIsNvfp4 ? Nvfp4Tile<kWidth>::kBytes : kTileTokens * Rows::kRowBytes;

 public:
  static constexpr int kSharedBytes = kQueryBytes + (kIsWidened ? 2 + kStages : 2 * kStages) * kKeyBytes;

  __device__ TileStream(const AttentionParams& params, const QueryGroup& group, int kv_head,
                        CachePolicy policy)
      : params_(params),
        group_(group),
        kv_head_(kv_head),
        policy_(policy),
        table_(params.block_tables->data + group.table_start),
        first_key_(group.FirstKey(params.heads.heads_per_kv(), params.window)),
        end_key_(group.EndKey(params.heads.heads_per_kv())) {}

  __device__ int first_tile() const { return first_key_ / kTileTokens; }
  __device__ int end_tile() const { return BlocksFor(end_key_, kTileTokens); }

  // Fills the first kQueryRows rows of queries, with zeros past the group's. `visit` may overwrite keys.
  template <int kQueryRows, typename Visit>
  __device__ void ForEachTile(int first, int end, Visit visit) const {
    // Lane i holds the place of tile i of the next 32, which keeps table loads and divisions out of the loop.
    int64_t places = PlaceOf(first + Lane());
    const auto fetch = [&](int tile) {
      if (tile < end) FetchTile(tile, __shfl_sync(kAllLanes, places, tile - first));
      CloseCopyGroup();
    };
    // What earlier steps stored is fetched while the kernel before still runs.
    if (min(first + kAhead, end) * kTileTokens > group_.span_first_position) WaitForEarlierKernels();
#pragma unroll
    for (int stage = 0; stage < kAhead; ++stage) fetch(first + stage);
    WaitForEarlierKernels();
    LoadQueries<kQueryRows>();

    for (int tile = first; tile < end; ++tile) {
      WaitForCopyGroups<kAhead - 1>();
      if ((tile + kAhead - first) % kWarpSize == 0) places = PlaceOf(tile + kAhead + Lane());
      if constexpr (kIsWidened) {
        WidenTile(tile);
        fetch(tile + kAhead);
      }
      __syncthreads();
      if constexpr (kIsPacked) fetch(tile + kAhead);
      visit(TileView{tile, SharedBase(), KeysOf(tile), KeysOf(tile) + kKeyBytes});
      if (!kIsPacked || tile + 1 == end) __syncthreads();
      if constexpr (kForm == TileForm::kBf16) fetch(tile + kAhead);
    }
  }

 private:
  static __device__ int StageOf(int tile) { return tile & (kStages - 1); }

  static __device__ uint32_t KeysOf(int tile) {
    return SharedBase() + kQueryBytes + (kIsWidened ? 0 : StageOf(tile)) * 2 * kKeyBytes;
  }

  // Of this warp's keys, which its values follow.
  static __device__ uint32_t StagingOf(int tile) {
    return KeysOf(0) + (2 + StageOf(tile)) * kKeyBytes + threadIdx.x / kWarpSize * 2 * Staged::kBytes;
  }

  // Where it is kWidth, addresses are constants. Other heads take short loops, which cost those no registers.
  __device__ int head_dim() const { return params_.heads.head_dim; }

  __device__ void WidenTile(int tile) const {
    if (params_.cache.format == KvFormat::kNvfp4) {
      WidenSides<KvFormat::kNvfp4, Staged::kEach % 4 == 0 ? 4 : 2>(tile, head_dim());
    } else if (head_dim() == kWidth) {
      WidenSides<KvFormat::kFp8, Staged::kEach <= 16 ? Staged::kEach : 8>(tile, kWidth);
    } else {
      WidenSides<KvFormat::kFp8, 2>(tile, head_dim());
    }
  }

  template <KvFormat kFormat, int kBatch>
  static __device__ void WidenSides(int tile, int head_dim) {
#pragma unroll 1
    for (int side = 0; side < 2; ++side) {
      const uint32_t target = KeysOf(tile) + side * kKeyBytes + WarpRow() * Rows::kRowBytes;
      Staged::template Widen<kFormat, kBatch>(
          StagingOf(tile) + side * Staged::kBytes, head_dim,
          [&](int row, int chunk) { return target + Rows::Offset(row, chunk); });
    }
  }

  // Each warp fetches 16 tokens of a tile, which lie in one block.
  static __device__ int WarpRow() { return threadIdx.x / kWarpSize * kBlockTokenMultiple; }

  __device__ bool SeesAnyFrom(int position) const {
    return position < end_key_ && position + kBlockTokenMultiple > first_key_;
  }

  // Where this warp's keys of `tile` start, in bytes from the layer's first.
  __device__ int64_t PlaceOf(int tile) const {
    const int position = tile * kTileTokens + WarpRow();
    if (!SeesAnyFrom(position)) return 0;
    const LayerCache& cache = params_.cache;
    const unsigned tokens_per_block = cache.tokens_per_block;
    return cache.BytesOf(table_[position / tokens_per_block] * cache.block_stride +
                         kv_head_ * cache.head_stride + position % tokens_per_block * head_dim());
  }

  // A thread takes two chunks at a time.
  template <int kRows>
  __device__ void LoadQueries() const {
    constexpr int kPairs = QueryRows::kChunks / 2;
    constexpr int kTurns = BlocksFor(kRows * kPairs, kAttentionThreads);
    uint4 chunks[kTurns][2] = {};
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const int i = turn * kAttentionThreads + threadIdx.x;
      const int column = i % kPairs * 2 * kChunkValues;
      if (i / kPairs >= group_.num_queries || column >= head_dim()) continue;
      const Bf16* source =
          params_.qkv + QueryOffset(params_.heads, group_, kv_head_, i / kPairs, params_.heads.qkv_width());
      chunks[turn][0] = LoadPacked(source + column);
      chunks[turn][1] = LoadPacked(source + column + kChunkValues);
    }
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const int i = turn * kAttentionThreads + threadIdx.x;
      if (i >= kRows * kPairs) break;
      StoreQueryChunks(i / kPairs, i % kPairs * 2, chunks[turn][0], chunks[turn][1]);
    }
  }

  static __device__ void StoreQueryChunks(int query, int chunk, uint4 low, uint4 high) {
    const auto address = [&](int chunk) { return SharedBase() + QueryRows::Offset(query, chunk); };
    if constexpr (kIsNvfp4) {
      const uint32_t pairs[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
      const int first = Nvfp4Tile<kWidth>::PlaceOfQueryPair(4 * chunk);
#pragma unroll
      for (int i = 0; i < 8; ++i) SharedAt<uint32_t>(address(first / 4 + i) + first % 4 * 4) = pairs[i];
    } else {
      StoreSharedChunk(address(chunk), kIsFp8 ? uint4{low.x, low.z, high.x, high.z} : low);
      StoreSharedChunk(address(chunk + 1), kIsFp8 ? uint4{low.y, low.w, high.y, high.w} : high);
    }
  }

  __device__ void FetchTile(int tile, int64_t place) const {
    const LayerCache& cache = params_.cache;
    const uint8_t* keys = cache.At(0) + place;
    const uint8_t* values = keys + cache.BytesOf(cache.tokens_per_block * head_dim());
    const bool is_seen = SeesAnyFrom(tile * kTileTokens + WarpRow());
    if constexpr (kIsNvfp4) {
      Nvfp4Tile<kWidth>::Fetch(KeysOf(tile), WarpRow(), keys, is_seen, policy_);
      Nvfp4Tile<kWidth>::Fetch(KeysOf(tile) + kKeyBytes, WarpRow(), values, is_seen, policy_);
    } else if constexpr (kIsWidened) {
      const int bytes = is_seen ? cache.BytesOf(kBlockTokenMultiple * head_dim()) : 0;
      Staged::Fetch(StagingOf(tile), keys, bytes, policy_);
      Staged::Fetch(StagingOf(tile) + Staged::kBytes, values, bytes, policy_);
    } else if (head_dim() == kWidth) {
      FetchRows<Staged::kEach <= 16 ? Staged::kEach : 8>(tile, kWidth, keys, values);
    } else {
      FetchRows<1>(tile, head_dim(), keys, values);
    }
  }

  // Positions outside the group's keys become zeros: they may hold NaN, which a weight of 0 would not remove.
  template <int kUnrolled>
  __device__ void FetchRows(int tile, unsigned head_dim, const uint8_t* keys, const uint8_t* values) const {
    constexpr unsigned kValueBytes = kIsFp8 ? sizeof(Fp8) : sizeof(Bf16);
    const unsigned lane = Lane();
    const unsigned position = tile * kTileTokens + WarpRow();
    const uint32_t target = KeysOf(tile) + WarpRow() * Rows::kRowBytes;
#pragma unroll kUnrolled
    for (int i = 0; i < kBlockTokenMultiple * Rows::kChunks; i += kWarpSize) {
      const unsigned row = (i + lane) / Rows::kChunks;
      const unsigned chunk = (i + lane) % Rows::kChunks;
      const uint32_t address = target + Rows::Offset(row, chunk);
      const size_t offset = (size_t{lane} + i) * sizeof(uint4) - row * (kWidth - head_dim) * kValueBytes;
      const bool wanted = position + row - first_key_ < static_cast<unsigned>(end_key_ - first_key_) &&
                          chunk * sizeof(uint4) < head_dim * kValueBytes;
      CopyOrZero(address, keys + offset, wanted, policy_);
      CopyOrZero(address + kKeyBytes, values + offset, wanted, policy_);
    }
  }

  const AttentionParams& params_;
  const QueryGroup& group_;
  int kv_head_;
  CachePolicy policy_;
  const int32_t* table_;
  int first_key_;
  int end_key_;
};

}  // namespace baton::cuda
