// Integer rounding, and numbers as error messages show them.
#pragma once

#include <cstdint>
#include <string>

namespace baton {

template <typename T>
constexpr T CeilDiv(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
constexpr T RoundUp(T value, T multiple) {
  return CeilDiv(value, multiple) * multiple;
}

// 9001 is "9,001".
std::string WithCommas(int64_t value);

// 1610612736 is "1.5 GiB".
std::string HumanBytes(uint64_t bytes);

}  // namespace baton
