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
constexpr int64_t kBatchBytes = kBatchValues * sizeof(Bf16);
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

// Calls work(first, count) for shares of `items`, each on a thread of its own.
void InParallel(int64_t items, int64_t min_share, int threads,
                absl::FunctionRef<void(int64_t, int64_t)> work) {
  const int64_t share = std::max(min_share, CeilDiv<int64_t>(items, std::max(threads, 1)));
  const auto do_share = [=](int64_t first) { work(first, std::min(share, items - first)); };
  std::vector<std::jthread> others;
  for (int64_t first = share; first < items; first += share) {
    try {
      others.emplace_back(do_share, first);
    } catch (const std::system_error&) {
      do_share(first);  // The process may start no more threads.
    }
  }
  do_share(0);
}

}  // namespace

absl::Status WeightUploader::Upload(std::span<const HostTensor> parts, void* target) {
  auto* next = static_cast<std::byte*>(target);
  for (const HostTensor& part : parts) {
    const int64_t values = int64_t{part.rows} * part.columns;
    for (int64_t start = 0; start < values; start += kBatchValues) {
      const int64_t batch = std::min(kBatchValues, values - start);
      const auto fill = [&](std::byte* staged) {
        InParallel(batch, kMinValuesPerThread, threads_, [&](int64_t first, int64_t count) {
          Convert(part.type, part.data + (start + first) * SizeOf(part.type), count,
                  staged + StoredBytes(part.type, first));
        });
      };
      ABSL_RETURN_IF_ERROR(UploadBatch(StoredBytes(part.type, batch), fill, next));
      next += StoredBytes(part.type, batch);
    }
  }
  return absl::OkStatus();
}

absl::Status WeightUploader::UploadPieces(int64_t pieces, int64_t piece_bytes,
                                          absl::FunctionRef<void(int64_t, std::byte*)> make, void* target) {
  if (piece_bytes < 1 || piece_bytes > kBatchBytes)
    return InvalidArgument("weights cannot be uploaded in pieces of ", piece_bytes, " bytes");
  const int64_t batch_pieces = kBatchBytes / piece_bytes;
  for (int64_t start = 0; start < pieces; start += batch_pieces) {
    const int64_t batch = std::min(batch_pieces, pieces - start);
    const auto fill = [&](std::byte* staged) {
      InParallel(batch, /*min_share=*/1, threads_, [&](int64_t first, int64_t count) {
        for (int64_t i = first; i < first + count; ++i) make(start + i, staged + i * piece_bytes);
      });
    };
    ABSL_RETURN_IF_ERROR(
        UploadBatch(batch * piece_bytes, fill, static_cast<std::byte*>(target) + start * piece_bytes));
  }
  return absl::OkStatus();
}

absl::Status WeightUploader::UploadBatch(int64_t bytes, absl::FunctionRef<void(std::byte*)> fill,
                                         std::byte* target) {
  Stage& stage = stages_[batches_++ % stages_.size()];
  if (stage.buffer == nullptr) {
    ABSL_ASSIGN_OR_RETURN(stage.sent, NewEvent());
    ABSL_ASSIGN_OR_RETURN(stage.buffer, AllocatePinned(kBatchBytes, "uploading weights"));
  }
  ABSL_RETURN_IF_ERROR(Check(cudaEventSynchronize(stage.sent.get())));
  fill(stage.buffer.get());
  ABSL_RETURN_IF_ERROR(
      Check(cudaMemcpyAsync(target, stage.buffer.get(), bytes, cudaMemcpyHostToDevice, stream_)));
  return Check(cudaEventRecord(stage.sent.get(), stream_));
}

absl::Status WeightUploader::Finish() {
  ABSL_RETURN_IF_ERROR(Check(cudaStreamSynchronize(stream_)));
  stages_ = {};
  return absl::OkStatus();
}

}  // namespace baton::cuda
