// Attention to selected and compressed rows, at the shapes of DeepSeek-V3.2 and V4-Flash.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/backend/cuda/row_layout.h"
#include "kernels/cuda/row_store.h"
#include "kernels/cuda/sparse_attention.h"
#include "services/bench_kernels/cuda/suites.h"

namespace baton::cuda {
namespace {

using enum RowShape::Coding;

constexpr int kBlockTokens = 64;
constexpr int kValueWidth = 512;
constexpr int kMaxRows = 4096;
constexpr int kMaxQueryWidth = 128 * kMaxSparseWidth;
constexpr int kPoolTokens = 1 << 22;
constexpr int kPoolBlocks = kPoolTokens / kBlockTokens;

struct Layer {
  std::string model;
  RowShape far;  // In an FP8 pool.
  int heads = 0;
  int top_k = 0;   // 0 for all rows.
  int window = 0;  // 0 for none.
};

// The last `rows_each` positions of each sequence's context.
struct Step {
  int sequences = 0;
  int rows_each = 0;
  int context = 0;

  int rows() const { return sequences * rows_each; }
  bool is_prompt() const { return rows_each > 2; }
  int PositionOf(int row) const { return context - rows_each + row % rows_each; }
};

class SparseSuite {
 public:
  SparseSuite(Device& device, Report report) : device_(device), report_(report) {}

