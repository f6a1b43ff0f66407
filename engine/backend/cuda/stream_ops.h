// Hyper-connections: their checks and their launches.
#pragma once

#include "absl/status/status.h"
#include "engine/backend/backend.h"
#include "engine/backend/cuda/pass.h"
#include "engine/backend/cuda/survey.h"

namespace baton::cuda {

class StreamOps {
 public:
  void SurveyGatherStreams(const StreamMixer& mixer, Activation mixes, Activation streams, Activation out,
                           Survey& survey);
  void SurveyScatterStreams(const StreamMixer& mixer, Activation mixes, Activation update, Activation streams,
                            Survey& survey);

  absl::Status Allocate(const BackendOptions& options, DeviceArena& arena, Stream stream);

  void EnqueueGatherStreams(const StreamMixer& mixer, Activation mixes, Activation streams, Activation out,
                            Pass& pass) const;
  void EnqueueScatterStreams(const StreamMixer& mixer, Activation mixes, Activation update,
                             Activation streams, Pass& pass) const;
};

}  // namespace baton::cuda
