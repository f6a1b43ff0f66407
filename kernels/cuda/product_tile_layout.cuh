// Which tiles of a product a block takes, and where their operands lie in its shared memory.
#pragma once

#include <climits>
#include <cstdint>

#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/product.h"
#include "kernels/cuda/shared_product.cuh"
#include "kernels/cuda/stage_ring.cuh"

namespace baton::cuda {

static_assert(kPanelRowBytes == kScaleBlock);

struct TiledParams : ProductParams {
  CUtensorMap in_map;
  CUtensorMap weight_map;
  // A cluster is a rectangle of tiles. Blocks with the same rows each fetch a slice of the input for all of
  // them, and likewise those with the same outputs a slice of the weights.
  int cluster_rows = 1;
  int cluster_columns = 1;
  int row_clusters = 0;  // That cover the product.
  int column_clusters = 0;

  // A warpgroup always reads 64 rows of a panel. Those beyond these are whatever follows, and are not stored.
  int panel_rows = 0;
  int weight_box_rows = 0;
  int buffers = 0;
  int stages = 0;  // Of each tile.
  // The most stages whose weights are on their way at once, if that is fewer than `buffers`.
  int weights_in_flight = INT_MAX;

  // The grid is of clusters, and of the blocks in each.
  static __device__ int ClusterBlocks() { return gridDim.y; }
  __device__ int RowInCluster() const { return blockIdx.y % cluster_rows; }
  __device__ int ColumnInCluster() const { return blockIdx.y / cluster_rows; }
  __device__ int Turns() const { return row_clusters * column_clusters; }
};

struct TilePlace {
  // Of clusters that take their turns together, so that their inputs stay in the cache.
  static constexpr int kRowClustersInBand = 16;

  int row_tile;
  int column_tile;

  __device__ TilePlace(const TiledParams& params, int turn) {
    const int band = turn / (kRowClustersInBand * params.column_clusters);
    const int within = turn - band * kRowClustersInBand * params.column_clusters;
    const int height = min(kRowClustersInBand, params.row_clusters - band * kRowClustersInBand);
    row_tile = (band * kRowClustersInBand + within % height) * params.cluster_rows + params.RowInCluster();
    column_tile = within / height * params.cluster_columns + params.ColumnInCluster();
  }
};

enum TileWriter : uint8_t { kWeightWriter, kInputWriter, kTileWriters };
using TileRing = StageRingOf<kTileWriters>;

// A stage of the ring holds kPanels panels of the input, and then as many of the weights.
template <int kColumns, int kPanels>
struct TileStage {
  static constexpr int kRowBytes = kPanels * kPanelRowBytes;

  static __host__ __device__ int Bytes(int panel_rows) { return (panel_rows + kColumns) * kRowBytes; }

  static __device__ uint32_t InputPanel(const TiledParams& params, const TileRing& ring, int panel) {
    return ring.buffer() + panel * params.panel_rows * kPanelRowBytes;
  }
  static __device__ uint32_t WeightPanel(const TiledParams& params, const TileRing& ring, int panel) {
    return InputPanel(params, ring, kPanels) + panel * kColumns * kPanelRowBytes;
  }
};

}  // namespace baton::cuda
