// What the back end's handles point to on the device.
#pragma once

#include <optional>

#include "base/numbers.h"
#include "engine/backend/operands.h"
#include "kernels/cuda/types.h"

namespace baton::cuda {

// It has PaddedRows(max_rows) rows, each padded to whole chunks. Most operations refuse a width that needs
// any.
inline int Stride(Activation activation) { return RoundUp(activation.width, kChunkValues); }
inline Bf16* Values(Activation activation) { return static_cast<Bf16*>(activation.data); }
inline const Bf16* Values(const Matrix& matrix) { return static_cast<const Bf16*>(matrix.data); }

// A vector is kept in bf16, and after that in fp32 for those that bf16 would spoil, such as ids.
inline const Bf16* Values(const Vector& vector) { return static_cast<const Bf16*>(vector.data); }
inline const float* Floats(const Vector& vector) {
  return reinterpret_cast<const float*>(Values(vector) + RoundUp(vector.size, kChunkValues));
}
inline const Bf16* Values(const std::optional<Vector>& vector) { return vector ? Values(*vector) : nullptr; }
inline const float* Floats(const std::optional<Vector>& vector) { return vector ? Floats(*vector) : nullptr; }

inline const float* Angles(const RopeTable& table) { return static_cast<const float*>(table.data); }

}  // namespace baton::cuda
