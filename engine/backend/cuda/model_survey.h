// Learns what a forward pass will ask of the kernels, and whether they can do it, without running anything.
#pragma once

#include <cstdint>
#include <map>

#include "absl/status/statusor.h"
#include "engine/backend/backend.h"
#include "engine/backend/cuda/products.h"
#include "engine/core/kv_layout.h"
#include "kernels/cuda/layer_cache.h"

namespace baton::cuda {

struct ModelSurvey {
  std::map<ProductShape, ProductUse> linears;
  Matrix head;                        // Empty if the pass computes no logits.
  std::map<int, HeadShape> heads;     // For each cache group that some layer uses.
  int64_t shrunk_floats_per_row = 0;  // The most that any adapter site needs.
};

// A shape that the kernels lack is Unimplemented; one that contradicts another is InvalidArgument.
absl::StatusOr<ModelSurvey> SurveyModel(const ForwardPass& forward, const KvLayout& layout,
                                        const BackendOptions& options);

}  // namespace baton::cuda
