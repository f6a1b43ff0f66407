// kernels/sampling_math.h, done the obvious way: sort everything, and sum in double precision.
#pragma once

#include <span>
#include <vector>

#include "engine/core/request.h"
#include "engine/core/step.h"

namespace baton {

struct RankedToken {
  TokenId token = 0;
  float logit = 0;
};

// The tokens that the sample may draw, likeliest first, with their edited and divided logits. `edits` already
// count the uncounted token.
std::vector<RankedToken> ReferenceKeptTokens(std::span<const float> logits, const Sample& sample,
                                             std::span<const LogitEdit> edits);

SampledToken ReferenceSample(std::span<const float> logits, const Sample& sample,
                             std::span<const LogitEdit> edits);

}  // namespace baton
