#include <algorithm>
#include <cstdlib>

#include "kernels/cuda/packed_tiles.cuh"

namespace baton::cuda {

int Tune(const char* name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

namespace {

constexpr int kPairOutputs = 2 * PackedLayout::kPanelOutputs;
constexpr int kArrangeThreads = 256;

// Copies the rows to the scratch, in the order in which the product reads rows and columns.
__global__ void ArrangeInputs(const __grid_constant__ PackedProductParams params) {
  LetNextKernelStart();
  WaitForEarlierKernels();
  const int row = blockIdx.x;
  const int inputs = params.weights.layout.inputs;
  const int column = (blockIdx.y * kArrangeThreads + threadIdx.x) * kChunkValues;
  if (column >= inputs) return;
  if (params.expert_starts != nullptr && row >= params.expert_starts[params.experts]) return;
  const Bf16* source = params.in + int64_t{params.in_rows != nullptr ? params.in_rows[row] : row} * inputs;
  Bf16* target = params.scratch + int64_t{row} * inputs + column;
  if (params.weights.column_order == nullptr) return StorePacked(target, LoadPacked(source + column));
  Chunk chunk;
#pragma unroll
  for (int i = 0; i < kChunkValues; ++i) chunk[i] = ToFloat(source[params.weights.column_order[column + i]]);
  StorePacked(target, Pack(chunk));
}

// An expert may start inside a panel.
int PanelPairs(const PackedProductParams& params) {
  const bool is_aligned = params.experts == 1 || params.outputs % PackedLayout::kPanelOutputs == 0;
  return BlocksFor(params.outputs + (is_aligned ? 0 : PackedLayout::kPanelOutputs), kPairOutputs);
}

PackedTile ChooseTile(const PackedProductParams& params, Stream stream) {
  using enum PackedTile;
  if (params.rows <= 4) return k4;
  if (params.expert_starts != nullptr) {
    // Most experts should fit in one tile, though their rows are uneven.
    const int typical = BlocksFor(3 * params.rows, 2 * params.experts);
    return typical <= 2 ? k4 : typical <= 8 ? k8 : typical <= 32 ? k32 : typical <= 64 ? k64 : k128;
  }
  if (params.rows <= 16) return params.rows <= 8 ? k8 : k16;
  // A tile's time grows with its rows, from what expanding its weights takes.
  const auto time = [&](PackedTile tile) {
    constexpr int kExpandingInRows = 24;
    const int rows = static_cast<int>(tile);
    const int tiles = BlocksFor(params.rows, rows) * PanelPairs(params);
    return BlocksFor(tiles, stream.multiprocessors) * (rows + kExpandingInRows);
  };
  return std::ranges::min({k32, k64, k128}, {}, time);
}

}  // namespace

// Enough for a single row to keep an H100 busy.
int PackedParts(const PackedProductParams& params) {
  constexpr int kMaxParts = 8;
  constexpr int kMinPartStages = 2;
  constexpr int kEnoughOutputs = 24'576;
  constexpr int kTypicalActiveExperts = 4;
  const int outputs = params.outputs * std::min(params.experts, kTypicalActiveExperts);
  int parts = 1;
  while (parts < kMaxParts && parts * outputs < Tune("ENOUGH", kEnoughOutputs) &&
         2 * parts * kMinPartStages <= params.weights.layout.stages) {
    parts *= 2;
  }
  return parts;
}

cudaError_t LaunchPackedProductWith(PackedTile tile, const PackedProductParams& params, Stream stream) {
  if (!stream.is_hopper) return cudaErrorNotSupported;
  if (params.is_gated && !CanGatePacked(params.outputs)) return cudaErrorInvalidValue;
  if (params.rows == 0) return cudaSuccess;
  PackedJob job{params};
  job.parts = PackedParts(params);
  job.part_stages = BlocksFor(params.weights.layout.stages, job.parts);
  job.panel_pairs = PanelPairs(params);
  // An expert's first row opens a tile, and then each full tile's worth may open another.
  const int openers = std::min(params.experts, params.rows);
  job.row_tiles = openers + (params.rows - openers) / static_cast<int>(tile);

  const bool has_few_rows = tile <= PackedTile::k16;
  if (params.weights.column_order != nullptr || (params.in_rows != nullptr && !has_few_rows)) {
    if (params.scratch == nullptr) return cudaErrorInvalidValue;
    const dim3 grid(params.rows, BlocksFor(params.weights.layout.inputs, kArrangeThreads * kChunkValues));
    if (const cudaError_t error = Launch(ArrangeInputs, {grid, kArrangeThreads}, params, stream))
      return error;
    job.in = params.scratch;
    job.in_rows = nullptr;
  }
  return has_few_rows ? LaunchPackedFewRows(tile, job, stream) : LaunchPackedManyRows(tile, job, stream);
}

cudaError_t LaunchPackedProduct(const PackedProductParams& params, Stream stream) {
  return LaunchPackedProductWith(ChooseTile(params, stream), params, stream);
}

}  // namespace baton::cuda
