// The two threads that fill a tiled product's ring. That of the weights waits for no other kernel, so the
// memory stays busy during the small kernels between two products.
#pragma once

#include <cstdint>

#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/product_tile_layout.cuh"

namespace baton::cuda {

template <int kRows, int kColumns, int kPanels>
class TileFetch {
  using Stage = TileStage<kColumns, kPanels>;

 public:
  // A gated tile's first half is gates, and its second half the ups that go with them. Prefetching into the
  // L2 cache, beyond the ring or for the next product, gains nothing.
  static __device__ void Weights(const TiledParams& params, TileRing ring) {
    const int same_outputs = ((1 << params.cluster_rows) - 1) << (blockIdx.y - params.RowInCluster());
    const bool reads_once = params.row_clusters == 1;
    const Slice slice{params.weight_map, reads_once ? CachePolicy::EvictFirst() : CachePolicy::Normal(),
                      static_cast<uint16_t>(same_outputs), kColumns * kPanelRowBytes};
    const int own_row = params.RowInCluster() * params.weight_box_rows;
    const int to_up = params.is_gated && own_row >= kColumns / 2 ? params.outputs / 2 - kColumns / 2 : 0;
    const bool fetches_both_halves = params.is_gated && params.cluster_rows == 1;

    TileRing oldest = ring;
    int started = 0;
    for (int turn = blockIdx.x; turn < params.Turns(); turn += gridDim.x) {
      const int row =
          TilePlace(params, turn).column_tile * (params.is_gated ? kColumns / 2 : kColumns) + own_row + to_up;
      for (int stage = 0; stage < params.stages; ++stage, ++started, ring.Advance()) {
        if (started >= params.weights_in_flight) {
          oldest.WaitFor(kWeightWriter);
          oldest.Advance();
        }
        ring.WaitUntilEmpty();
        const Barrier done = ring.filled(kWeightWriter);
        done.ArriveAndExpect(kColumns * Stage::kRowBytes);
        const uint32_t address = Stage::WeightPanel(params, ring, 0) + own_row * kPanelRowBytes;
        slice.Fetch(address, row, stage, done);
        if (fetches_both_halves)
          slice.Fetch(address + kColumns / 2 * kPanelRowBytes, row + params.outputs / 2, stage, done);
      }
    }
  }

  static __device__ void Inputs(const TiledParams& params, TileRing ring) {
    int same_rows = 0;
    for (int i = params.RowInCluster(); i < params.ClusterBlocks(); i += params.cluster_rows)
      same_rows |= 1 << i;
    const Slice slice{params.in_map, CachePolicy::Normal(), static_cast<uint16_t>(same_rows),
                      params.panel_rows * kPanelRowBytes};
    const int own_row = params.ColumnInCluster() * (params.panel_rows / params.cluster_columns);

    for (int turn = blockIdx.x; turn < params.Turns(); turn += gridDim.x) {
      const int row = TilePlace(params, turn).row_tile * kRows + own_row;
      // Here, so that the divisions are done while the earlier kernels run.
      if (turn == blockIdx.x) {
        WaitForEarlierKernels();
        LetNextKernelStart();
      }
      for (int stage = 0; stage < params.stages; ++stage, ring.Advance()) {
        ring.WaitUntilEmpty();
        const Barrier done = ring.filled(kInputWriter);
        done.ArriveAndExpect(params.panel_rows * Stage::kRowBytes);
        slice.Fetch(Stage::InputPanel(params, ring, 0) + own_row * kPanelRowBytes, row, stage, done);
      }
    }
  }

 private:
  // One box of each panel in a stage. Zeros fill up the last stage, and add nothing.
  struct Slice {
    const CUtensorMap& matrix;
    CachePolicy policy;
    uint16_t blocks;
    int panel_bytes;

    __device__ void Fetch(uint32_t address, int row, int stage, Barrier done) const {
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel, address += panel_bytes) {
        const int byte = stage * Stage::kRowBytes + panel * kPanelRowBytes;
        if ((blocks & (blocks - 1)) == 0) {
          CopyBox(address, matrix, row, byte, done, policy);
        } else {
          CopyBoxToBlocks(address, matrix, row, byte, done, policy, blocks);
        }
      }
    }
  };
};

}  // namespace baton::cuda
