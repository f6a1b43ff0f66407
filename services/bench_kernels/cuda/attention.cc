#include "kernels/cuda/attention.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/numbers.h"
#include "kernels/cuda/attention_plan.h"
#include "kernels/cuda/rope_and_cache.h"
#include "services/bench_kernels/cuda/suites.h"

namespace baton::cuda {
namespace {

constexpr int kBlockTokens = 64;
constexpr int kPoolBlocks = 4096;  // 32 GiB.
constexpr int kMaxRows = 8192;

constexpr int64_t kLayerStride = int64_t{2} * kBlockTokens * kHeads.head_dim;
constexpr int64_t kHeadStride = kLayers * kLayerStride;
constexpr int64_t kBlockStride = kHeads.num_kv_heads * kHeadStride;

class AttentionSuite {
 public:
  AttentionSuite(Device& device, Report report) : device_(device), report_(report), blocks_(kPoolBlocks) {}

  absl::Status Run() {
    ABSL_RETURN_IF_ERROR(SetUp());
    for (const KvFormat format : {KvFormat::kBf16, KvFormat::kFp8, KvFormat::kNvfp4}) {
      format_ = format;
      for (const auto& [sequences, context] :
           {std::pair(64, 4096), {256, 1024}, {8, 32768}, {1, 32768}, {8, 4096}, {1, 4096}, {1, 256}}) {
        ABSL_RETURN_IF_ERROR(Decode(sequences, context, 0));
      }
      for (const auto& [sequences, context] : {std::pair(64, 4096), {8, 32768}, {8, 4096}, {1, 4096}})
        ABSL_RETURN_IF_ERROR(Decode(sequences, context, 4));
      for (const int tokens : {2048, kMaxRows}) ABSL_RETURN_IF_ERROR(Prefill(tokens));
    }
    // Last, since it writes the pool.
    format_ = KvFormat::kBf16;
    return Rope(kMaxRows);
  }

 private:
  absl::Status SetUp() {
    ABSL_ASSIGN_OR_RETURN(pool_, device_.RandomValues(kPoolBlocks, kBlockStride));
    ABSL_ASSIGN_OR_RETURN(qkv_, device_.RandomValues(kMaxRows, kHeads.qkv_width()));
    ABSL_ASSIGN_OR_RETURN(out_, device_.RandomValues(kMaxRows, kHidden));
    ABSL_ASSIGN_OR_RETURN(partials_, device_.Allocate<float>(kDecodeWorkspaceFloats));
    std::iota(blocks_.begin(), blocks_.end(), 0);
    std::ranges::shuffle(blocks_, device_.random());
    ABSL_ASSIGN_OR_RETURN(block_tables_, device_.UploadList(blocks_));
    return absl::OkStatus();
  }

  absl::Status Decode(int sequences, int context, int drafts) {
    const int rows = 1 + drafts;
    std::vector<AttentionSpan> spans(sequences);
    for (int i = 0; i < sequences; ++i)
      spans[i] = {i * rows, rows, context - rows, i * CeilDiv(context, kBlockTokens)};
    DecodeResources resources;
    ABSL_RETURN_IF_ERROR(Launched(FindDecodeResources(kHeads, &resources)));
    const DecodePlan plan = PlanDecode(spans, kHeads, kNoWindow, resources);

    DecodeAttentionParams params{
        .num_queues = resources.num_queues, .partials = partials_, .rows = sequences * rows};
    ABSL_ASSIGN_OR_RETURN(params.queue_starts, device_.UploadList(plan.queue_starts));
    ABSL_ASSIGN_OR_RETURN(params.tasks, device_.UploadList(plan.tasks));
    ABSL_ASSIGN_OR_RETURN(params.merges, device_.UploadList(plan.merges));
    ABSL_ASSIGN_OR_RETURN(const double seconds, device_.Time(kLayers, [&](int layer) {
      params.attention = OfLayer(layer);
      return Launched(LaunchDecodeAttention(params, device_.stream()));
    }));
    const std::string with_drafts = drafts > 0 ? absl::StrCat(", ", drafts, " drafts") : "";
    report_({Name("decode attention"), absl::StrCat(sequences, " x ", context, with_drafts), seconds,
             KvBytes(sequences * context)});
    return absl::OkStatus();
  }

