// Latent attention: its checks and its launches.
#pragma once

#include "absl/status/status.h"
#include "engine/backend/backend.h"
#include "engine/backend/cuda/pass.h"
#include "engine/backend/cuda/survey.h"

namespace baton::cuda {

class LatentOps {
 public:
  void SurveyLatentAttention(const LatentLayer& layer, Activation queries, Activation latent, Activation out,
                             Survey& survey);
  void SurveyStoreLatent(const LatentLayer& layer, Activation latent, Survey& survey);

  absl::Status Allocate(const BackendOptions& options, DeviceArena& arena, Stream stream);

  void EnqueueLatentAttention(const LatentLayer& layer, Activation queries, Activation latent, Activation out,
                              Pass& pass) const;
  void EnqueueStoreLatent(const LatentLayer& layer, Activation latent, Pass& pass) const;
};

}  // namespace baton::cuda
