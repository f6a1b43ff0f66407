// UTF-8, checked and repaired as Rust's standard library does it.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace baton {

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

// The length of the longest prefix that is whole, valid characters.
size_t ValidUtf8Prefix(std::string_view bytes);

// How many bytes at the end begin a character that more bytes could still finish.
size_t UnfinishedUtf8Suffix(std::string_view bytes);

// Puts one U+FFFD for each broken-off character and each stray byte.
std::string RepairUtf8(std::string_view bytes);

void AppendUtf8(char32_t code_point, std::string& text);

// The rest take valid UTF-8.

struct Character {
  char32_t code_point;
  std::string_view bytes;
};

// `text` must not be empty.
Character FirstCharacter(std::string_view text);
Character LastCharacter(std::string_view text);

size_t CountCharacters(std::string_view text);

// These drop characters with Unicode's White_Space property.
std::string_view TrimStart(std::string_view text);
std::string_view TrimEnd(std::string_view text);

// for (const Character character : Characters(text))
class Characters {
 public:
  explicit Characters(std::string_view text) : rest_(text) { ++*this; }

  Characters begin() const { return *this; }
  static std::nullptr_t end() { return nullptr; }
  bool operator==(std::nullptr_t) const { return current_.bytes.empty(); }
  Character operator*() const { return current_; }

  void operator++() {
    current_ = rest_.empty() ? Character{} : FirstCharacter(rest_);
    rest_.remove_prefix(current_.bytes.size());
  }

 private:
  std::string_view rest_;
  Character current_{};
};

}  // namespace baton
