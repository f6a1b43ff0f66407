// Latent attention: its checks and its launches.
#pragma once

#include <map>

#include "engine/backend/backend.h"
#include "engine/backend/cuda/pass.h"
#include "engine/backend/cuda/step_packer.h"
#include "engine/backend/cuda/survey.h"

namespace baton::cuda {

class LatentOps {
 public:
  void SurveyLatentAttention(const LatentLayer& layer, Activation queries, Activation latent, Activation out,
                             Survey& survey);
  static void SurveyStoreLatent(const LatentLayer& layer, Activation latent, Survey& survey);

  // The cache groups for which each step needs a plan of latent attention.
  const std::map<int, GroupAttention>& groups() const { return groups_; }

  static void EnqueueLatentAttention(const LatentLayer& layer, Activation queries, Activation latent,
                                     Activation out, Pass& pass);
  static void EnqueueStoreLatent(const LatentLayer& layer, Activation latent, Pass& pass);

 private:
  std::map<int, GroupAttention> groups_;
};

}  // namespace baton::cuda
