// Products with packed matrices: their checks and their launches.
#pragma once

#include <optional>

#include "engine/backend/backend.h"
#include "engine/backend/cuda/pass.h"
#include "engine/backend/cuda/survey.h"

namespace baton::cuda {

class PackedOps {
 public:
  static void SurveyLinear(Activation in, const Matrix& weight, const std::optional<Vector>& bias,
                           Activation out, Survey& survey);

  static void EnqueueLinear(Activation in, const Matrix& weight, const std::optional<Vector>& bias,
                            Activation out, Pass& pass);
};

}  // namespace baton::cuda
