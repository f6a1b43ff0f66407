// Byte-level vocabularies spell each byte as one printable character: itself in Latin-1 where that is
// printable, and otherwise the next free code point from U+0100.
#pragma once

#include <array>
#include <cstdint>

namespace baton {

inline constexpr std::array<char32_t, 256> kCharacterOfByte = [] {
  std::array<char32_t, 256> characters{};
  char32_t next_free = 0x100;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    characters[byte] = printable ? byte : next_free++;
  }
  return characters;
}();

// One more than the alphabet's highest code point.
inline constexpr char32_t kByteAlphabetEnd = kCharacterOfByte[0xAD] + 1;

// Negative for a character that stands for no byte.
inline constexpr std::array<int16_t, kByteAlphabetEnd> kByteOfCharacter = [] {
  std::array<int16_t, kByteAlphabetEnd> bytes{};
  bytes.fill(-1);
  for (int byte = 0; byte < 256; ++byte) bytes[kCharacterOfByte[byte]] = static_cast<int16_t>(byte);
  return bytes;
}();

}  // namespace baton
