// For tests that run on every device, and link baton_runtime.
#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "engine/backend/backend.h"
#include "engine/runtime/device.h"

namespace baton {

inline auto EveryDevice() { return testing::Values(std::string("cpu"), std::string("cuda")); }

inline bool IsMissing(std::string_view device) { return device == "cuda" && !CudaIsAvailable(); }

class DeviceTest : public testing::TestWithParam<std::string> {
 public:
  static std::string Name(const testing::TestParamInfo<std::string>& info) { return info.param; }

 protected:
  void SetUp() override {
    if (IsMissing(GetParam())) GTEST_SKIP() << "no GPU";
  }
};

inline HostTensor AsTensor(const std::vector<float>& values, int rows) {
  return {.type = DType::kF32,
          .rows = rows,
          .columns = static_cast<int>(values.size()) / rows,
          .data = reinterpret_cast<const std::byte*>(values.data())};
}

}  // namespace baton
