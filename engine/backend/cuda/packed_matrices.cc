#include "engine/backend/cuda/packed_matrices.h"

namespace baton::cuda {

absl::StatusOr<Matrix> LoadPackedMatrix(std::span<const PackedTensor> /*parts*/, DeviceArena& /*arena*/,
                                        WeightUploader& /*uploader*/, Stream /*stream*/) {
  return absl::UnimplementedError("the CUDA back end has no packed matrices");
}

}  // namespace baton::cuda
