// The operations that have checks and launches of their own. For each call in a model's passes, a family's
// Survey method comes first, with the operands that its Enqueue method gets in every step.
#pragma once

#include "engine/backend/cuda/expert_ops.h"
#include "engine/backend/cuda/index_ops.h"
#include "engine/backend/cuda/latent_ops.h"
#include "engine/backend/cuda/row_ops.h"
#include "engine/backend/cuda/stream_ops.h"

namespace baton::cuda {

struct Families {
  ExpertOps experts;
  LatentOps latent;
  RowOps rows;
  IndexOps index;
  StreamOps streams;

  // After the survey, whether or not the model uses them.
  absl::Status Allocate(const BackendOptions& options, DeviceArena& arena, Stream stream) {
    ABSL_RETURN_IF_ERROR(experts.Allocate(options, arena, stream));
    ABSL_RETURN_IF_ERROR(index.Allocate(options, arena, stream));
    ABSL_RETURN_IF_ERROR(streams.Allocate(options, arena, stream));
    return absl::OkStatus();
  }
};

}  // namespace baton::cuda
