// Learns what a model's passes will ask of the kernels, and whether they can do it, without running anything.
#pragma once

#include "engine/backend/backend.h"
#include "engine/backend/cuda/families.h"
#include "engine/backend/cuda/survey.h"

namespace baton::cuda {

void SurveyPass(const ForwardPass& pass, Families& families, Survey& survey);

}  // namespace baton::cuda
