// Judges the previous step's drafts, and rewrites this step's lists for those that fell. engine/core/step.h
// defines the result.
#pragma once

#include <cstdint>

#include "kernels/cuda/sampling.h"
#include "kernels/cuda/step_lists.h"
#include "kernels/cuda/types.h"

namespace baton::cuda {

struct SpanRollback {
  uint64_t seed = 0;  // Of its samples.
  int32_t choice = 0;
  int32_t first_row = 0;
  int32_t num_rows = 0;
  int32_t first_sample = 0;
  int32_t sample_position = 0;  // Of the first.
  int32_t first_draft = 0;
  int32_t num_drafts = 0;
};

struct RollBackParams {
  DeviceList<SpanRollback> rollbacks;
  const int32_t* drafts = nullptr;
  const int32_t* previous_draws = nullptr;

  // All that these point to may be written. Attention's tasks cover every tile that a span may come to see.
  const StepLists* step = nullptr;
  const GroupLists* groups = nullptr;  // One that is not used is all zeros.
  int num_groups = 0;
  const SampleSpec* samples = nullptr;
  const TokenEdit* edits = nullptr;
};

// Like a copy, it has finished before the next kernel starts.
cudaError_t LaunchRollBack(const RollBackParams& params, Stream stream);

}  // namespace baton::cuda
