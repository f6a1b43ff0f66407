// How the blocks of sparse_attention.cu share a step.
//
// A generated row's list is cut into pieces at places that its length alone decides. Their softmaxes are
// folded from left to right, with the same bits whether one block takes them all or a second kernel merges
// them. A prompt row's list is one piece.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "kernels/cuda/latent_attention.h"
#include "kernels/cuda/latent_tile.cuh"
#include "kernels/cuda/sparse_list.cuh"

namespace baton::cuda::sparse {

using latent::kRows;

// More and shorter pieces speed up one stream, and cost a large batch a fold each.
inline constexpr int kMaxPieces = 8;
inline constexpr int kLeastPieceTiles = 2;

__device__ inline int GeneratedPieceTiles(int tiles) {
  return max(kLeastPieceTiles, BlocksFor(tiles, kMaxPieces));
}

inline constexpr int kPieceFloats = kRows * kLatentPartialFloats;

// An item is a row and up to kRows of its heads.
struct Work : SparseAttentionParams {
  CUtensorMap query_map;  // Of a row for each head.
  // Whether each piece of a generated row's item is a task. Otherwise every item is one.
  bool splits = false;

  __host__ __device__ int items_per_row() const { return BlocksFor(heads, kRows); }

  __device__ int HeadsFrom(int first_head) const { return min(kRows, heads - first_head); }
  __device__ int64_t OffsetOf(int row, int head) const {
    return (int64_t{row} * heads + head) * format().width;
  }

  // The workspace starts with a piece for each block, in which it folds as it goes.
  __device__ float* OwnPiece() const { return workspace + int64_t{blockIdx.x} * kPieceFloats; }
  // Where blocks split, none folds.
  __device__ float* PiecesOf(int item) const { return workspace + int64_t{item} * kMaxPieces * kPieceFloats; }
};

// A run of pieces of one item.
struct Task {
  int row;
  int first_head;
  int first_tile;
  int end_tile;
  int piece_tiles;
  float* for_merge;  // Null if the task writes the output.
};

// Calls visit(task, its list) for this block's tasks, each after WaitForEarlierKernels.
template <typename Visit>
__device__ void ForEachTask(const Work& work, Visit visit) {
  const int rows = min(work.rows, work.places->size);
  const int items = rows * work.items_per_row();
  const int split_items = work.splits ? min(rows, work.generated_rows) * work.items_per_row() : 0;
  // All first pieces come first, so that those which short lists lack leave no block idle.
  for (int i = blockIdx.x; i < items + (kMaxPieces - 1) * split_items; i += gridDim.x) {
    const int piece = i < items ? 0 : 1 + (i - items) / split_items;
    const int item = i < items ? i : (i - items) % split_items;
    const int row = item / work.items_per_row();
    SparseList list(work, row);
    WaitForEarlierKernels();
    list.ReadSelection();
    const int tiles = BlocksFor(list.size(), kRows);
    const int piece_tiles = row < work.generated_rows ? GeneratedPieceTiles(tiles) : tiles;
    Task task{row, item % work.items_per_row() * kRows, piece * piece_tiles, tiles, piece_tiles, nullptr};
    if (piece > 0 && task.first_tile >= tiles) continue;
    if (item < split_items && tiles > piece_tiles) {
      task.end_tile = min(tiles, task.first_tile + piece_tiles);
      task.for_merge = work.PiecesOf(item) + piece * kPieceFloats;
    }
    visit(task, list);
  }
  if (blockIdx.x == 0) WaitForEarlierKernels();
}

}  // namespace baton::cuda::sparse
