// Lays packed matrices out on the device.
#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "engine/backend/backend.h"
#include "engine/backend/cuda/resources.h"
#include "engine/backend/cuda/weight_uploader.h"
#include "kernels/cuda/packed_product.h"
#include "kernels/cuda/types.h"

namespace baton::cuda {

absl::StatusOr<Matrix> LoadPackedMatrix(std::span<const PackedTensor> parts, DeviceArena& arena,
                                        WeightUploader& uploader, Stream stream);

// Of a matrix that was loaded so.
PackedWeights PackedWeightsOf(const Matrix& matrix);

}  // namespace baton::cuda
