#include "kv_transfer/nccl_library.h"

#include <dlfcn.h>

#include <cstdlib>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "kv_transfer/gpu_context.h"
#include "kv_transfer/socket.h"

namespace baton::nccl {
namespace {

constexpr const char* kFileName = "libnccl.so.2";
constexpr int kOldestVersion = 22800;

class GpuStream final : public Stream {
 public:
  static absl::StatusOr<std::unique_ptr<Stream>> Open(int gpu_index) {
    ABSL_ASSIGN_OR_RETURN(std::unique_ptr<GpuContext> gpu, GpuContext::MakeCurrent(gpu_index));
    return std::make_unique<GpuStream>(std::move(gpu));
  }

  explicit GpuStream(std::unique_ptr<GpuContext> gpu) : gpu_(std::move(gpu)) {}

  void* handle() const override { return gpu_->stream(); }
  absl::Status Bind() const override { return gpu_->Bind(); }
  absl::Status Await() const override { return gpu_->AwaitStream(); }

 private:
  std::unique_ptr<GpuContext> gpu_;
};

// Never closed: NCCL has threads that nothing ends.
absl::StatusOr<void*> OpenFile() {
  constexpr int kFlags = RTLD_LAZY | RTLD_LOCAL;
  if (void* file = dlopen(kFileName, kFlags)) return file;
  const std::string reason = dlerror();

  std::vector<std::string> folders;
  for (const char* variable : {"NCCL_HOME", "CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"}) {
    if (const char* folder = std::getenv(variable)) folders.emplace_back(folder);
  }
  folders.insert(folders.end(), {"/usr/local/cuda", "/opt/cuda"});
  for (const std::string& folder : folders) {
    for (const char* subfolder : {"/lib64/", "/lib/"}) {
      if (void* file = dlopen(absl::StrCat(folder, subfolder, kFileName).c_str(), kFlags)) return file;
    }
  }
  return absl::FailedPreconditionError(absl::StrCat(
      "--kv-transport nccl and ranks on GPUs need NCCL, but it does not load (", reason, "), also not from ",
      absl::StrJoin(folders, ", "), "; install it and name its folder in NCCL_HOME or LD_LIBRARY_PATH"));
}

template <typename Function>
absl::Status Find(void* file, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(file, name));
  if (function != nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("the installed NCCL lacks ", name, "; upgrade it"));
}

absl::Status CheckVersion(void* file) {
  Result (*get_version)(int*) = nullptr;
  ABSL_RETURN_IF_ERROR(Find(file, "ncclGetVersion", get_version));
  int version = 0;
  if (get_version(&version) == kSuccess && version >= kOldestVersion) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("the installed NCCL has version code ", version,
                                                    " but must be 2.28 (", kOldestVersion, ") or later"));
}

// Why NCCL would use sockets, if that is known. It does not tell which of its own transports it chose.
std::string_view ReasonForSockets(const TransportOptions& options) {
  const char* network = std::getenv("NCCL_NET");
  if (network != nullptr && !absl::EqualsIgnoreCase(network, "Socket")) return "";
  if (options.shares_gpu) return "NCCL joins workers that share a GPU only over the network";
  if (!IsLoopback(options.host)) return network != nullptr ? "NCCL_NET is Socket" : "";
  return std::getenv("NCCL_HOSTID") != nullptr ? "NCCL_HOSTID makes local workers look remote" : "";
}

}  // namespace

absl::StatusOr<Library> LoadLibrary() {
  ABSL_ASSIGN_OR_RETURN(void* file, OpenFile());
  ABSL_RETURN_IF_ERROR(CheckVersion(file));
  Library library{.open_stream = GpuStream::Open};
  ABSL_RETURN_IF_ERROR(Find(file, "ncclGetUniqueId", library.get_unique_id));
  ABSL_RETURN_IF_ERROR(Find(file, "ncclCommInitRankConfig", library.init_rank));
  ABSL_RETURN_IF_ERROR(Find(file, "ncclCommGetAsyncError", library.get_async_error));
  ABSL_RETURN_IF_ERROR(Find(file, "ncclCommAbort", library.abort));
  ABSL_RETURN_IF_ERROR(Find(file, "ncclGroupStart", library.group_start));
  ABSL_RETURN_IF_ERROR(Find(file, "ncclGroupEnd", library.group_end));
  ABSL_RETURN_IF_ERROR(Find(file, "ncclSend", library.send));
  ABSL_RETURN_IF_ERROR(Find(file, "ncclRecv", library.receive));
  ABSL_RETURN_IF_ERROR(Find(file, "ncclGetErrorString", library.get_error_string));
  ABSL_RETURN_IF_ERROR(Find(file, "ncclGetLastError", library.get_last_error));
  return library;
}

absl::Status PrepareEnvironment(const TransportOptions& options) {
  if (const std::string_view reason = ReasonForSockets(options);
      options.require_fast_path && !reason.empty()) {
    return absl::FailedPreconditionError(
        absl::StrCat("--kv-require-fast-path is set, but KV would go over NCCL's sockets: ", reason,
                     "; use --kv-transport ucx, or name an RDMA network in NCCL_NET"));
  }
  // The first would give every pair the same rendezvous, and the second would make an abort unsafe.
  unsetenv("NCCL_COMM_ID");
  unsetenv("NCCL_COMM_BLOCKING");
  // That service listens on a fixed port, and keeps in touch with every process that it has met.
  setenv("NCCL_RAS_ENABLE", "0", /*overwrite=*/0);
  if (IsLoopback(options.host)) {
    setenv("NCCL_SOCKET_IFNAME", "lo", /*overwrite=*/1);
  } else if (options.require_fast_path) {
    setenv("NCCL_NET", "IB", /*overwrite=*/0);
  }
  // NCCL refuses two ranks on one GPU unless it takes them for two machines.
  if (options.shares_gpu) {
    std::random_device random;
    setenv("NCCL_HOSTID", absl::StrFormat("baton-%08x%08x", random(), random()).c_str(), /*overwrite=*/1);
  }
  return absl::OkStatus();
}

}  // namespace baton::nccl
