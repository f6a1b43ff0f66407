#include "engine/core/adapters.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/status.h"

namespace baton {

absl::Status ValidateAdapterOrder(const AdapterOrder& order) {
  constexpr size_t kMaxNameBytes = 256;
  constexpr size_t kMaxSourceBytes = 4096;
  // A metric's label joins names with commas.
  const auto fits_a_name = [](char c) { return absl::ascii_isprint(c) && c != ','; };
  if (order.name.empty() || order.name.size() > kMaxNameBytes ||
      !std::ranges::all_of(order.name, fits_a_name)) {
    return InvalidArgument("an adapter's name must have 1 to ", kMaxNameBytes,
                           " printable ASCII characters, and no comma");
  }
  if (order.source.size() > kMaxSourceBytes || std::ranges::any_of(order.source, absl::ascii_iscntrl)) {
    return InvalidArgument("an adapter's path must have at most ", kMaxSourceBytes,
                           " bytes, and no control character");
  }
  return absl::OkStatus();
}

}  // namespace baton
