// The parts from which a back end loads one matrix.
#pragma once

#include <algorithm>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "base/status.h"
#include "engine/backend/operands.h"

namespace baton {

// Finds the rows of a stack of parts, of which a layer of experts has hundreds.
template <typename Part>
class StackedParts {
 public:
  explicit StackedParts(std::span<const Part> parts) : parts_(parts) {
    for (const Part& part : parts) starts_.push_back(starts_.back() + part.rows);
  }

  int rows() const { return starts_.back(); }

  // The part, and the row within it.
  std::pair<const Part&, int> Find(int row) const {
    const auto start = std::ranges::upper_bound(starts_, row) - 1;
    return {parts_[start - starts_.begin()], row - *start};
  }

 private:
  std::span<const Part> parts_;
  std::vector<int> starts_ = {0};
};

inline absl::Status CheckPackedParts(std::span<const PackedTensor> parts) {
  if (parts.empty()) return InvalidArgument("a matrix needs at least one part");
  const auto shared = [](const PackedTensor& part) {
    return std::tie(part.format, part.columns, part.group_size, part.column_order);
  };
  for (const PackedTensor& part : parts) {
    if (!IsPacked(part.format) || shared(part) != shared(parts.front()))
      return InvalidArgument("a packed matrix's parts must all be packed alike");
    if (part.group_size < 1 || part.group_size % 16 != 0 || part.columns % part.group_size != 0)
      return InvalidArgument(part.columns, " columns cannot be packed in groups of ", part.group_size);
  }
  return absl::OkStatus();
}

}  // namespace baton
