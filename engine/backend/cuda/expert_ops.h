// A mixture of experts: its checks and its launches.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "engine/backend/backend.h"
#include "engine/backend/cuda/pass.h"
#include "engine/backend/cuda/survey.h"

namespace baton::cuda {

class ExpertOps {
 public:
  void SurveyExperts(const ExpertLayer& layer, Activation router_in, Activation in, Activation out,
                     Survey& survey);

  absl::Status Allocate(const BackendOptions& options, DeviceArena& arena, Stream stream);

  void EnqueueExperts(const ExpertLayer& layer, Activation router_in, Activation in, Activation out,
                      Pass& pass) const;

 private:
  int most_experts_ = 0;  // Of any layer.
  float* logits_ = nullptr;
  int32_t* counters_ = nullptr;
};

}  // namespace baton::cuda
