#include "kv_transfer/mapped_pool.h"

#include "absl/memory/memory.h"
#include "base/status.h"

#ifdef BATON_HAS_CUDA
#include "kv_transfer/cuda/gather.h"
#endif

namespace baton {
namespace {

constexpr unsigned kLazyPeerAccess = 1;  // CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS
constexpr unsigned kUntimedEvent = 2;    // CU_EVENT_DISABLE_TIMING
constexpr int kNotReady = 600;           // CUDA_ERROR_NOT_READY

#ifdef BATON_HAS_CUDA
constexpr bool kHasKernel = true;
using cuda::LaunchGather;
using cuda::LoadGather;
#else
constexpr bool kHasKernel = false;
constexpr int kNotSupported = 801;  // CUDA_ERROR_NOT_SUPPORTED
int LoadGather() { return kNotSupported; }
int LaunchGather(const std::byte*, std::byte*, std::span<const ByteRange>, void*) { return kNotSupported; }
#endif

}  // namespace

bool HasGatherKernel() { return kHasKernel; }

absl::StatusOr<PoolExport> ExportPool(const GpuContext& gpu, std::byte* pool) {
  ABSL_RETURN_IF_ERROR(gpu.ToStatus(LoadGather(), "loading the gather kernel"));
  PoolExport exported;
  ABSL_RETURN_IF_ERROR(gpu.Call("cuDeviceGetUuid_v2", &exported.gpu_uuid, gpu.device()));
  ABSL_RETURN_IF_ERROR(gpu.Call("cuIpcGetMemHandle", &exported.ipc_handle, pool));
  return exported;
}

absl::StatusOr<std::unique_ptr<MappedPool>> MappedPool::Open(const GpuContext& gpu, const PoolExport& pool) {
  std::byte* base = nullptr;
  // The driver counts how often a context has opened a handle, so two links to one process are independent.
  ABSL_RETURN_IF_ERROR(gpu.Call("cuIpcOpenMemHandle_v2", &base, pool.ipc_handle, kLazyPeerAccess));
  return absl::WrapUnique(new MappedPool(gpu, base));
}

MappedPool::~MappedPool() { gpu_.Try("cuIpcCloseMemHandle", base_); }

absl::Status MappedPool::StartGather(std::span<const ByteRange> ranges, std::byte* destination) {
  void* end = nullptr;
  ABSL_RETURN_IF_ERROR(gpu_.Call("cuEventCreate", &end, kUntimedEvent));
  absl::Status status =
      gpu_.ToStatus(LaunchGather(base_, destination, ranges, gpu_.stream()), "launching the gather kernel");
  status.Update(gpu_.Call("cuEventRecord", end, gpu_.stream()));
  if (status.ok()) {
    end_events_.push_back(end);
  } else {
    gpu_.AwaitStream().IgnoreError();
    gpu_.Try("cuEventDestroy_v2", end);
  }
  return status;
}

absl::StatusOr<bool> MappedPool::PollOldest() {
  const int result = gpu_.Try("cuEventQuery", end_events_.front());
  if (result == kNotReady) return false;
  gpu_.Try("cuEventDestroy_v2", end_events_.front());
  end_events_.pop_front();
  ABSL_RETURN_IF_ERROR(gpu_.ToStatus(result, "the gather kernel"));
  return true;
}

}  // namespace baton
