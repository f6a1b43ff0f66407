// NCCL, loaded at run time, so that neither a build nor a host without it needs it. The few types here repeat
// those of nccl.h, which NCCL keeps stable within its major version.
#pragma once

#include <array>
#include <climits>
#include <cstddef>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kv_transfer/transport.h"

namespace baton::nccl {

using Result = int;
inline constexpr Result kSuccess = 0;
inline constexpr Result kInProgress = 7;
inline constexpr int kByteType = 1;  // ncclUint8

using UniqueId = std::array<char, 128>;

// ncclConfig_t as of 2.17. Later versions go by `size` and `version`, and give newer fields their defaults.
struct Config {
  static constexpr int kDefault = INT_MIN;

  size_t size = sizeof(Config);
  unsigned magic = 0xcafebeef;
  unsigned version = 21700;
  int blocking = kDefault;
  int cga_cluster_size = kDefault;
  int min_ctas = kDefault;
  int max_ctas = kDefault;
  const char* net_name = nullptr;
};

// A CUDA stream that waits for no other.
class Stream {
 public:
  virtual ~Stream() = default;

  virtual void* handle() const = 0;
  // Makes its GPU the calling thread's, as it is for the thread that opened it.
  virtual absl::Status Bind() const = 0;
  virtual absl::Status Await() const = 0;
};

// All that the transport uses of NCCL and of the GPU, so that tests can run it without either.
struct Library {
  Result (*get_unique_id)(UniqueId* id);
  Result (*init_rank)(void** communicator, int ranks, UniqueId id, int rank, Config* config);
  Result (*get_async_error)(void* communicator, Result* state);
  Result (*abort)(void* communicator);
  Result (*group_start)();
  Result (*group_end)();
  Result (*send)(const void* bytes, size_t count, int type, int rank, void* communicator, void* stream);
  Result (*receive)(void* bytes, size_t count, int type, int rank, void* communicator, void* stream);
  const char* (*get_error_string)(Result result);
  const char* (*get_last_error)(void* communicator);
  absl::StatusOr<std::unique_ptr<Stream>> (*open_stream)(int gpu_index);
};

absl::StatusOr<Library> LoadLibrary();

// NCCL takes most settings only from the environment, and reads them once, so this comes before its first
// use. Fails if they leave it only sockets although a fast path is required.
absl::Status PrepareEnvironment(const TransportOptions& options);

}  // namespace baton::nccl
