// An address as it travels: a tag that names its transport, a body, and a digest of both.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace baton {

std::string SealAddress(std::string_view tag, std::string_view body);

// The body, which has at least `min_body_bytes`.
absl::StatusOr<std::string_view> UnsealAddress(std::string_view tag, std::string_view address,
                                               size_t min_body_bytes);

}  // namespace baton