  absl::Status Run() {
    ABSL_RETURN_IF_ERROR(SetUp());
    const Layer v32{"V3.2", {576, 1, kFloatScales, 64}, 128, 2048};
    const Layer indexed{"V4-Flash / 4", {512, 4, kExponentScales, 64}, 64, 512, 128};
    const Layer compressed{"V4-Flash / 128", {512, 128, kExponentScales, 64}, 64, 0, 128};
    for (const DType kv_type : {DType::kFp8, DType::kBf16}) {
      ABSL_RETURN_IF_ERROR(Measure(
          v32, kv_type, {{128, 2, 32768}, {16, 1, 32768}, {1, 1, 32768}, {1, 4096, 8192}, {1, 4096, 65536}}));
      ABSL_RETURN_IF_ERROR(Measure(indexed, kv_type, {{128, 1, 32768}, {1, 1, 131072}, {1, 4096, 32768}}));
      ABSL_RETURN_IF_ERROR(Measure(compressed, kv_type, {{1, 1, 4096}, {1, 1, 131072}}));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status SetUp() {
    ABSL_ASSIGN_OR_RETURN(values_, device_.RandomValues(kPoolTokens, kMaxSparseWidth));
    for (std::byte** pool : {&far_pool_, &near_pool_}) {
      ABSL_ASSIGN_OR_RETURN(
          *pool, device_.Allocate<std::byte>(int64_t{kPoolTokens} * kMaxSparseWidth * sizeof(Bf16)));
    }
    ABSL_ASSIGN_OR_RETURN(queries_, device_.RandomValues(kMaxRows, kMaxQueryWidth));
    ABSL_ASSIGN_OR_RETURN(out_, device_.Allocate<Bf16>(int64_t{kMaxRows} * kMaxQueryWidth));
    ABSL_ASSIGN_OR_RETURN(workspace_, device_.Allocate<float>(SparseWorkspaceFloats(device_.stream()) + 1));
    std::vector<RowPlace> places(kPoolTokens);
    for (int i = 0; i < kPoolTokens; ++i) places[i] = {i, i / kBlockTokens};
    ABSL_ASSIGN_OR_RETURN(all_places_, device_.UploadList(places));
    std::vector<int32_t> blocks(kPoolBlocks);
    std::iota(blocks.begin(), blocks.end(), 0);
    std::ranges::shuffle(blocks, device_.random());
    ABSL_ASSIGN_OR_RETURN(block_tables_, device_.UploadList(blocks));
    return absl::OkStatus();
  }

  absl::StatusOr<PagedRows> Fill(std::byte* pool, const RowShape& shape) {
    const CacheGroup group{
        .tokens_per_block = kBlockTokens,
        .bytes_per_block = static_cast<uint64_t>(BytesPerBlock({{shape, 1}}, kBlockTokens, DType::kFp8))};
    const RowCache cache = RowCacheOf(shape, group, pool);
    ABSL_RETURN_IF_ERROR(
        Launched(LaunchStoreRows({values_, kPoolTokens, all_places_, cache}, device_.stream())));
    return PagedRows{cache, block_tables_};
  }

  absl::Status Measure(const Layer& layer, DType kv_type, const std::vector<Step>& steps) {
    RowShape shape = layer.far.In(kv_type);
    SparseAttentionParams params{.queries = queries_,
                                 .out = out_,
                                 .heads = layer.heads,
                                 .value_width = kValueWidth,
                                 .scale = 1 / std::sqrt(static_cast<float>(shape.width)),
                                 .selection_width = layer.top_k,
                                 .window = layer.window,
                                 .workspace = workspace_};
    ABSL_ASSIGN_OR_RETURN(params.far, Fill(far_pool_, shape));
    if (layer.window > 0) {
      shape.ratio = 1;
      ABSL_ASSIGN_OR_RETURN(params.near, Fill(near_pool_, shape));
    }
    for (const Step& step : steps) {
      ABSL_ASSIGN_OR_RETURN(const double seconds, Time(params, step));
      double listed = 0;
      for (int row = 0; row < step.rows(); ++row) {
        const int far_rows = (step.PositionOf(row) + 1) / layer.far.ratio;
        listed += (layer.top_k > 0 ? layer.top_k : far_rows) + layer.window;
      }
      // A prompt's queries share most of their rows, so those are not counted.
      const double bytes = 2.0 * step.rows() * layer.heads * (shape.width + kValueWidth) +
                           (step.is_prompt() ? 0 : listed * static_cast<double>(shape.row_bytes()));
      report_({absl::StrCat("sparse ", step.is_prompt() ? "prefill" : "decode",
                            kv_type == DType::kFp8 ? ", FP8 rows" : ""),
               absl::StrCat(layer.model, ": ", step.sequences, " x ", step.rows_each, " at ", step.context),
               seconds, bytes, 2 * listed * layer.heads * (shape.width + kValueWidth)});
    }
    return absl::OkStatus();
  }

  // Each launch reads other blocks, or more than the L2 cache holds.
  absl::StatusOr<double> Time(SparseAttentionParams params, const Step& step) {
    params.rows = step.rows();
    params.generated_rows = step.is_prompt() ? 0 : step.rows();
    std::vector<RowPlace> places(step.rows());
    for (int row = 0; row < step.rows(); ++row) places[row].position = step.PositionOf(row);
    ABSL_ASSIGN_OR_RETURN(params.places, device_.UploadList(places));
    if (params.selection_width > 0) {
      ABSL_ASSIGN_OR_RETURN(params.selection,
                            device_.Upload(Select(step, params.far.cache.ratio, params.selection_width)));
    }
    const int table_size = step.context / kBlockTokens;
    std::vector<const DeviceList<int32_t>*> starts_of_launch(std::max(2, 256 / step.rows()));
    for (const auto*& list : starts_of_launch) {
      const auto first =
          static_cast<int>(device_.random()() % (kPoolBlocks - step.sequences * table_size + 1));
      std::vector<int32_t> starts(step.rows());
      for (int row = 0; row < step.rows(); ++row) starts[row] = first + row / step.rows_each * table_size;
      ABSL_ASSIGN_OR_RETURN(list, device_.UploadList(starts));
    }
    return device_.Time(static_cast<int>(starts_of_launch.size()), [&](int launch) {
      params.far.table_starts = params.near.table_starts = starts_of_launch[launch];
      return Launched(LaunchSparseAttention(params, device_.stream()));
    });
  }

  // One at random from each of `top_k` equal parts of a query's rows.
  std::vector<int32_t> Select(const Step& step, int ratio, int top_k) {
    std::vector<int32_t> selection;
    for (int row = 0; row < step.rows(); ++row) {
      const int rows = (step.PositionOf(row) + 1) / ratio;
      for (int i = 0; i < top_k; ++i)
        selection.push_back(i * rows / top_k + static_cast<int>(device_.random()() % (rows / top_k)));
    }
    return selection;
  }

  Device& device_;
  Report report_;
  Bf16* values_ = nullptr;
  std::byte* far_pool_ = nullptr;
  std::byte* near_pool_ = nullptr;
  Bf16* queries_ = nullptr;
  Bf16* out_ = nullptr;
  float* workspace_ = nullptr;
  const DeviceList<RowPlace>* all_places_ = nullptr;
  const DeviceList<int32_t>* block_tables_ = nullptr;
};

}  // namespace

absl::Status MeasureSparseAttention(Device& device, Report report) {
  return SparseSuite(device, report).Run();
}

}  // namespace baton::cuda
