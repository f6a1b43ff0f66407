#include "kernels/cuda/packed_layout.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "kernels/bf16.h"

namespace baton::cuda {
namespace {

constexpr int kLanesPerOutput = 4;
constexpr int kLaneBytes = 16;
constexpr int kWordBytes = 4;

// One word for each of an output's lanes, from the next 16 codes of 8 bits or 32 of 4.
template <int kBits>
void WriteWords(const std::array<uint64_t, 16 / kBits>& eights, std::byte* first_lane) {
  const uint64_t low = kBits == 8 ? eights[0] : eights[0] | eights[1] << 4;
  const uint64_t high = kBits == 8 ? eights[1] : eights[eights.size() - 2] | eights.back() << 4;
  for (ptrdiff_t lane = 0; lane < kLanesPerOutput; ++lane) {
    const auto spread = [&](uint64_t bytes) {
      const auto pair = static_cast<uint32_t>(bytes >> 16 * lane & 0xffff);
      return (pair | pair << 8) & 0x00ff00ff;
    };
    const uint32_t word = spread(low) | spread(high) << 8;
    std::memcpy(first_lane + lane * kLaneBytes, &word, kWordBytes);
  }
}

template <int kBits>
void WriteStage(std::span<const uint8_t> codes, std::byte* first_lane) {
  constexpr int kWordsInPlane = kLaneBytes / kWordBytes;
  std::array<std::array<uint64_t, 16 / kBits>, kBits> words{};
  static_assert(sizeof(words) == PackedLayout::kStageInputs);
  std::memcpy(words.data(), codes.data(), std::min(codes.size(), sizeof(words)));
  for (ptrdiff_t i = 0; i < kBits; ++i) {
    WriteWords<kBits>(words[i], first_lane + i / kWordsInPlane * PackedLayout::kPlaneBytes +
                                    i % kWordsInPlane * kWordBytes);
  }
}

// FP4 scales must stay finite when they make up for ScaleExponent. A row's only scale is kept out of the
// weights, which are then exact.
float CommonFactor(PackedCodes codes, std::span<const float> scales) {
  float largest = 0;
  for (const float scale : scales) largest = std::max(largest, std::abs(scale));
  if (largest == 0) return 1;
  if (codes == PackedCodes::kFp4) return std::ldexp(1.0F, std::ilogb(largest));
  return scales.size() == 1 ? largest : 1;
}

}  // namespace

PackedLayout::PackedLayout(PackedCodes kind, int input_count, int group_size)
    : codes(kind),
      inputs(input_count),
      stages((inputs + kStageInputs - 1) / kStageInputs),
      slot_shift(
          std::countr_zero<unsigned>(kStageSteps | (group_size == inputs ? 0 : group_size / kStepInputs))),
      octet_bytes(Planes(codes) * kPlaneBytes +
                  (kStageSteps >> slot_shift) * kOctetOutputs * EntryBytes(codes)) {}

float PackedLayout::WriteOutput(int output_in_panel, std::span<const uint8_t> row_codes,
                                std::span<const float> scales, std::span<const uint8_t> zeros,
                                std::byte* panel) const {
  const ptrdiff_t output = output_in_panel % kOctetOutputs;
  const int group_size = inputs / static_cast<int>(scales.size());
  const ptrdiff_t entry_bytes = EntryBytes(codes);
  const float factor = CommonFactor(codes, scales);
  const double gain = std::ldexp(1.0, ScaleExponent(codes));
  const double to_stored = gain / factor;

  std::byte* octet = panel + ptrdiff_t{output_in_panel / kOctetOutputs} * octet_bytes;
  for (int first = 0; first < inputs; first += kStageInputs, octet += ptrdiff_t{kPanelOctets} * octet_bytes) {
    const auto write = codes == PackedCodes::kInt8 ? WriteStage<8> : WriteStage<4>;
    write(row_codes.subspan(first), octet + output * kLanesPerOutput * kLaneBytes);

    std::byte* entry = octet + ptrdiff_t{Planes(codes)} * kPlaneBytes + output * entry_bytes;
    for (int input = first; input < std::min(inputs, first + kStageInputs);
         input += kStepInputs << slot_shift, entry += kOctetOutputs * entry_bytes) {
      const int group = input / group_size;
      const cpu::Bf16 scale = cpu::ToBf16(static_cast<float>(scales[group] * to_stored));
      std::memcpy(entry, &scale, sizeof(scale));
      if (codes == PackedCodes::kFp4) continue;
      const cpu::Bf16 offset = cpu::ToBf16(static_cast<float>(-zeros[group] / gain));
      std::memcpy(entry + sizeof(scale), &offset, sizeof(offset));
    }
  }
  return factor;
}

}  // namespace baton::cuda
