// How a packed matrix lies in device memory: [panel][stage][octet], where an octet is 8 outputs, a panel 8
// octets and a stage 128 inputs.
//
// An octet's stage holds its codes, and then [scale slot][output] entries. The codes are in planes of 16
// bytes for each lane of a warp. Lane 4 * output + t has inputs 2t and 2t + 1 of every eight, in the low and
// high halves of its words: just what it gives a tensor core.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/sampling_math.h"

namespace baton::cuda {

enum class PackedCodes : uint8_t { kInt8, kInt4, kFp4 };

struct PackedLayout {
  static constexpr int kOctetOutputs = 8;
  static constexpr int kPanelOctets = 8;
  static constexpr int kPanelOutputs = kPanelOctets * kOctetOutputs;
  static constexpr int kStepInputs = 16;
  static constexpr int kStageSteps = 8;
  static constexpr int kStageInputs = kStageSteps * kStepInputs;
  static constexpr int kPlaneBytes = 512;

  static BATON_HOST_DEVICE constexpr int Planes(PackedCodes codes) {
    return codes == PackedCodes::kInt8 ? 2 : 1;
  }
  // The kernels find it cheaper to make codes this many powers of two too small. The scales make up for it.
  static BATON_HOST_DEVICE constexpr int ScaleExponent(PackedCodes codes) {
    return codes == PackedCodes::kFp4 ? 126 : 7;
  }
  // A bf16 scale, and for integers then minus the zero point, in bf16 and as small as the codes.
  static BATON_HOST_DEVICE constexpr int EntryBytes(PackedCodes codes) {
    return codes == PackedCodes::kFp4 ? 2 : 4;
  }

  PackedLayout() = default;
  // `group_size` is a multiple of kStepInputs that divides `input_count`.
  PackedLayout(PackedCodes kind, int input_count, int group_size);

  BATON_HOST_DEVICE int64_t PanelBytes() const { return int64_t{stages} * kPanelOctets * octet_bytes; }

  // Writes one row, as PackedRow in engine/backend/operands.h defines it, into a zeroed panel. Returns the
  // factor that it took out of the scales.
  float WriteOutput(int output_in_panel, std::span<const uint8_t> row_codes, std::span<const float> scales,
                    std::span<const uint8_t> zeros, std::byte* panel) const;

  PackedCodes codes = PackedCodes::kInt4;
  int inputs = 0;
  int stages = 0;
  int slot_shift = 0;   // A scale slot serves 2^slot_shift steps.
  int octet_bytes = 0;  // In one stage.
};

}  // namespace baton::cuda
