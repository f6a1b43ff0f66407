#include "engine/backend/cuda/weight_uploader.h"

#include <algorithm>
#include <cstring>
#include <system_error>
#include <thread>
#include <vector>

#include "base/numbers.h"
#include "base/status.h"
#include "engine/backend/tensor_values.h"

namespace baton::cuda {
namespace {

constexpr int64_t kBatchValues = 16 << 20;
constexpr int64_t kMinValuesPerThread = 1 << 20;

absl::Status Check(cudaError_t error) { return CudaStatus(error, "uploading weights"); }

int64_t StoredBytes(DType type, int64_t count) {
  return count * SizeOf(type == DType::kFp8 ? type : DType::kBf16);
}

void Convert(DType type, const std::byte* source, int64_t count, std::byte* bytes) {
  if (type == DType::kBf16 || type == DType::kFp8) {
    std::memcpy(bytes, source, count * SizeOf(type));
    return;
  }
  auto* target = reinterpret_cast<Bf16*>(bytes);
  for (int64_t i = 0; i < count; ++i) target[i] = {cpu::ToBf16(ReadValue({.type = type, .data = source}, i))};
}

void ConvertInParallel(DType type, const std::byte* source, int64_t count, std::byte* target, int threads) {
  const int64_t share = std::max(kMinValuesPerThread, CeilDiv<int64_t>(count, std::max(threads, 1)));
  const auto convert_share = [=](int64_t first) {
    Convert(type, source + first * SizeOf(type), std::min(share, count - first),
            target + StoredBytes(type, first));
  };
  std::vector<std::jthread> others;
  for (int64_t first = share; first < count; first += share) {
    try {
      others.emplace_back(convert_share, first);
    } catch (const std::system_error&) {
      convert_share(first);  // The process may start no more threads.
    }
  }
  convert_share(0);
}

}  // namespace

absl::Status WeightUploader::Upload(std::span<const HostTensor> parts, void* target) {
  auto* next = static_cast<std::byte*>(target);
  for (const HostTensor& part : parts) {
    const int64_t count = int64_t{part.rows} * part.columns;
    for (int64_t first = 0; first < count; first += kBatchValues) {
      ABSL_RETURN_IF_ERROR(UploadBatch(part.type, part.data + first * SizeOf(part.type),
                                       std::min(kBatchValues, count - first),
                                       next + StoredBytes(part.type, first)));
    }
    next += StoredBytes(part.type, count);
  }
  return absl::OkStatus();
}

absl::Status WeightUploader::UploadBatch(DType type, const std::byte* source, int64_t count,
                                         std::byte* target) {
  Stage& stage = stages_[batches_++ % stages_.size()];
  if (stage.buffer == nullptr) {
    ABSL_ASSIGN_OR_RETURN(stage.sent, NewEvent());
    ABSL_ASSIGN_OR_RETURN(stage.buffer, AllocatePinned(kBatchValues * sizeof(Bf16), "uploading weights"));
  }
  ABSL_RETURN_IF_ERROR(Check(cudaEventSynchronize(stage.sent.get())));
  std::byte* staged = stage.buffer.get();
  ConvertInParallel(type, source, count, staged, threads_);
  ABSL_RETURN_IF_ERROR(
      Check(cudaMemcpyAsync(target, staged, StoredBytes(type, count), cudaMemcpyHostToDevice, stream_)));
  return Check(cudaEventRecord(stage.sent.get(), stream_));
}

absl::Status WeightUploader::Finish() {
  ABSL_RETURN_IF_ERROR(Check(cudaStreamSynchronize(stream_)));
  stages_ = {};
  return absl::OkStatus();
}

}  // namespace baton::cuda
