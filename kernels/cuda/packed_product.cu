#include <algorithm>
#include <utility>

#include "kernels/cuda/packed_tiles.cuh"

namespace baton::cuda {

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

// A block ends eight rows of a pair of panels.
__global__ void AddParts(const __grid_constant__ PackedJob job) {
  LetNextKernelStart();
  const int first_row = 8 * blockIdx.y;
  const PackedOutputs outputs(job, {0, first_row, job.rows - first_row}, blockIdx.x, threadIdx.x / kWarpSize);
  const int parts = FilledParts(job);
  WaitForEarlierKernels();
  float4 sums[kMaxPackedParts] = {};
#pragma unroll
  for (int part = 0; part < kMaxPackedParts; ++part) {
    if (part < parts) sums[part] = *PartialSums(job, blockIdx.y, blockIdx.x, part);
  }
  float total[1][4] = {};
#pragma unroll
  for (const float4& part : sums) AddTo(total[0], part);
  outputs.Store(job.is_gated, 0, total);
}

// Enough for a single row to keep an H100 busy. They decide the bits, so only the matrix's shape may count.
int CountParts(const PackedProductParams& params) {
  constexpr int kMinPartStages = 2;
  constexpr int kEnoughOutputs = 32'768;
  constexpr int kTypicalActiveExperts = 4;
  const int outputs = params.outputs * std::min(params.experts, kTypicalActiveExperts);
  int parts = 1;
  while (parts < kMaxPackedParts && parts * outputs < kEnoughOutputs &&
         2 * parts * kMinPartStages <= params.weights.layout.stages) {
    parts *= 2;
  }
  return parts;
}

int64_t PartialBytes(const PackedJob& job) {
  return int64_t{BlocksFor(job.rows, 8)} * 8 * job.panel_pairs * kPairOutputs * job.parts * sizeof(float);
}

PackedJob Plan(PackedTile tile, const PackedProductParams& params) {
  PackedJob job{params};
  job.parts = CountParts(params);
  job.part_stages = BlocksFor(params.weights.layout.stages, job.parts);
  // An expert may start inside a panel.
  const bool is_aligned = params.experts == 1 || params.outputs % PackedLayout::kPanelOutputs == 0;
  job.panel_pairs = BlocksFor(params.outputs + (is_aligned ? 0 : PackedLayout::kPanelOutputs), kPairOutputs);
  // An expert's first row opens a tile, and then each full tile's worth may open another.
  const int openers = std::min(params.experts, params.rows);
  job.row_tiles = openers + (params.rows - openers) / static_cast<int>(tile);
  if (tile <= PackedTile::k16 || params.expert_starts != nullptr || PartialBytes(job) > kPackedPartialBytes)
    job.partials = nullptr;
  return job;
}

// Fitted to an H100, for tiles of 32 rows or more.
double EstimateMicroseconds(PackedTile tile, const PackedProductParams& params, Stream stream) {
  constexpr double kExpandingAStage = 0.29;
  constexpr double kMultiplyingAStagesRow = 0.0032;
  constexpr double kEndingATurnInStages = 1;
  constexpr double kLaunchingAddParts = 2;
  constexpr double kPartialBytesInAMicrosecond = 3e6;
  const PackedJob job = Plan(tile, params);
  const bool splits = job.partials != nullptr;
  const int turns = job.row_tiles * job.panel_pairs * (splits ? FilledParts(job) : 1);
  const double stages = (splits ? job.part_stages : job.weights.layout.stages) + kEndingATurnInStages;
  return BlocksFor(turns, stream.multiprocessors) * stages *
             (kExpandingAStage + kMultiplyingAStagesRow * static_cast<int>(tile)) +
         (splits ? kLaunchingAddParts + PartialBytes(job) / kPartialBytesInAMicrosecond : 0);
}

// Most experts should fit in one tile, though their rows are uneven.
PackedTile TileForExperts(const PackedProductParams& params) {
  using enum PackedTile;
  const int typical = BlocksFor(3 * params.rows, 2 * params.experts);
  if (params.rows <= 4 || typical <= 2) return k4;
  return typical <= 8 ? k8 : typical <= 32 ? k32 : typical <= 64 ? k64 : k128;
}

}  // namespace

cudaError_t LaunchPackedProductWith(PackedTile tile, const PackedProductParams& params, Stream stream) {
  if (!stream.is_hopper) return cudaErrorNotSupported;
  if (params.is_gated && !CanGatePacked(params.outputs)) return cudaErrorInvalidValue;
  if (params.rows == 0) return cudaSuccess;
  PackedJob job = Plan(tile, params);
  const bool has_few_rows = tile <= PackedTile::k16;
  if (params.weights.column_order != nullptr || (params.in_rows != nullptr && !has_few_rows)) {
    if (params.scratch == nullptr) return cudaErrorInvalidValue;
    const dim3 grid(params.rows, BlocksFor(params.weights.layout.inputs, kArrangeThreads * kChunkValues));
    if (const cudaError_t error = Launch(ArrangeInputs, {grid, kArrangeThreads}, params, stream))
      return error;
    job.in = params.scratch;
    job.in_rows = nullptr;
  }
  if (has_few_rows) return LaunchPackedFewRows(tile, job, stream);
  const cudaError_t error = LaunchPackedManyRows(tile, job, stream);
  if (error || job.partials == nullptr) return error;
  const dim3 grid(job.panel_pairs, BlocksFor(job.rows, 8));
  return Launch(AddParts, {grid, PackedLayout::kPanelOctets * kWarpSize}, job, stream);
}

cudaError_t LaunchPackedProduct(const PackedProductParams& params, Stream stream) {
  using enum PackedTile;
  if (params.expert_starts != nullptr) return LaunchPackedProductWith(TileForExperts(params), params, stream);
  if (params.rows <= 16)
    return LaunchPackedProductWith(params.rows <= 4 ? k4 : params.rows <= 8 ? k8 : k16, params, stream);
  PackedProductParams unsplit = params;
  unsplit.partials = nullptr;
  using Way = std::pair<PackedTile, const PackedProductParams*>;
  const auto [tile, chosen] = std::ranges::min(
      {Way{k32, &unsplit},
       {k64, &unsplit},
       {k128, &unsplit},
       {k32, &params},
       {k64, &params},
       {k128, &params}},
      {}, [&](const Way& way) { return EstimateMicroseconds(way.first, *way.second, stream); });
  return LaunchPackedProductWith(tile, *chosen, stream);
}

}  // namespace baton::cuda
