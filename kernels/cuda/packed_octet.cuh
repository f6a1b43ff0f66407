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

  static __device__ uint32_t Add(uint32_t a, uint32_t b) {
    asm("add.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
  }

  static __device__ uint32_t Multiply(uint32_t a, uint32_t b) {
    asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
  }

  // (bits & mask) ^ flipped in each half. The compiler would spend two instructions.
  static __device__ uint32_t Select(uint32_t bits, uint32_t mask, uint32_t flipped) {
    asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(bits) : "r"(mask * 0x10001), "r"(flipped * 0x10001));
    return bits;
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

  // Exact, in every format.
  __device__ uint32_t Unscaled(int pair, uint32_t offset) const {
    constexpr uint32_t kBf16Of128 = 0x4300;  // Whose seven bits of fraction count in ones.
    constexpr uint32_t kBf16OfMinus256 = 0xc380;
    if constexpr (kCodes == PackedCodes::kInt4) {
      return Add(Select(words_[pair / 4] >> pair % 4 * 4, 0xf, kBf16Of128), offset);
    } else if constexpr (kCodes == PackedCodes::kInt8) {
      // The top bit turns -256 into -128, so that the inner sum is code - 128.
      const uint32_t bytes = words_[pair / 2] >> pair % 2 * 8;
      return Add(Add(Select(bytes, 0x7f, kBf16Of128), Select(bytes, 0x80, kBf16OfMinus256)), offset);
    } else {
      // Of two copies of the code, one gives the sign, and the other the exponent's end and the fraction.
      const int shift = pair % 2 * 4;
      const uint32_t codes = words_[pair / 4] >> pair % 4 / 2 * 8 & 0x000f000f << shift;
      return codes * (0x1040 >> shift) & 0x81c081c0;
    }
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
