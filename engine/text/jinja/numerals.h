// Numbers from text, as Python reads them: with spaces around, a sign, and underscores between digits.
#pragma once

#include <cstdint>
#include <string_view>

namespace baton::jinja {

// int(text, base). With base 0 the prefix 0b, 0o or 0x decides. False also if the number needs over 64 bits.
bool ParseInteger(std::string_view text, int64_t base, int64_t& result);

// float(text).
bool ParseFloat(std::string_view text, double& result);

}  // namespace baton::jinja
