// Sparse attention for sm_90a, at the published widths. One block stays on each multiprocessor and takes task
// after task. In it, one warpgroup gathers rows and two compute. A second kernel merges what was split.
#include "kernels/cuda/sparse_attention.h"

#include <algorithm>
#include <cstdint>

#include "kernels/cuda/latent_pieces.cuh"
#include "kernels/cuda/sparse_fetch.cuh"
#include "kernels/cuda/tensor_map.h"

namespace baton::cuda {
namespace sparse {
namespace {

using latent::MergedColumns;
using latent::QueryOf;

constexpr int kThreads = 3 * kWarpgroupThreads;

// With more, storing every piece costs more than the idle multiprocessors do.
int MaxSplitItems(Stream stream) { return stream.multiprocessors / 3; }

template <typename Team>
__device__ void WriteOutput(const Work& work, const Task& task, Team& team) {
#pragma unroll
  for (int slot = 0; slot < 2; ++slot) {
    const int head = task.first_head + QueryOf(slot);
    if (head < work.heads && work.sinks != nullptr) team.total(slot).AddSink(work.sinks[head]);
    team.Write(slot, work.out + work.OffsetOf(task.row, head), head < work.heads);
  }
}

template <typename Team>
__device__ void RunTask(const Work& work, const Task& task, int list_size, Team& team) {
  const int heads = work.HeadsFrom(task.first_head);
  float* const partials = task.for_merge != nullptr ? task.for_merge : work.OwnPiece();
  latent::FoldedPieces<Team> pieces;
  int first = task.first_tile;
#pragma unroll 1
  do {
    const int end = min(first + task.piece_tiles, task.end_tile);
    team.Attend(end - first, end == task.end_tile, [&](int tile, int /*slot*/) {
      return latent::FirstRows(list_size - (first + tile) * kRows);
    });
    const bool follows = first > task.first_tile;
    if (end < task.end_tile || task.for_merge != nullptr) {
      pieces.template Add<false>(team, partials, heads, follows);
    } else {
      // A generated row is rounded as a piece even if it has only one.
      if (task.row < work.generated_rows) pieces.template Add<true>(team, partials, heads, follows);
      WriteOutput(work, task, team);
    }
    first = end;
  } while (first < task.end_tile);
}

template <int kWidth, bool kLeads>
__device__ void RunTeam(const Work& work) {
  latent::Team<kWidth, kLeads> team(work.scale);
  ForEachTask(work,
              [&](const Task& task, const SparseList& list) { RunTask(work, task, list.size(), team); });
}

template <int kWidth, bool kIsFp8>
__device__ void RunFetcher(const Work& work) {
  Fetcher<RowFormat<kWidth, kIsFp8>> fetcher(work);
  ForEachTask(work, [&](const Task& task, const SparseList& list) { fetcher.Fetch(task, list); });
}

template <int kWidth>
__global__ void __launch_bounds__(kThreads, 1) HopperSparseAttention(const __grid_constant__ Work work) {
  if constexpr (kCompilingForHopper) {
    LetNextKernelStart();
    if (threadIdx.x == 0) {
      PrefetchMap(work.query_map);
      latent::Shared<kWidth>::Initialise(1, kFetchingWarps);
    }
    __syncthreads();
    // The shuffle tells the compiler that a warp never diverges here. Each thread starts with 168 registers.
    const int warpgroup = __shfl_sync(kAllLanes, threadIdx.x / kWarpgroupThreads, 0);
    if (warpgroup == 0) {
      GiveUpRegisters<120>();
      work.format().coding == RowCoding::kBf16 ? RunFetcher<kWidth, false>(work)
                                               : RunFetcher<kWidth, true>(work);
    } else if (warpgroup == 1) {
      TakeRegisters<192>();
      RunTeam<kWidth, true>(work);
    } else {
      TakeRegisters<192>();
      RunTeam<kWidth, false>(work);
    }
  }
}

// A block for each head of each generated row.
__global__ void __launch_bounds__(MergedColumns::kThreads)
    MergeSparsePieces(const __grid_constant__ Work work) {
  LetNextKernelStart();
  const int head = blockIdx.x;
  const int row = blockIdx.y;
  if (row >= work.places->size) return WaitForEarlierKernels();
  SparseList list(work, row);
  const float sink = work.sinks != nullptr ? work.sinks[head] : 0;
  WaitForEarlierKernels();
  list.ReadSelection();
  const int tiles = BlocksFor(list.size(), kRows);
  const int pieces = BlocksFor(tiles, GeneratedPieceTiles(tiles));
  if (pieces <= 1) return;
  MergedColumns merged(
      work.PiecesOf(row * work.items_per_row() + head / kRows) + head % kRows * kLatentPartialFloats, pieces,
      kPieceFloats, threadIdx.x);
  if (work.sinks != nullptr) merged.total().AddSink(sink);
  merged.Write(work.out + work.OffsetOf(row, head));
}

template <int kWidth>
bool Suits(const RowCache& format) {
  return RowFormat<kWidth, false>::Describes(format) || RowFormat<kWidth, true>::Describes(format);
}

template <int kWidth>
cudaError_t LaunchOnHopper(const SparseAttentionParams& params, Stream stream) {
  Work work{params};
  const int generated_items = params.generated_rows * work.items_per_row();
  const bool may_have_pieces = params.far.block_tables != nullptr || params.window > kLeastPieceTiles * kRows;
  // Prompt rows keep the multiprocessors busy without that.
  work.splits =
      may_have_pieces && generated_items > 0 && params.rows * work.items_per_row() <= MaxSplitItems(stream);
  const int tasks =
      params.rows * work.items_per_row() + (work.splits ? (kMaxPieces - 1) * generated_items : 0);
  const LaunchShape shape{dim3(std::min(tasks, stream.multiprocessors)), kThreads,
                          kPanelAlignment + latent::Shared<kWidth>::kEnd};
  cudaError_t error =
      MapMatrix(params.queries, params.rows * params.heads, kWidth * sizeof(Bf16), kRows, &work.query_map);
  if (error == cudaSuccess) error = Launch(HopperSparseAttention<kWidth>, shape, work, stream);
  if (error != cudaSuccess || !work.splits) return error;
  return Launch(MergeSparsePieces, {dim3(params.heads, params.generated_rows), MergedColumns::kThreads}, work,
                stream);
}

}  // namespace
}  // namespace sparse

int64_t SparseWorkspaceFloats(Stream stream) {
  const int pieces = std::max(stream.multiprocessors, sparse::MaxSplitItems(stream) * sparse::kMaxPieces);
  return stream.is_hopper ? int64_t{pieces} * sparse::kPieceFloats : 0;
}

cudaError_t LaunchSparseAttention(const SparseAttentionParams& params, Stream stream) {
  if (params.rows == 0) return cudaSuccess;
  if (stream.is_hopper && params.value_width == latent::kValueWidth) {
    if (sparse::Suits<576>(params.format())) return sparse::LaunchOnHopper<576>(params, stream);
    if (sparse::Suits<512>(params.format())) return sparse::LaunchOnHopper<512>(params, stream);
  }
  return LaunchPortableSparseAttention(params, stream);
}

}  // namespace baton::cuda
