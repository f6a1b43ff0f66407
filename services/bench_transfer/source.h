// The second process, whose pool the benchmark reads.
#pragma once

#include <sys/types.h>

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/ids.h"
#include "kv_transfer/transport.h"
#include "services/bench_transfer/pool.h"
#include "services/bench_transfer/workload.h"

namespace baton::bench {

// What each side calls the other.
inline constexpr PeerId kPeer{1};

// The row's transport, as either side makes it.
absl::StatusOr<std::unique_ptr<Transport>> CreateRowTransport(const Row& row, const Pool& pool,
                                                              Transport::Listener* listener);

// This program again, with kFlag and the row's name. It is killed with this object.
class Source {
 public:
  static constexpr std::string_view kFlag = "--be-source-of";

  // Returns at once, while the process fills its pool.
  static absl::StatusOr<std::unique_ptr<Source>> Start(const Row& row, const Workload& workload);
  ~Source();
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;

  // Waits until it is ready, and returns its address.
  absl::StatusOr<std::string> Connect(std::string_view reader_address) const;
  // Tells it of a pull of ShuffledBlocks, as a worker's stream would.
  void Announce(PullId pull) const;

  // The process's own side. Returns when the benchmark has gone.
  static absl::Status Run(const Row& row, const Workload& workload);

 private:
  Source(pid_t pid, int socket) : pid_(pid), socket_(socket) {}

  const pid_t pid_;
  const int socket_;
};

}  // namespace baton::bench
