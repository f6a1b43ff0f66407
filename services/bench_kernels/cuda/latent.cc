// Latent attention at DeepSeek-V3's widths, without the up-projections.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/numbers.h"
#include "kernels/cuda/latent_attention.h"
#include "services/bench_kernels/cuda/suites.h"

namespace baton::cuda {
namespace {

constexpr int kRank = 512;
constexpr int kRotaryDim = 64;
constexpr int kWidth = kRank + kRotaryDim;
constexpr int kBlockTokens = 64;
constexpr int kPoolBlocks = 1 << 15;
constexpr int kPoolLayers = 8;  // 18 GiB.
constexpr int kMaxQueries = 4096 * 128;

struct Case {
  int heads = 0;
  int sequences = 0;
  int context = 0;
  int rows = 1;  // Of each sequence. A whole context is a prompt.
  bool is_fp8 = false;
};

class LatentSuite {
 public:
  LatentSuite(Device& device, Report report) : device_(device), report_(report) {}

  absl::Status Run() {
    ABSL_RETURN_IF_ERROR(SetUp());
    for (const bool is_fp8 : {false, true}) {
      for (const int heads : {16, 128}) {
        for (const auto& [sequences, context] : {std::pair(64, 4096), {1, 4096}, {1, 32768}, {64, 32768}}) {
          ABSL_RETURN_IF_ERROR(Measure({heads, sequences, context, 1, is_fp8}));
        }
        ABSL_RETURN_IF_ERROR(Measure({heads, 64, 4096, 4, is_fp8}));
        ABSL_RETURN_IF_ERROR(Measure({heads, 1, 4096, 4096, is_fp8}));
      }
    }
    return absl::OkStatus();
  }

 private:
  absl::Status SetUp() {
    ABSL_ASSIGN_OR_RETURN(pool_, device_.RandomValues(kPoolBlocks, kPoolLayers * kBlockTokens * kWidth));
    ABSL_ASSIGN_OR_RETURN(queries_, device_.RandomValues(kMaxQueries, kWidth));
    const DecodeResources resources = LatentDecodeResources({1, kRank, kRotaryDim}, device_.stream());
    ABSL_ASSIGN_OR_RETURN(workspace_, device_.Allocate<float>(LatentWorkspaceFloats(resources)));
    std::vector<int32_t> blocks(kPoolBlocks);
    std::iota(blocks.begin(), blocks.end(), 0);
    std::ranges::shuffle(blocks, device_.random());
    ABSL_ASSIGN_OR_RETURN(block_tables_, device_.UploadList(blocks));
    return absl::OkStatus();
  }

  absl::StatusOr<LatentWork> Plan(const Case& c) {
    const LatentShape shape{c.heads, kRank, kRotaryDim};
    std::vector<AttentionSpan> spans(c.sequences);
    for (int i = 0; i < c.sequences; ++i)
      spans[i] = {i * c.rows, c.rows, c.context - c.rows, i * CeilDiv(c.context, kBlockTokens)};
    // An FP8 cache is the pool's bytes, whose values are some hundred times as large.
    LatentWork work{.attention = {.queries = queries_,
                                  .rows = c.sequences * c.rows,
                                  .shape = shape,
                                  .cache = {pool_, kPoolLayers * kBlockTokens, kBlockTokens, c.is_fp8},
                                  .block_tables = block_tables_,
                                  .scale = c.is_fp8 ? 1e-4F : 0.07F}};
    if (c.rows == c.context) {
      const std::vector<QueryGroup> groups = PlanPrefill(spans, c.heads, kNoWindow, kLatentGroupQueries);
      ABSL_ASSIGN_OR_RETURN(work.prefill.groups, device_.Upload(groups));
      work.prefill.num_groups = static_cast<int>(groups.size());
      return work;
    }
    const DecodeResources resources = LatentDecodeResources(shape, device_.stream());
    const DecodePlan plan = PlanDecode(spans, shape.AsHeads(), kNoWindow, resources);
    work.decode = {.num_queues = resources.num_queues, .workspace = workspace_};
    ABSL_ASSIGN_OR_RETURN(work.decode.queue_starts, device_.UploadList(plan.queue_starts));
    ABSL_ASSIGN_OR_RETURN(work.decode.tasks, device_.UploadList(plan.tasks));
    ABSL_ASSIGN_OR_RETURN(work.decode.merges, device_.UploadList(plan.merges));
    return work;
  }

  absl::Status Measure(const Case& c) {
    ABSL_ASSIGN_OR_RETURN(LatentWork work, Plan(c));
    const bool is_prompt = c.rows == c.context;
    const int64_t row_bytes = kWidth * (c.is_fp8 ? sizeof(Fp8) : sizeof(Bf16));
    const int64_t queries = int64_t{c.sequences} * c.rows * c.heads;
    // Each launch takes another layer and, where there are enough, other queries.
    ABSL_ASSIGN_OR_RETURN(const double seconds, device_.Time(is_prompt ? 1 : kPoolLayers, [&](int layer) {
      work.attention.cache.data = reinterpret_cast<std::byte*>(pool_) + layer * kBlockTokens * row_bytes;
      work.attention.queries = queries_ + layer * queries * kWidth;
      return Launched(LaunchLatentAttention(work, device_.stream()));
    }));
    const double keys_seen = c.context - (c.rows - 1) / 2.0;
    report_({absl::StrCat(is_prompt ? "latent prefill" : "latent decode", c.is_fp8 ? ", FP8 KV" : ""),
             absl::StrCat(c.sequences, " x ", c.context, ", ", c.heads, " heads",
                          c.rows > 1 && !is_prompt ? absl::StrCat(", ", c.rows, " rows each") : ""),
             seconds, 1.0 * c.sequences * c.context * row_bytes, 2 * keys_seen * queries * (kWidth + kRank)});
    return absl::OkStatus();
  }

  Device& device_;
  Report report_;
  Bf16* pool_ = nullptr;
  Bf16* queries_ = nullptr;
  float* workspace_ = nullptr;
  const DeviceList<int32_t>* block_tables_ = nullptr;
};

}  // namespace

absl::Status MeasureLatentAttention(Device& device, Report report) {
  return LatentSuite(device, report).Run();
}

}  // namespace baton::cuda
