// The GPU under measurement: its memory, its clock and its ceilings.
#pragma once

#include <cstdint>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/status.h"
#include "engine/backend/cuda/resources.h"
#include "kernels/cuda/types.h"

namespace baton::cuda {

inline absl::Status Launched(cudaError_t error) { return CudaStatus(error, "benchmarking"); }

// Its arrays live as long as it does.
class Device {
 public:
  explicit Device(Stream stream) : stream_(stream), arena_(stream.handle) {}

  Stream stream() const { return stream_; }
  DeviceArena& arena() { return arena_; }
  std::mt19937& random() { return random_; }

  template <typename T>
  absl::StatusOr<T*> Allocate(int64_t count) {
    return arena_.Allocate<T>(count, "the benchmark");
  }

  // Uniform in +-2.
  absl::StatusOr<Bf16*> RandomValues(int rows, int columns);

  template <typename T>
  absl::StatusOr<T*> Upload(const std::vector<T>& values) {
    ABSL_ASSIGN_OR_RETURN(T * data, Allocate<T>(std::ssize(values)));
    ABSL_RETURN_IF_ERROR(Launched(cudaMemcpyAsync(data, values.data(), values.size() * sizeof(T),
                                                  cudaMemcpyHostToDevice, stream_.handle)));
    return data;
  }

  template <typename T>
  absl::StatusOr<DeviceList<T>*> UploadList(const std::vector<T>& values) {
    ABSL_ASSIGN_OR_RETURN(const T* data, Upload(values));
    return Upload(std::vector{DeviceList<T>{data, static_cast<int>(values.size())}});
  }

  // Seconds a launch: the median over replays of a graph of launch(0) to launch(count - 1). To keep the cache
  // cold, each should read other memory.
  absl::StatusOr<double> Time(int count, absl::FunctionRef<absl::Status(int)> launch) const;

 private:
  Stream stream_;
  DeviceArena arena_;
  std::mt19937 random_{1};
};

}  // namespace baton::cuda
