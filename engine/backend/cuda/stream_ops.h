// Hyper-connections: their checks and their launches.
#pragma once

#include "absl/status/status.h"
#include "engine/backend/backend.h"
#include "engine/backend/cuda/pass.h"
#include "engine/backend/cuda/survey.h"
#include "kernels/cuda/streams.h"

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

 private:
  bool scatters_ = false;
  ScatterWeights* weights_ = nullptr;  // In place of the mixes, which bf16 would spoil.
};

}  // namespace baton::cuda
