#include <algorithm>
#include <array>

#include "kernels/cuda/product_tile.cuh"
#include "kernels/cuda/tensor_map.h"
#include "kernels/cuda/tiled_product.h"

namespace baton::cuda {
namespace {

// Not quite all, so that LoRA's kernels can run beside a product.
constexpr int kSharedBytes = 222 << 10;
// What a block of a few rows asks for at once: enough to keep the memory busy. A whole ring would hold up the
// reads of the kernel that still runs, and then the block's first inputs.
constexpr int kWeightBytesInFlight = 64 << 10;
// Wide tiles hold little of each row, and gain from the cache's fetching the next bytes too. Narrow ones
// lose.
constexpr int kWideColumns = 112;

// How clusters cover a product. Each takes up to `rounds` turns.
struct Cover {
  int row_clusters;
  int column_clusters;
  int rounds;

  Cover(const Tiling& tiling, const ProductParams& product, Stream stream)
      : row_clusters(BlocksFor(product.rows, tiling.tile_rows * tiling.cluster_rows)),
        column_clusters(BlocksFor(product.outputs, tiling.tile_columns * tiling.cluster_columns)),
        rounds(BlocksFor(row_clusters * column_clusters,
                         max(1, stream.multiprocessors / (tiling.cluster_rows * tiling.cluster_columns)))) {}
};

template <typename Tile>
__global__ void __launch_bounds__(Tile::kThreads, Tile::kRegisterShares)
    TiledProduct(const __grid_constant__ TiledParams params) {
  if constexpr (kCompilingForHopper) Tile::Run(params);
}

template <typename Tile>
cudaError_t LaunchTiles(const Tiling& tiling, const ProductParams& product, Stream stream) {
  const Cover cover(tiling, product, stream);
  const int row_bytes = product.inputs * (product.operands == Operands::kBf16 ? sizeof(Bf16) : sizeof(Fp8));
  const int slice_multiple = 8 * tiling.cluster_columns;
  TiledParams params{product};
  params.cluster_rows = tiling.cluster_rows;
  params.cluster_columns = tiling.cluster_columns;
  params.row_clusters = cover.row_clusters;
  params.column_clusters = cover.column_clusters;
  params.panel_rows = std::min(tiling.tile_rows, BlocksFor(product.rows, slice_multiple) * slice_multiple);
  params.weight_box_rows = tiling.tile_columns / std::max(tiling.cluster_rows, product.is_gated ? 2 : 1);
  params.stages = BlocksFor(row_bytes, Tile::Stage::kRowBytes);
  const int buffer_bytes = Tile::Stage::Bytes(params.panel_rows) + TileRing::kBarrierBytes;
  params.buffers = (kSharedBytes - kPanelAlignment) / buffer_bytes;
  const int in_flight = kWeightBytesInFlight / (tiling.tile_columns * Tile::Stage::kRowBytes);
  if (product.rows <= kTeamRows && tiling.cluster_rows == 1 && in_flight < params.buffers)
    params.weights_in_flight = in_flight;

  // Rows outside the matrix are slow to fetch.
  const int mapped_rows = BlocksFor(product.rows, 16) * 16;
  cudaError_t error = MapMatrix(product.in, mapped_rows, row_bytes,
                                params.panel_rows / tiling.cluster_columns, &params.in_map);
  if (!error)
    error = MapMatrix(product.weight, product.outputs, row_bytes, params.weight_box_rows, &params.weight_map,
                      tiling.tile_columns >= kWideColumns ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B
                                                          : CU_TENSOR_MAP_L2_PROMOTION_L2_128B);
  if (error) return error;
  const int blocks = tiling.cluster_rows * tiling.cluster_columns;
  const dim3 grid(BlocksFor(cover.row_clusters * cover.column_clusters, cover.rounds), blocks);
  return Launch(TiledProduct<Tile>,
                {grid, Tile::kThreads, kPanelAlignment + params.buffers * buffer_bytes, blocks}, params,
                stream);
}

template <int kRows, int kColumns, int kPanels>
cudaError_t LaunchForOperands(const Tiling& tiling, const ProductParams& product, Stream stream) {
  using enum Operands;
  constexpr int kTeams = kRows / kTeamRows;
  if constexpr (kScaleBlock % kColumns == 0) {
    if (product.operands == kFp8Blocks)
      return LaunchTiles<ProductTile<kTeams, kColumns, kPanels, kFp8Blocks>>(tiling, product, stream);
  }
  return product.operands == kBf16
             ? LaunchTiles<ProductTile<kTeams, kColumns, kPanels, kBf16>>(tiling, product, stream)
             : LaunchTiles<ProductTile<kTeams, kColumns, kPanels, kFp8Rows>>(tiling, product, stream);
}

template <int kRows, int kColumns, int kPanels, int kClusterRows, int kClusterColumns>
constexpr Tiling Make(std::string_view name) {
  static_assert(TileStage<kColumns, kPanels>::kRowBytes * kColumns <= kWeightBytesInFlight / 2);
  static_assert(kRows % (8 * kClusterColumns) == 0 && kColumns % (8 * kClusterRows) == 0);
  return {name, kRows, kColumns, kClusterRows, kClusterColumns, LaunchForOperands<kRows, kColumns, kPanels>};
}

// Each is the fastest for some matrix of Llama-3.1-8B at some row count. They run from small to large.
constexpr std::array kTilings = {
    Make<64, 32, 4, 1, 1>("64x32/1x1"),     Make<64, 32, 4, 1, 2>("64x32/1x2"),
    Make<64, 48, 2, 1, 1>("64x48/1x1"),     Make<64, 64, 2, 1, 4>("64x64/1x4"),
    Make<64, 64, 2, 2, 1>("64x64/2x1"),     Make<64, 112, 2, 1, 1>("64x112/1x1"),
    Make<64, 112, 2, 2, 2>("64x112/2x2"),   Make<64, 128, 1, 1, 4>("64x128/1x4"),
    Make<128, 64, 1, 1, 2>("128x64/1x2"),   Make<128, 64, 1, 2, 1>("128x64/2x1"),
    Make<192, 64, 1, 1, 2>("192x64/1x2"),   Make<192, 64, 1, 1, 4>("192x64/1x4"),
    Make<128, 112, 1, 1, 2>("128x112/1x2"), Make<128, 112, 1, 2, 2>("128x112/2x2"),
    Make<192, 112, 1, 1, 2>("192x112/1x2"), Make<128, 128, 1, 1, 2>("128x128/1x2"),
    Make<128, 224, 1, 2, 1>("128x224/2x1"), Make<128, 256, 1, 2, 1>("128x256/2x1"),
};

}  // namespace

bool Tiling::Accepts(const ProductParams& params) const {
  if (params.rows <= tile_rows - kTeamRows) return false;
  if (params.operands == Operands::kFp8Blocks) return !params.is_gated && kScaleBlock % tile_columns == 0;
  return !params.is_gated || cluster_rows == 1 || cluster_rows % 2 == 0;
}

double Tiling::Occupancy(const ProductParams& params, Stream stream) const {
  const double wanted = 1.0 * BlocksFor(params.rows, kTeamRows) * kTeamRows * params.outputs;
  return wanted / Cover(*this, params, stream).rounds / stream.multiprocessors / (tile_rows * tile_columns);
}

std::span<const Tiling> Tilings() { return kTilings; }

cudaError_t LaunchTiledProduct(const Tiling& tiling, const ProductParams& params, Stream stream) {
  if (!stream.is_hopper) return cudaErrorNotSupported;
  if (params.rows == 0) return cudaSuccess;
  return tiling.Accepts(params) ? tiling.launch(tiling, params, stream) : cudaErrorInvalidValue;
}

cudaError_t LaunchFp8Product(const ProductParams& params, Stream stream) {
  return LaunchTiledProduct(kTilings.front(), params, stream);
}

}  // namespace baton::cuda
