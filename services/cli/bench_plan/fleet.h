// How many workers there are of each role.
#pragma once

#include <compare>
#include <string>

#include "absl/strings/str_cat.h"

namespace baton::planning {

struct Fleet {
  int prefill = 0;
  int decode = 0;

  auto operator<=>(const Fleet&) const = default;

  int size() const { return prefill + decode; }
  bool is_split() const { return prefill > 0; }
  std::string Name() const {
    return is_split() ? absl::StrCat(prefill, " prefill + ", decode, " decode")
                      : absl::StrCat(decode, " unsplit");
  }
};

}  // namespace baton::planning
