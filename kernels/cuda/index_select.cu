// For each batch of rows: lays out the queries and plans the work, scores, and takes the top k.
#include <algorithm>

#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/index_scores.h"
#include "kernels/cuda/ranking.cuh"
#include "kernels/cuda/shared_rows.cuh"

namespace baton::cuda {
namespace {

// Longer runs fetch keys less often, and shorter ones spread more evenly.
constexpr int kMaxRunRows = 32;
// A thread for each row of the plan, or for each chunk of a query.
constexpr int kThreads = kMaxIndexBatchRows;
static_assert(kThreads * kChunkValues == kMaxIndexHeads * kMaxIndexWidth && kMaxRunRows == kWarpSize);

struct Batch : SelectRowsParams {
  int first_row = 0;
  int batch_rows = 0;
  IndexPlan* plan = nullptr;
  IndexQuery* prepared = nullptr;
  float* scores = nullptr;
  int score_stride = 0;
  ScoredPlaces* scored = nullptr;

  __device__ ScoredPlaces PlacesOf(int row) const {
    if (row >= batch_rows || first_row + row >= places->size) return {.count = -1};
    const int position = places->data[first_row + row].position;
    const int first = hides_first_position && position > 0 ? 1 : 0;
    return {first, max((position + 1) / keys.cache.ratio - first, 0)};
  }
};

// A warp's rows fall into runs, each of which its last row describes. Rows that choose all keys join none.
__device__ void MakePlan(const Batch& batch) {
  const int row = threadIdx.x;
  const ScoredPlaces places = batch.PlacesOf(row);
  const int32_t* table = places.count > batch.top_k ? batch.keys.TableOf(batch.first_row + row) : nullptr;
  const unsigned together = __match_any_sync(kAllLanes, reinterpret_cast<uintptr_t>(table));
  const bool is_last = table != nullptr && together >> Lane() == 1;
  const int keys = places.first + places.count;
  const int end_run = SumUpToThread(is_last ? 1 : 0);
  const int end_item = SumUpToThread(is_last ? BlocksFor(keys, kIndexTileKeys) : 0);

  WaitForEarlierKernels();
  LetNextKernelStart();
  if (row < batch.batch_rows) batch.scored[row] = places;
  if (is_last)
    batch.plan->runs[end_run - 1] = {table, row + 1 - __popc(together), __popc(together), keys, end_item};
  if (row == kThreads - 1) {
    batch.plan->items = end_item;
    batch.plan->num_runs = end_run;
  }
}

__device__ void PrepareQuery(const Batch& batch, int row) {
  const ScoredPlaces places = batch.PlacesOf(row);
  if (places.count <= batch.top_k) return;
  WaitForEarlierKernels();
  LetNextKernelStart();
  constexpr int kChunks = kMaxIndexWidth / kChunkValues;
  const int64_t step_row = batch.first_row + row;
  const int width = batch.keys.cache.width;
  const int head = threadIdx.x / kChunks;
  const int chunk = threadIdx.x % kChunks;
  uint4 values = {};
  float weight = 0;
  if (head < batch.heads) {
    weight = ToFloat(batch.head_weights[step_row * batch.weight_stride + head]);
    const Bf16* query = batch.queries + (step_row * batch.heads + head) * width;
    if (chunk * kChunkValues < width && batch.keys.cache.codes == 0) {
      values = LoadPacked(query + chunk * kChunkValues);
    } else if (chunk * kChunkValues < width) {
      const uint4 low = LoadPacked(query + (chunk & ~1) * kChunkValues);
      const uint4 high = LoadPacked(query + (chunk | 1) * kChunkValues);
      values = chunk % 2 == 0 ? uint4{low.x, low.z, high.x, high.z} : uint4{low.y, low.w, high.y, high.w};
    }
  }

  using Panel = SharedRows<kPanelColumns>;
  IndexQuery& out = batch.prepared[row];
  const int byte = Panel::Offset(chunk / Panel::kChunks * kMaxIndexHeads + head, chunk % Panel::kChunks);
  StorePacked(out.panels + byte / sizeof(Bf16), values);
  if (chunk == 0) out.weights[head % 8 / 2 * (kMaxIndexHeads / 4) + head / 8 * 2 + head % 2] = weight;
  if (threadIdx.x == 0) {
    out.places = places;
    out.scores = batch.scores + int64_t{row} * batch.score_stride;
  }
}

__global__ void __launch_bounds__(kThreads, 2) PrepareBatch(const Batch batch) {
  if (blockIdx.x == 0) return MakePlan(batch);
  PrepareQuery(batch, blockIdx.x - 1);
}

int ScoreStride(int max_keys) { return BlocksFor(max_keys, kWarpSize) * kWarpSize; }

int64_t RowBytes(int max_keys) {
  return sizeof(IndexQuery) + ScoreStride(max_keys) * sizeof(float) + sizeof(ScoredPlaces);
}

}  // namespace

int64_t SelectionWorkspaceBytes(int rows, int max_keys) {
  return sizeof(IndexPlan) + std::min(rows, kMaxIndexBatchRows) * RowBytes(max_keys);
}

cudaError_t LaunchSelectRows(const SelectRowsParams& params, Stream stream) {
  if (!stream.is_hopper) return cudaErrorNotSupported;
  if (params.rows == 0) return cudaSuccess;
  if (params.workspace_bytes < SelectionWorkspaceBytes(1, params.max_keys)) return cudaErrorInvalidValue;
  const int room = std::min<int64_t>((params.workspace_bytes - sizeof(IndexPlan)) / RowBytes(params.max_keys),
                                     kMaxIndexBatchRows);
  const int even_rows = BlocksFor(params.rows, BlocksFor(params.rows, room));
  const int rows = std::min(room, BlocksFor(even_rows, kMaxRunRows) * kMaxRunRows);

  Batch batch{params};
  batch.score_stride = ScoreStride(params.max_keys);
  batch.plan = reinterpret_cast<IndexPlan*>(params.workspace);
  batch.scores = reinterpret_cast<float*>(batch.plan + 1);
  batch.prepared = reinterpret_cast<IndexQuery*>(batch.scores + int64_t{rows} * batch.score_stride);
  batch.scored = reinterpret_cast<ScoredPlaces*>(batch.prepared + rows);
  for (; batch.first_row < params.rows; batch.first_row += rows) {
    batch.batch_rows = std::min(rows, params.rows - batch.first_row);
    cudaError_t error = Launch(PrepareBatch, {dim3(1 + batch.batch_rows), kThreads}, batch, stream);
    if (!error && params.max_keys > params.top_k) {
      const int max_items = batch.batch_rows * BlocksFor(params.max_keys, kIndexTileKeys);
      error = LaunchIndexScores({batch.prepared, batch.plan, max_items, params.keys.cache}, stream);
    }
    if (!error) {
      error = LaunchTopK({batch.scores, batch.score_stride, batch.scored, batch.batch_rows, params.top_k,
                          params.selection + int64_t{batch.first_row} * params.top_k},
                         stream);
    }
    if (error) return error;
  }
  return cudaSuccess;
}

}  // namespace baton::cuda
