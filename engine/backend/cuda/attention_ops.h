// Grouped-query attention: its checks and its launches.
#pragma once

#include "engine/backend/backend.h"
#include "engine/backend/cuda/pass.h"
#include "engine/backend/cuda/survey.h"

namespace baton::cuda {

class AttentionOps {
 public:
  static void SurveyAttention(const AttentionLayer& layer, Activation qkv, Activation out, Survey& survey);
  static void SurveyStoreKv(const AttentionLayer& layer, Activation qkv, Survey& survey);

  static void EnqueueAttention(const AttentionLayer& layer, Activation qkv, Activation out, Pass& pass);
  static void EnqueueStoreKv(const AttentionLayer& layer, Activation qkv, Pass& pass);
};

}  // namespace baton::cuda
