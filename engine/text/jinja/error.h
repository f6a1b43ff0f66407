// How the interpreter reports a fault. Nearly every operation on a value can fail, and none can recover, so
// inside this folder a fault is thrown. ChatTemplate catches it and returns a status.
#pragma once

#include <string>

#include "absl/strings/str_cat.h"

namespace baton::jinja {

struct Error {
  std::string message;
  int line = 0;                     // In the template, from 1; 0 if unknown.
  bool raised_by_template = false;  // Through raise_exception: the message is the template author's.
};

template <typename... Pieces>
[[noreturn, gnu::cold, gnu::noinline]] void FailAt(int line, const Pieces&... pieces) {
  throw Error{.message = absl::StrCat(pieces...), .line = line};
}

// The interpreter adds the line that it was running.
template <typename... Pieces>
[[noreturn]] void Fail(const Pieces&... pieces) {
  FailAt(0, pieces...);
}

}  // namespace baton::jinja
