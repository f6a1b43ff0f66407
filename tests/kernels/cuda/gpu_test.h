// A fixture that moves data to and from the GPU, and skips its test where there is none.
#pragma once

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <random>
#include <span>
#include <vector>

#include "absl/log/check.h"
#include "engine/backend/cuda/cuda_backend.h"
#include "engine/backend/cuda/gpu.h"
#include "engine/backend/cuda/resources.h"
#include "kernels/cuda/types.h"

namespace baton::cuda {

inline constexpr Bf16 kNan{0x7fc1};

// The most that rounding to bf16 changes a value, relative to it.
inline constexpr double kBf16Rounding = 0x1p-8;

inline double ToDouble(Bf16 value) { return std::bit_cast<float>(uint32_t{value.bits} << 16); }

inline double ToDouble(Fp8 value) {
  const int exponent = value.bits >> 3 & 15;
  const int fraction = value.bits & 7;
  const double magnitude = exponent == 0 ? std::ldexp(fraction, -9) : std::ldexp(8 + fraction, exponent - 10);
  return (value.bits & 0x80) != 0 ? -magnitude : magnitude;
}

// By search: the nearest finite value, and of two the even one.
inline Fp8 NearestFp8(float value) {
  const auto distance = [&](int bits) {
    return std::abs(ToDouble(Fp8{static_cast<uint8_t>(bits)}) - std::abs(value));
  };
  int best = 0;
  for (int bits = 1; bits < 0x7f; ++bits) {
    if (distance(bits) < distance(best) || (distance(bits) == distance(best) && bits % 2 == 0)) best = bits;
  }
  return {static_cast<uint8_t>(best | (std::signbit(value) ? 0x80 : 0))};
}

inline bool operator==(Fp8 a, Fp8 b) { return a.bits == b.bits; }
inline bool operator==(Bf16 a, Bf16 b) { return a.bits == b.bits; }

// NaN is never close.
inline testing::AssertionResult IsClose(double actual, double expected, double tolerance) {
  if (std::abs(actual - expected) <= tolerance) return testing::AssertionSuccess();
  return testing::AssertionFailure() << actual << " is not within " << tolerance << " of " << expected;
}

// For a result that is computed in fp32, from terms of about 1, and rounded once.
inline testing::AssertionResult IsRounded(Bf16 actual, double expected) {
  return IsClose(ToDouble(actual), expected, kBf16Rounding * std::abs(expected) + 1e-5);
}

class GpuTest : public testing::Test {
 protected:
  void SetUp() override {
    if (const absl::Status status = ProbeCuda(0); !status.ok()) GTEST_SKIP() << status.message();
    owned_stream_ = NewStream().value();
    stream_ = FindGpu(0)->Describe(owned_stream_.get());
    arena_ = std::make_unique<DeviceArena>(stream_.handle);
  }

  Stream stream() const { return stream_; }
  void UseMultiprocessors(int count) { stream_.multiprocessors = count; }
  DeviceArena& arena() { return *arena_; }
  std::mt19937& random() { return random_; }

  // Uniform in +-amplitude.
  std::vector<Bf16> RandomValues(size_t count, float amplitude = 1) {
    std::vector<Bf16> values(count);
    for (Bf16& value : values) {
      const float uniform = static_cast<float>(static_cast<int32_t>(random_())) * 0x1p-31F * amplitude;
      value.bits = std::bit_cast<uint32_t>(uniform) >> 16;
    }
    return values;
  }

  // Each array is its own allocation, so that compute-sanitizer sees its bounds.
  template <typename T>
  T* Upload(const std::vector<T>& values) {
    T* data = arena_->Allocate<T>(values.size(), "a test").value();
    CHECK_EQ(cudaMemcpyAsync(data, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice,
                             stream_.handle),
             cudaSuccess);
    return data;
  }

  template <typename T>
  const DeviceList<T>* UploadList(const std::vector<T>& values) {
    return Upload(std::vector{DeviceList<T>{Upload(values), static_cast<int>(values.size())}});
  }

  Bf16* Poisoned(size_t count) { return Upload(std::vector(count, kNan)); }

  template <typename T>
  std::vector<T> Download(const T* data, size_t count) {
    std::vector<T> values(count);
    CHECK_EQ(cudaMemcpyAsync(values.data(), data, count * sizeof(T), cudaMemcpyDeviceToHost, stream_.handle),
             cudaSuccess);
    CHECK_EQ(cudaStreamSynchronize(stream_.handle), cudaSuccess);
    return values;
  }

 private:
  OwnedStream owned_stream_;
  Stream stream_;
  std::unique_ptr<DeviceArena> arena_;
  std::mt19937 random_{1};
};

}  // namespace baton::cuda
