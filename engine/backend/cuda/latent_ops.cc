#include "engine/backend/cuda/latent_ops.h"

namespace baton::cuda {

void LatentOps::SurveyLatentAttention(const LatentLayer& /*layer*/, Activation /*queries*/,
                                      Activation /*latent*/, Activation /*out*/, Survey& survey) {
  survey.Lack("LatentAttention");
}

void LatentOps::SurveyStoreLatent(const LatentLayer& /*layer*/, Activation /*latent*/, Survey& survey) {
  survey.Lack("StoreLatent");
}

absl::Status LatentOps::Allocate(const BackendOptions& /*options*/, DeviceArena& /*arena*/,
                                 Stream /*stream*/) {
  return absl::OkStatus();
}

void LatentOps::EnqueueLatentAttention(const LatentLayer& /*layer*/, Activation /*queries*/,
                                       Activation /*latent*/, Activation /*out*/, Pass& /*pass*/) const {}

void LatentOps::EnqueueStoreLatent(const LatentLayer& /*layer*/, Activation /*latent*/,
                                   Pass& /*pass*/) const {}

}  // namespace baton::cuda
