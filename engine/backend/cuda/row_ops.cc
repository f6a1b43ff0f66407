#include "engine/backend/cuda/row_ops.h"

namespace baton::cuda {

void RowOps::SurveyStoreRows(const CachedRows& /*cache*/, Activation /*in*/, Survey& survey) {
  survey.Lack("StoreRows");
}

void RowOps::SurveyPool(const Pooling& /*pooling*/, Activation /*out*/, Survey& survey) {
  survey.Lack("Pool");
}

void RowOps::SurveyAttendToRows(const RowAttention& /*attention*/, Activation /*queries*/, Survey& survey) {
  survey.Lack("AttendToRows");
}

absl::Status RowOps::Allocate(const BackendOptions& /*options*/, DeviceArena& /*arena*/, Stream /*stream*/) {
  return absl::OkStatus();
}

void RowOps::EnqueueStoreRows(const CachedRows& /*cache*/, Activation /*in*/, Pass& /*pass*/) const {}

void RowOps::EnqueuePool(const Pooling& /*pooling*/, Activation /*out*/, Pass& /*pass*/) const {}

void RowOps::EnqueueAttendToRows(const RowAttention& /*attention*/, Activation /*queries*/,
                                 Pass& /*pass*/) const {}

}  // namespace baton::cuda
