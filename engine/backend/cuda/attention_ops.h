// Grouped-query attention: its checks and its launches.
#pragma once

#include "absl/status/status.h"
#include "engine/backend/backend.h"
#include "engine/backend/cuda/pass.h"
#include "engine/backend/cuda/survey.h"

namespace baton::cuda {

class AttentionOps {
 public:
  void SurveyAttention(const AttentionLayer& layer, Activation qkv, Activation out, Survey& survey);
  void SurveyStoreKv(const AttentionLayer& layer, Activation qkv, Survey& survey);

  absl::Status Allocate(const BackendOptions& options, DeviceArena& arena, Stream stream);

  void EnqueueAttention(const AttentionLayer& layer, Activation qkv, Activation out, Pass& pass) const;
  void EnqueueStoreKv(const AttentionLayer& layer, Activation qkv, Pass& pass) const;
};

}  // namespace baton::cuda
