// The choice of rows, and products by groups: their checks and their launches.
#pragma once

#include "absl/status/status.h"
#include "engine/backend/backend.h"
#include "engine/backend/cuda/pass.h"
#include "engine/backend/cuda/survey.h"

namespace baton::cuda {

class IndexOps {
 public:
  void SurveySelectRows(const Index& index, Activation queries, Activation head_weights, Activation selection,
                        Survey& survey);
  void SurveyGroupedLinear(Activation in, const Matrix& weight, int groups, Activation out, Survey& survey);

  absl::Status Allocate(const BackendOptions& options, DeviceArena& arena, Stream stream);

  void EnqueueSelectRows(const Index& index, Activation queries, Activation head_weights,
                         Activation selection, Pass& pass) const;
  void EnqueueGroupedLinear(Activation in, const Matrix& weight, int groups, Activation out,
                            Pass& pass) const;

 private:
  StepLimits limits_;
};

}  // namespace baton::cuda
