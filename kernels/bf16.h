// The 16-bit formats on the host, one value at a time.
#pragma once

#include <bit>
#include <cstdint>

namespace baton::cpu {

// The upper half of a float.
using Bf16 = uint16_t;

constexpr float FromBf16(Bf16 value) { return std::bit_cast<float>(uint32_t{value} << 16); }

// Rounds to nearest, ties to even.
constexpr Bf16 ToBf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  // Rounding could carry a NaN's payload away, and leave an infinity or a zero.
  if ((bits & 0x7fffffff) > 0x7f800000) return 0x7fc0;
  return static_cast<Bf16>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

// From IEEE half precision; exact.
constexpr float FromF16(uint16_t half) {
  const uint32_t exponent = (half >> 10) & 0x1f;
  const uint32_t fraction = half & 0x3ff;
  const uint32_t wide_exponent = exponent == 0x1f ? 0xff : exponent - 15 + 127;
  const float magnitude = exponent == 0 ? static_cast<float>(fraction) * 0x1p-24F
                                        : std::bit_cast<float>(wide_exponent << 23 | fraction << 13);
  return (half & 0x8000) != 0 ? -magnitude : magnitude;
}

}  // namespace baton::cpu