  absl::Status Prefill(int tokens) {
    const std::vector<QueryGroup> groups = PlanPrefill({{{.num_rows = tokens}}}, kHeads, kNoWindow);
    ABSL_ASSIGN_OR_RETURN(const QueryGroup* uploaded, device_.Upload(groups));
    ABSL_ASSIGN_OR_RETURN(const double seconds, device_.Time(8, [&](int layer) {
      const PrefillAttentionParams params{OfLayer(layer), uploaded, static_cast<int>(groups.size())};
      return Launched(LaunchPrefillAttention(params, device_.stream()));
    }));
    // Two products, over the causal half.
    const double flops = 2.0 * tokens * tokens * kHidden;
    report_({Name("prefill attention"), absl::StrCat(tokens), seconds, KvBytes(tokens), flops});
    return absl::OkStatus();
  }

  absl::Status Rope(int rows) {
    std::vector<RowPlace> places(rows);
    for (int row = 0; row < rows; ++row) places[row] = {row, blocks_[row / kBlockTokens]};
    std::vector<float> cos_sin(size_t{1} * rows * kHeads.head_dim);
    std::ranges::generate(cos_sin, [&] { return std::sin(static_cast<float>(device_.random()())); });
    RopeAndCacheParams params{.qkv = qkv_, .rows = rows, .heads = kHeads, .rotary_dim = kHeads.head_dim};
    ABSL_ASSIGN_OR_RETURN(params.places, device_.UploadList(places));
    ABSL_ASSIGN_OR_RETURN(params.cos_sin, device_.Upload(cos_sin));
    ABSL_ASSIGN_OR_RETURN(const double seconds, device_.Time(8, [&](int layer) {
      params.cache = OfLayer(layer).cache;
      return Launched(LaunchRopeAndCache(params, device_.stream()));
    }));
    report_({"RoPE and cache write", absl::StrCat(rows), seconds,
             2.0 * rows * kHeads.qkv_width() * sizeof(Bf16)});
    return absl::OkStatus();
  }

  // Each launch takes another layer, as a model does. A quantised cache is the pool's bytes, scaled to a like
  // size.
  AttentionParams OfLayer(int layer) const {
    const float scale = format_ == KvFormat::kBf16 ? 1 : format_ == KvFormat::kFp8 ? 0x1p-6F : 0x1p-8F;
    LayerCache cache{pool_, kBlockStride, kHeadStride, kBlockTokens, format_, scale, scale};
    cache.data = cache.At(layer * kLayerStride);
    return {.qkv = qkv_,
            .out = out_,
            .heads = kHeads,
            .cache = cache,
            .block_tables = block_tables_,
            .scale = 1 / std::sqrt(static_cast<float>(kHeads.head_dim))};
  }

  double KvBytes(int tokens) const {
    return 2.0 * tokens * kHeads.num_kv_heads * OfLayer(0).cache.BytesOf(kHeads.head_dim);
  }
  std::string Name(std::string_view kernel) const {
    constexpr std::array kSuffixes = {"", ", FP8 KV", ", NVFP4 KV"};
    return absl::StrCat(kernel, kSuffixes[static_cast<int>(format_)]);
  }

  Device& device_;
  Report report_;
  std::vector<int32_t> blocks_;
  KvFormat format_ = KvFormat::kBf16;
  Bf16* pool_ = nullptr;
  Bf16* qkv_ = nullptr;
  Bf16* out_ = nullptr;
  float* partials_ = nullptr;
  const DeviceList<int32_t>* block_tables_ = nullptr;
};

}  // namespace

absl::Status MeasureAttention(Device& device, Report report) { return AttentionSuite(device, report).Run(); }

}  // namespace baton::cuda
