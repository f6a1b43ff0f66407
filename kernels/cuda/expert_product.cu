#include <algorithm>

#include "kernels/cuda/expert_product.h"
#include "kernels/cuda/expert_tile.cuh"
#include "kernels/cuda/expert_tile_fetch.cuh"
#include "kernels/cuda/expert_tile_sums.cuh"
#include "kernels/cuda/tensor_map.h"

namespace baton::cuda {
namespace {

// With the first of the heights that covers the tile.
template <typename Tile, int kRows, int... kTaller>
__device__ void MultiplyTile(const ExpertTileParams& params, const TilePlace& place,
                             typename Tile::Stages& ring, int team) {
  if constexpr (kRows < Tile::kRows) {
    // The shuffle shows the compiler that a warp does not diverge.
    if (__shfl_sync(kAllLanes, place.rows, 0) > kRows)
      return MultiplyTile<Tile, kTaller...>(params, place, ring, team);
  }
  TileSums<Tile, kRows>::Run(params, place, ring, team);
}

template <typename Tile>
__device__ void MultiplyTiles(const ExpertTileParams& params, int team) {
  typename Tile::Stages ring = Tile::MakeRing();
  PlaceRing places = Tile::MakePlaces();
  // In this order, so that later kernels may read the dispatch as soon as they start.
  WaitForEarlierKernels();
  LetNextKernelStart();
  for (TilePlace place = places.Take(); place.rows > 0; place = places.Take())
    MultiplyTile<Tile, kFewExpertRows, 64, 96, 128, 160, 192>(params, place, ring, team);
}

template <typename Tile>
__global__ void __launch_bounds__(Tile::kThreads, Tile::kResidentBlocks)
    ExpertProduct(const __grid_constant__ ExpertTileParams params) {
  if constexpr (kCompilingForHopper) {
    if (threadIdx.x == 0) {
      PrefetchMap(params.weight_map);
      Tile::MakePlaces().Initialise();
      Tile::MakeRing().Initialise(TileFetcher<Tile>::kArrivals, Tile::kTeams * 4);
    }
    __syncthreads();
    const int team = __shfl_sync(kAllLanes, threadIdx.x / kWarpgroupThreads, 0);
    if (team < Tile::kTeams) {
      if constexpr (Tile::kTeams > 1) TakeRegisters<224>();
      MultiplyTiles<Tile>(params, team);
    } else {
      if constexpr (Tile::kTeams > 1) GiveUpRegisters<56>();
      TileFetcher<Tile>::Run(params);
    }
  }
}

template <typename Tile>
cudaError_t LaunchTiles(const ExpertProductParams& product, Stream stream) {
  ExpertTileParams params{product};
  params.is_swiglu = product.gating == Gating{};
  params.row_bytes = product.inputs * (Tile::kOperands == Operands::kBf16 ? sizeof(Bf16) : sizeof(Fp8));
  params.stages = BlocksFor(params.row_bytes, kPanelRowBytes);
  params.column_tiles = BlocksFor(product.outputs, kHalves * Tile::kHalfOutputs);
  params.tile_step = (product.is_gated ? 1 : kHalves) * Tile::kHalfOutputs;
  params.half_step = product.is_gated ? product.outputs / 2 : Tile::kHalfOutputs;
  if (const cudaError_t error =
          MapMatrix(product.weight, product.experts * product.outputs, params.row_bytes, Tile::kHalfOutputs,
                    &params.weight_map, CU_TENSOR_MAP_L2_PROMOTION_L2_256B))
    return error;
  const int blocks = std::min(product.dispatch.max_tiles * params.column_tiles,
                              stream.multiprocessors * Tile::kResidentBlocks);
  return Launch(ExpertProduct<Tile>, {dim3(blocks), Tile::kThreads, Tile::kSharedBytes}, params, stream);
}

template <Operands kOperands>
cudaError_t LaunchForOperands(const ExpertProductParams& params, Stream stream) {
  // One team spreads a few experts over more multiprocessors, but only two have a whole block to quantise.
  constexpr int kFewTeams = kOperands == Operands::kFp8Blocks ? 2 : 1;
  if (params.dispatch.tile_rows == kFewExpertRows)
    return LaunchTiles<ExpertTile<kFewTeams, kFewExpertRows, kOperands>>(params, stream);
  if (params.dispatch.tile_rows > TallestExpertTile(kOperands)) return cudaErrorInvalidValue;
  return LaunchTiles<ExpertTile<2, TallestExpertTile(kOperands), kOperands>>(params, stream);
}

}  // namespace

cudaError_t LaunchExpertProduct(const ExpertProductParams& params, Stream stream) {
  using enum Operands;
  if (!stream.is_hopper) return cudaErrorNotSupported;
  if (params.operands == kBf16) return LaunchForOperands<kBf16>(params, stream);
  return params.operands == kFp8Rows ? LaunchForOperands<kFp8Rows>(params, stream)
                                     : LaunchForOperands<kFp8Blocks>(params, stream);
}

}  // namespace baton::cuda
