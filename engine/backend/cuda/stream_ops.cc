#include "engine/backend/cuda/stream_ops.h"

namespace baton::cuda {

void StreamOps::SurveyGatherStreams(const StreamMixer& /*mixer*/, Activation /*mixes*/,
                                    Activation /*streams*/, Activation /*out*/, Survey& survey) {
  survey.Lack("GatherStreams");
}

void StreamOps::SurveyScatterStreams(const StreamMixer& /*mixer*/, Activation /*mixes*/,
                                     Activation /*update*/, Activation /*streams*/, Survey& survey) {
  survey.Lack("ScatterStreams");
}

absl::Status StreamOps::Allocate(const BackendOptions& /*options*/, DeviceArena& /*arena*/,
                                 Stream /*stream*/) {
  return absl::OkStatus();
}

void StreamOps::EnqueueGatherStreams(const StreamMixer& /*mixer*/, Activation /*mixes*/,
                                     Activation /*streams*/, Activation /*out*/, Pass& /*pass*/) const {}

void StreamOps::EnqueueScatterStreams(const StreamMixer& /*mixer*/, Activation /*mixes*/,
                                      Activation /*update*/, Activation /*streams*/, Pass& /*pass*/) const {}

}  // namespace baton::cuda
