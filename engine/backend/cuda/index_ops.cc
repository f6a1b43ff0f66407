#include "engine/backend/cuda/index_ops.h"

namespace baton::cuda {

void IndexOps::SurveySelectRows(const Index& /*index*/, Activation /*queries*/, Activation /*head_weights*/,
                                Activation /*selection*/, Survey& survey) {
  survey.Lack("SelectRows");
}

void IndexOps::SurveyGroupedLinear(Activation /*in*/, const Matrix& /*weight*/, int /*groups*/,
                                   Activation /*out*/, Survey& survey) {
  survey.Lack("GroupedLinear");
}

absl::Status IndexOps::Allocate(const BackendOptions& /*options*/, DeviceArena& /*arena*/,
                                Stream /*stream*/) {
  return absl::OkStatus();
}

void IndexOps::EnqueueSelectRows(const Index& /*index*/, Activation /*queries*/, Activation /*head_weights*/,
                                 Activation /*selection*/, Pass& /*pass*/) const {}

void IndexOps::EnqueueGroupedLinear(Activation /*in*/, const Matrix& /*weight*/, int /*groups*/,
                                    Activation /*out*/, Pass& /*pass*/) const {}

}  // namespace baton::cuda
