#include "engine/backend/cuda/packed_ops.h"

namespace baton::cuda {

void PackedOps::SurveyLinear(Activation /*in*/, const Matrix& /*weight*/,
                             const std::optional<Vector>& /*bias*/, Activation /*out*/, Survey& survey) {
  survey.Lack("Linear");
}

absl::Status PackedOps::Allocate(const BackendOptions& /*options*/, DeviceArena& /*arena*/,
                                 Stream /*stream*/) {
  return absl::OkStatus();
}

void PackedOps::EnqueueLinear(Activation /*in*/, const Matrix& /*weight*/,
                              const std::optional<Vector>& /*bias*/, Activation /*out*/,
                              Pass& /*pass*/) const {}

}  // namespace baton::cuda
