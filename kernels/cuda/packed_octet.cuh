// Expands the codes of packed_layout.h to bf16, in the registers from which a tensor core reads them.
#pragma once

#include <cstdint>

#include "kernels/cuda/device.cuh"
#include "kernels/cuda/packed_layout.h"

namespace baton::cuda {

// One lane's share of one stage of an octet in shared memory. kHasOneSlot promises a single scale slot.
template <PackedCodes kCodes, bool kHasOneSlot>
class PackedOctet {
 public:
  __device__ void Load(uint32_t address) {
#pragma unroll
    for (int i = 0; i < 4 * kPlanes; i += 4) {
      asm volatile("ld.shared.v4.b32 {%0,%1,%2,%3}, [%4];"
                   : "=r"(words_[i]), "=r"(words_[i + 1]), "=r"(words_[i + 2]), "=r"(words_[i + 3])
                   : "r"(address + i / 4 * PackedLayout::kPlaneBytes + Lane() * 16));
    }
    entries_ = address + kPlanes * PackedLayout::kPlaneBytes + Lane() / 4 * kEntryBytes;
    if constexpr (kHasOneSlot) entry_ = LoadEntry(0);
  }

  // The weights of the step's first eight inputs, and of its last.
  __device__ void Expand(const PackedLayout& layout, int step, uint32_t& first, uint32_t& last) const {
    const uint32_t entry = kHasOneSlot ? entry_ : LoadEntry(step >> layout.slot_shift);
    const uint32_t scale = __byte_perm(entry, 0, 0x1010);
    const uint32_t offset = __byte_perm(entry, 0, 0x3232);
    first = Multiply(Unscaled(2 * step, offset), scale);
    last = Multiply(Unscaled(2 * step + 1, offset), scale);
  }

 private:
  static constexpr int kPlanes = PackedLayout::Planes(kCodes);
  static constexpr int kEntryBytes = PackedLayout::EntryBytes(kCodes);

  static __device__ uint32_t MultiplyAndAdd(uint32_t a, uint32_t b, uint32_t c) {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
  }

  static __device__ uint32_t Multiply(uint32_t a, uint32_t b) {
    asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
  }

  __device__ uint32_t LoadEntry(int slot) const {
    const uint32_t address = entries_ + slot * PackedLayout::kOctetOutputs * kEntryBytes;
    uint32_t entry;
    if constexpr (kEntryBytes == 2) {
      asm volatile("ld.shared.u16 %0, [%1];" : "=r"(entry) : "r"(address));
    } else {
      asm volatile("ld.shared.b32 %0, [%1];" : "=r"(entry) : "r"(address));
    }
    return entry;
  }

  // Exact, but too small by 2^PackedLayout::ScaleExponent.
  __device__ uint32_t Unscaled(int pair, uint32_t offset) const {
    constexpr int kPairsInByte = 2 / kPlanes;
    constexpr uint32_t kMask = kCodes == PackedCodes::kInt8 ? 0x00ff00ff : 0x000f000f;
    const int byte = pair / kPairsInByte;
    const int shift = pair % kPairsInByte * 4;
    const uint32_t codes = words_[byte / 2] >> byte % 2 * 8 & kMask << shift;
    // Of two copies of an E2M1 code, one gives the sign, and the other the exponent's end and the fraction.
    if (kCodes == PackedCodes::kFp4) return codes * (0x1040 >> shift) & 0x81c081c0;
    // The low byte of a bf16 number counts in steps of 2^-133, so an integer needs no conversion.
    const uint32_t power_of_two = (127 + 133 - PackedLayout::ScaleExponent(kCodes) - shift) << 7;
    return MultiplyAndAdd(codes, power_of_two * 0x10001, offset);
  }

  uint32_t words_[4 * kPlanes];
  uint32_t entries_;
  uint32_t entry_;
};

// Returns visit(an octet of the type that reads `layout`).
template <typename Visit>
cudaError_t WithOctetOf(const PackedLayout& layout, Visit visit) {
  using enum PackedCodes;
  if (layout.codes == kInt8) return visit(PackedOctet<kInt8, false>{});
  if (layout.codes == kFp4) return visit(PackedOctet<kFp4, false>{});
  const bool has_one_slot = 1 << layout.slot_shift == PackedLayout::kStageSteps;
  return has_one_slot ? visit(PackedOctet<kInt4, true>{}) : visit(PackedOctet<kInt4, false>{});
}

}  // namespace baton::cuda
