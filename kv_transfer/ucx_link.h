// The reader's side of one peer: an endpoint, and the pulls that wait on it.
#pragma once

#include <ucp/api/ucp.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "base/byte_range.h"
#include "base/ids.h"
#include "kv_transfer/mapped_pool.h"
#include "kv_transfer/transport.h"
#include "kv_transfer/ucx_wire.h"
#include "kv_transfer/ucx_worker.h"

namespace baton::ucx {

// A link greets its peer, then cuts pulls into reads and keeps a bounded number of them in flight. A read is
// a gather if the peer's pool is on this GPU, a one-sided get where UCX has a path for one (CUDA IPC, CMA,
// RDMA), and otherwise a request and its reply.
// After its first error it stays failed. It lives on the worker's thread.
class Link {
 public:
  Link(Worker& worker, PeerId peer, std::string_view address, Transport::Listener& listener);
  // The link must be finished().
  ~Link();
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;

  // Greets the peer, unless that has been done. Only a reader does: UCX would pair the two sides' endpoints
  // by their order of creation, and closing either of a pair breaks the other.
  void Open();
  void Pull(PullId id, std::vector<ByteRange> ranges);
  void Disconnect();
  // Ignores a reply that this link does not await. Calls neither UCX nor the listener.
  void OnReply(const ReadReply& reply, std::span<const std::byte> bytes);

  // Each of these returns whether it did anything.
  bool StartReads();
  // Reports the pulls that have ended.
  bool Collect();
  // Closes a failed link's endpoint, which is the only way to end gets early.
  bool CloseIfFailed();

  bool must_close() const { return !error_.ok() && endpoint_ != nullptr; }
  bool copying_by_cuda_ipc() const { return path_ == "cuda_ipc" && !reads_.empty(); }
  // Nothing wakes the thread when a gather ends.
  bool must_poll() const { return mapped_ != nullptr && !reads_.empty(); }
  // Disconnected and closed, with nothing left to report.
  bool finished() const { return disconnected_ && endpoint_ == nullptr && pulls_.empty(); }

 private:
  struct OpenPull {
    PullId id;
    std::deque<ByteRange> unread;
    int reads_in_flight = 0;
  };

  struct Read {
    uint64_t id;
    OpenPull* pull;
    ByteRange range;
    Request get;  // Null for a gather, and if the bytes come in a reply.
  };

  absl::Status Greet();
  absl::Status ImportPool();
  // Keeps the first error. Does nothing with OK.
  void NoteError(const absl::Status& status) { error_.Update(status); }
  absl::Status StartRead(OpenPull& pull);
  absl::Status StartGather(OpenPull& pull);
  // Returns whether the read can no longer write the pool.
  bool Settle(const Read& read);
  size_t SettleGathers();
  bool ReportEndedPulls();

  Worker& worker_;
  const PeerId peer_;
  Transport::Listener& listener_;

  PoolAddress source_;
  ucp_ep_h endpoint_ = nullptr;
  // One of these two is set once the peer has answered.
  std::unique_ptr<MappedPool> mapped_;
  ucp_rkey_h remote_key_ = nullptr;
  // An empty read. Until its reply the peer may be gone or another process, and UCX's choice of path may
  // change.
  uint64_t greeting_ = 0;
  bool greeted_ = false;
  bool one_sided_ = true;  // Until UCX refuses a get.
  std::string path_;
  absl::Status error_;
  bool disconnected_ = false;

  std::list<OpenPull> pulls_;  // Oldest first.
  std::vector<Read> reads_;
};

}  // namespace baton::ucx
