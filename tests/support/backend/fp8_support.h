// For tests that link baton_runtime, and skip what a device lacks.
#pragma once

#include <string>
#include <string_view>

#include "engine/runtime/device.h"

namespace baton {

// Of GPUs, only Hopper multiplies FP8 matrices. The device must exist.
inline bool HasFp8Matrices(std::string_view device) {
  if (device == "cpu") return true;
  static const bool kIsHopper =
      CreateBackend(device, {{1, 1, 1, 1, 1}, 64, 1, 64}).value()->Info().numerics_id.find("-sm90") !=
      std::string::npos;
  return kIsHopper;
}

}  // namespace baton
