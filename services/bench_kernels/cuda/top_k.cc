#include "kernels/cuda/top_k.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <random>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/index_select.h"
#include "services/bench_kernels/cuda/suites.h"

namespace baton::cuda {
namespace {

constexpr int kLaunches = 32;
constexpr int kMaxK = 2048;

// Normally distributed scores. As in a step, they are in the cache if they fit. tests/bench/top_k.py reads
// the shapes.
absl::Status MeasureTopKAlone(Device& device, Report report) {
  constexpr int kMaxRows = 256;
  constexpr int kMaxScores = 128 << 10;
  std::vector<float> scores(size_t{kMaxRows} * kMaxScores);
  std::normal_distribution<float> normal;
  for (float& score : scores) score = normal(device.random());
  TopKParams params;
  ABSL_ASSIGN_OR_RETURN(params.scores, device.Upload(scores));
  ABSL_ASSIGN_OR_RETURN(params.chosen, device.Allocate<int32_t>(int64_t{kMaxRows} * kMaxK));
  for (const int count : {1 << 10, 4 << 10, 16 << 10, 64 << 10, kMaxScores}) {
    params.stride = count;
    ABSL_ASSIGN_OR_RETURN(params.places, device.Upload(std::vector(kMaxRows, ScoredPlaces{0, count})));
    for (const int rows : {1, 8, 64, kMaxRows}) {
      for (int k = 512; k <= kMaxK && k < count; k *= 2) {
        params.rows = rows;
        params.k = k;
        ABSL_ASSIGN_OR_RETURN(const double seconds, device.Time(kLaunches, [&](int /*launch*/) {
          return Launched(LaunchTopK(params, device.stream()));
        }));
        report({"top-k", absl::StrCat(k, " of ", rows, " x ", count), seconds, 4.0 * rows * (count + k)});
      }
    }
  }
  return absl::OkStatus();
}

// The last `rows` positions of each sequence.
struct IndexCase {
  int sequences, rows, keys;
};

// DeepSeek-V3.2's indexer, with top-k. Each launch reads another layer of shuffled blocks.
absl::Status MeasureSelection(Device& device, bool is_fp8, Report report) {
  constexpr int kBlocks = 32 << 10;
  constexpr int kTokensPerBlock = 64;
  constexpr int kMaxRows = 2048;
  constexpr int kLayersRead = 2;
  SelectRowsParams params{.weight_stride = kMaxIndexHeads, .heads = kMaxIndexHeads, .top_k = kMaxK};
  RowCache& cache = params.keys.cache;
  cache = {.tokens_per_block = kTokensPerBlock,
           .coding = is_fp8 ? RowCoding::kFloatScales : RowCoding::kBf16,
           .width = kMaxIndexWidth,
           .codes = is_fp8 ? kMaxIndexWidth : 0};
  const int row_bytes = cache.row_stride() + cache.scale_bytes();
  const int layer_bytes = kTokensPerBlock * row_bytes;
  cache.block_bytes = int64_t{kLayersRead} * layer_bytes;
  ABSL_ASSIGN_OR_RETURN(Bf16 * pool, device.RandomValues(kBlocks, kLayersRead * layer_bytes / 2));
  ABSL_ASSIGN_OR_RETURN(params.queries, device.RandomValues(kMaxRows, kMaxIndexHeads * kMaxIndexWidth));
  ABSL_ASSIGN_OR_RETURN(params.head_weights, device.RandomValues(kMaxRows, kMaxIndexHeads));
  ABSL_ASSIGN_OR_RETURN(params.selection, device.Allocate<int32_t>(int64_t{kMaxRows} * kMaxK));
  params.workspace_bytes = kMaxSelectionBytes;
  ABSL_ASSIGN_OR_RETURN(params.workspace, device.Allocate<std::byte>(params.workspace_bytes));
  std::vector<int32_t> tables(kBlocks);
  std::iota(tables.begin(), tables.end(), 0);
  std::ranges::shuffle(tables, device.random());
  ABSL_ASSIGN_OR_RETURN(params.keys.block_tables, device.UploadList(tables));

  for (const auto [sequences, rows, keys] : {IndexCase{1, 1, 4 << 10},
                                             {1, 1, 128 << 10},
                                             {64, 1, 4 << 10},
                                             {64, 1, 32 << 10},
                                             {1, kMaxRows, 8 << 10},
                                             {1, kMaxRows, 128 << 10}}) {
    std::vector<RowPlace> places;
    std::vector<int32_t> starts;
    for (int row = 0; row < sequences * rows; ++row) {
      places.push_back({.position = keys - rows + row % rows});
      starts.push_back(row / rows * (keys / kTokensPerBlock));
    }
    params.rows = sequences * rows;
    params.max_keys = keys;
    ABSL_ASSIGN_OR_RETURN(params.places, device.UploadList(places));
    ABSL_ASSIGN_OR_RETURN(params.keys.table_starts, device.UploadList(starts));
    ABSL_ASSIGN_OR_RETURN(
        const double seconds, device.Time(rows == 1 ? kLaunches : kLayersRead, [&](int launch) {
          cache.first = reinterpret_cast<std::byte*>(pool) + int64_t{launch % kLayersRead} * layer_bytes;
          return Launched(LaunchSelectRows(params, device.stream()));
        }));
    report({is_fp8 ? "select rows, FP8 keys" : "select rows",
            absl::StrCat(sequences, " x ", rows, " rows at ", keys), seconds,
            1.0 * sequences * keys * row_bytes,
            2.0 * params.rows * (keys - 0.5 * rows) * kMaxIndexHeads * kMaxIndexWidth});
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status MeasureTopK(Device& device, Report report) {
  ABSL_RETURN_IF_ERROR(MeasureTopKAlone(device, report));
  if (!device.stream().is_hopper) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(MeasureSelection(device, /*is_fp8=*/false, report));
  return MeasureSelection(device, /*is_fp8=*/true, report);
}

}  // namespace baton::cuda
