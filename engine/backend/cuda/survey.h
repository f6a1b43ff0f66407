// What a model's passes will ask of the back end, and the checks that the kernels can do it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "engine/backend/backend.h"
#include "engine/backend/cuda/products.h"
#include "engine/core/kv_layout.h"
#include "kernels/cuda/layer_cache.h"
#include "kernels/cuda/types.h"

namespace baton::cuda {

struct ModelNeeds {
  std::map<ProductShape, ProductUse> linears;
  std::map<ProductShape, Matrix> heads;
  std::set<int> groups;                      // The cache groups that some operation uses.
  std::map<int, HeadShape> attention_heads;  // For those that Attention uses.
  std::map<const void*, int> selections;     // The width of each activation that SelectRows fills.
  int counted_experts = 0;                   // For StepResult::expert_rows.
  // The most that any one operation needs.
  int64_t shrunk_floats_per_row = 0;
  int64_t scratch_bytes = 0;
  int64_t summed_bytes_per_row = 2 * sizeof(float);  // Over the ranks.
};

// Keeps the first failure. A shape that the kernels lack is Unimplemented; one that contradicts another is
// InvalidArgument.
class Survey {
 public:
  Survey(const KvLayout& layout, const BackendOptions& options, Stream stream)
      : layout_(layout), options_(options), stream_(stream) {}

  const BackendOptions& options() const { return options_; }
  Stream stream() const { return stream_; }
  const absl::Status& status() const { return status_; }
  ModelNeeds& needs() { return needs_; }

  // The most rows that a pass is launched for.
  int64_t max_rows() const { return options_.limits.max_rows; }

  // Pass::scratch will have this much.
  void NeedScratch(int64_t bytes) { needs_.scratch_bytes = std::max(needs_.scratch_bytes, bytes); }
  // Its GroupLists will be filled in each step. Null, and a failure, if it is not a paged group.
  const CacheGroup* UseGroup(int group);

  // Also that it is whole chunks.
  void RequireWidth(std::string_view what, Activation activation, int expected);
  void RequireEqual(std::string_view what, int64_t value, int64_t expected);
  void RequireMultiple(std::string_view what, int value, int multiple);

  template <typename... Pieces>
  void Reject(const Pieces&... pieces) {
    status_.Update(InvalidArgument(pieces...));
  }

  template <typename... Pieces>
  void Lack(const Pieces&... pieces) {
    status_.Update(absl::UnimplementedError(absl::StrCat("the CUDA back end does not support ", pieces...)));
  }

 private:
  const KvLayout& layout_;
  const BackendOptions& options_;
  Stream stream_;
  ModelNeeds needs_;
  absl::Status status_;
};

}  // namespace baton::cuda
