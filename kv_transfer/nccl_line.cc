#include "kv_transfer/nccl_line.h"

namespace baton::nccl {

absl::Status Line::Cut(const absl::Status& reason) {
  const std::scoped_lock lock(mutex_);
  reason_.Update(reason);
  socket_.ShutDown();
  return reason_;
}

absl::Status Line::CutOnError(const absl::Status& status) {
  if (!status.ok()) return Cut(status);
  const std::scoped_lock lock(mutex_);
  return reason_;
}

absl::Status Line::Check() { return CutOnError(socket_.CheckOpen()); }

absl::Status Line::Write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const absl::StatusOr<size_t> written = socket_.Write(bytes, Patience::kInterval);
    ABSL_RETURN_IF_ERROR(CutOnError(written.status()));
    bytes = bytes.subspan(*written);
  }
  return absl::OkStatus();
}

absl::Status Line::Read(std::span<std::byte> bytes, Patience* patience) {
  while (!bytes.empty()) {
    if (patience != nullptr) {
      ABSL_RETURN_IF_ERROR(CutOnError(patience->Check()));
    }
    const absl::StatusOr<size_t> read = socket_.Read(bytes, Patience::kInterval);
    ABSL_RETURN_IF_ERROR(CutOnError(read.status()));
    bytes = bytes.subspan(*read);
  }
  return absl::OkStatus();
}

}  // namespace baton::nccl
