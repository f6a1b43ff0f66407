// Caches of rows, and attention over them: their checks and their launches.
#pragma once

#include "engine/backend/backend.h"
#include "engine/backend/cuda/pass.h"
#include "engine/backend/cuda/survey.h"

namespace baton::cuda {

class RowOps {
 public:
  static void SurveyStoreRows(const CachedRows& cache, Activation in, Survey& survey);
  static void SurveyPool(const Pooling& pooling, Activation out, Survey& survey);
  static void SurveyAttendToRows(const RowAttention& attention, Activation queries, Survey& survey);

  static void EnqueueStoreRows(const CachedRows& cache, Activation in, Pass& pass);
  static void EnqueuePool(const Pooling& pooling, Activation out, Pass& pass);
  static void EnqueueAttendToRows(const RowAttention& attention, Activation queries, Pass& pass);
};

}  // namespace baton::cuda
