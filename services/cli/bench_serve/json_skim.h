// Finds values in JSON without building or decoding anything. A full parse of every chunk would take longer
// than all the rest of the load generator's work. It checks that strings and brackets close, and little else.
#pragma once

#include <optional>
#include <string_view>

namespace baton::bench {

// Walks the members of an object or the elements of an array. Any other value has none.
class JsonItems {
 public:
  explicit JsonItems(std::string_view json);

  // Moves to the next item. False at the end, and where the text is broken.
  bool Next();
  // Whether Next has reached the closing bracket.
  bool complete() const { return complete_; }

  std::string_view key() const { return key_; }      // Without its quotes, and empty in an array.
  std::string_view value() const { return value_; }  // As it is written.

 private:
  bool Consume(char expected);
  std::string_view TakeValue();

  std::string_view rest_;
  char closer_ = 0;
  bool complete_ = false;
  std::string_view key_;
  std::string_view value_;
};

// Empty if there is no such member.
std::string_view JsonMember(std::string_view object, std::string_view key);

// Nothing unless the value is a whole number that is not negative.
std::optional<int> JsonCount(std::string_view value);

}  // namespace baton::bench
