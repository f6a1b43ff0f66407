#include "engine/backend/cuda/expert_ops.h"

namespace baton::cuda {

void ExpertOps::SurveyExperts(const ExpertLayer& /*layer*/, Activation /*router_in*/, Activation /*in*/,
                              Activation /*out*/, Survey& survey) {
  survey.Lack("Experts");
}

absl::Status ExpertOps::Allocate(const BackendOptions& /*options*/, DeviceArena& /*arena*/,
                                 Stream /*stream*/) {
  return absl::OkStatus();
}

void ExpertOps::EnqueueExperts(const ExpertLayer& /*layer*/, Activation /*router_in*/, Activation /*in*/,
                               Activation /*out*/, Pass& /*pass*/) const {}

}  // namespace baton::cuda
