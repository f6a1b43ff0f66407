#include "kv_transfer/ucx_link.h"

#include <algorithm>
#include <utility>

#include "absl/log/check.h"
#include "base/status.h"
#include "kv_transfer/ranges.h"
#include "kv_transfer/ucx_context.h"

namespace baton::ucx {
namespace {

// A get that has started runs to its end, so these bound how long a disconnection takes. A get costs some
// microseconds whatever its size, in which a GPU moves many megabytes.
constexpr size_t kMaxReadsInFlight = 32;
constexpr uint64_t kMaxHostGetBytes = uint64_t{2} << 20;
constexpr uint64_t kMaxGpuGetBytes = uint64_t{32} << 20;

absl::Status Refused(Refusal refusal) {
  return absl::FailedPreconditionError(
      refusal == Refusal::kSlowPath
          ? "KV would take the slow path tcp, which the peer refuses by --kv-require-fast-path"
          : "the peer refused a read: its address is that of an earlier process");
}

absl::Status SlowPath() {
  return absl::FailedPreconditionError(
      "KV would take the slow path tcp, which --kv-require-fast-path refuses; check UCX_TLS and "
      "UCX_NET_DEVICES on both workers, and that they share RDMA or a PID namespace");
}

}  // namespace

Link::Link(Worker& worker, PeerId peer, std::string_view address, Transport::Listener& listener)
    : worker_(worker), peer_(peer), listener_(listener) {
  absl::StatusOr<PoolAddress> source = DecodeAddress(address);
  NoteError(source.status());
  if (source.ok()) source_ = *std::move(source);
}

Link::~Link() {
  CHECK(finished());
  if (remote_key_ != nullptr) ucp_rkey_destroy(remote_key_);
}

void Link::Open() {
  if (endpoint_ == nullptr && error_.ok()) NoteError(Greet());
}

absl::Status Link::Greet() {
  const auto on_error = [](void* self, ucp_ep_h /*endpoint*/, ucs_status_t status) {
    static_cast<Link*>(self)->NoteError(ToStatus(status, "reach the peer"));
  };
  const ucp_ep_params_t parameters{.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                                 UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                                 UCP_EP_PARAM_FIELD_ERR_HANDLER,
                                   .address = reinterpret_cast<const ucp_address_t*>(source_.worker.data()),
                                   .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                                   .err_handler = {.cb = on_error, .arg = this}};
  ABSL_RETURN_IF_ERROR(ToStatus(ucp_ep_create(worker_.handle(), &parameters, &endpoint_),
                                "reach the peer (workers on different machines each need a --host)"));
  greeting_ = worker_.NewReadId();
  return Worker::Ask(endpoint_, {.read = greeting_, .token = source_.token}).status();
}

// Only after the greeting, because this maps a GPU's pool, and one failure to do so turns off UCX's CUDA IPC
// for good.
absl::Status Link::ImportPool() {
  mapped_ = worker_.Map(source_.exported);
  if (mapped_ != nullptr) {
    path_ = "cuda_ipc";
    return absl::OkStatus();
  }
  return ToStatus(ucp_ep_rkey_unpack(endpoint_, source_.remote_key.data(), &remote_key_),
                  "import the peer's pool");
}

void Link::Pull(PullId id, std::vector<ByteRange> ranges) {
  const absl::Status status =
      error_.ok() ? CheckRanges(ranges, source_.bytes, worker_.pool().bytes.size()) : error_;
  if (!status.ok()) {
    listener_.OnPulled(peer_, id, status);
    return;
  }
  const std::vector<ByteRange> merged = MergeNeighbours(std::move(ranges));
  if (merged.empty()) {
    listener_.OnPulled(peer_, id, std::string("none"));
    return;
  }
  pulls_.push_back({.id = id, .unread = {merged.begin(), merged.end()}});
  Open();
}

void Link::Disconnect() {
  disconnected_ = true;
  NoteError(absl::CancelledError("the peer was disconnected"));
}

void Link::OnReply(const ReadReply& reply, std::span<const std::byte> bytes) {
  if (!error_.ok()) return;
  if (reply.read == greeting_) {
    greeted_ = true;
    if (reply.refusal != Refusal::kNone) NoteError(Refused(reply.refusal));
    return;
  }
  const auto read = std::ranges::find(reads_, reply.read, &Read::id);
  if (read == reads_.end() || read->get != nullptr) return;
  const bool whole = reply.refusal == Refusal::kNone && bytes.size() == read->range.bytes;
  NoteError(whole ? worker_.WritePool(read->range.destination_offset, bytes) : Refused(reply.refusal));
  if (!error_.ok()) return;
  --read->pull->reads_in_flight;
  reads_.erase(read);
}

bool Link::StartReads() {
  if (!greeted_ || !error_.ok()) return false;
  bool started = mapped_ == nullptr && remote_key_ == nullptr;
  if (started) NoteError(ImportPool());
  for (OpenPull& pull : pulls_) {
    while (!pull.unread.empty()) {
      if (!error_.ok() || reads_.size() == kMaxReadsInFlight) return started;
      NoteError(mapped_ != nullptr ? StartGather(pull) : StartRead(pull));
      started = true;
    }
  }
  return started;
}

absl::Status Link::StartRead(OpenPull& pull) {
  if (!one_sided_ && worker_.requires_fast_path()) return SlowPath();
  const uint64_t max_get_bytes = worker_.pool().on_gpu ? kMaxGpuGetBytes : kMaxHostGetBytes;
  const ByteRange range = TakeFront(pull.unread, one_sided_ ? max_get_bytes : kMaxMessageBytes);
  const uint64_t id = worker_.NewReadId();
  absl::StatusOr<Request> request =
      one_sided_ ? worker_.Get(endpoint_, remote_key_, source_.base + range.source_offset,
                               range.destination_offset, range.bytes)
                 : Worker::Ask(endpoint_, {id, source_.token, range.source_offset, range.bytes});
  if (!request.ok()) {
    pull.unread.push_front(range);
    return request.status();
  }
  if (path_.empty()) path_ = PathOf(*request);
  reads_.push_back({id, &pull, range, one_sided_ ? *std::move(request) : nullptr});
  ++pull.reads_in_flight;
  // The environment may have turned UCX's emulated gets back on.
  return path_ == "tcp" && worker_.requires_fast_path() ? SlowPath() : absl::OkStatus();
}

// One launch takes a whole pull.
absl::Status Link::StartGather(OpenPull& pull) {
  const std::vector<ByteRange> ranges(pull.unread.begin(), pull.unread.end());
  ABSL_RETURN_IF_ERROR(mapped_->StartGather(ranges, worker_.pool().bytes.data()));
  pull.unread.clear();
  reads_.push_back({.id = worker_.NewReadId(), .pull = &pull});
  ++pull.reads_in_flight;
  return absl::OkStatus();
}

bool Link::Collect() {
  const size_t settled = mapped_ != nullptr
                             ? SettleGathers()
                             : std::erase_if(reads_, [this](const Read& read) { return Settle(read); });
  return ReportEndedPulls() || settled > 0;
}

size_t Link::SettleGathers() {
  size_t settled = 0;
  for (; !reads_.empty(); ++settled) {
    const absl::StatusOr<bool> ended = mapped_->PollOldest();
    if (ended.ok() && !*ended) break;
    OpenPull& pull = *reads_.front().pull;
    if (!ended.ok()) pull.unread.emplace_back();  // So that it does not count as complete.
    NoteError(ended.status());
    --pull.reads_in_flight;
    reads_.erase(reads_.begin());
  }
  return settled;
}

bool Link::Settle(const Read& read) {
  ucs_status_t status = UCS_ERR_CANCELED;
  if (read.get != nullptr) {
    status = ucp_request_check_status(read.get.get());
  } else if (error_.ok()) {
    status = UCS_INPROGRESS;  // OnReply ends it.
  }
  if (status == UCS_INPROGRESS) return false;

  --read.pull->reads_in_flight;
  if (status == UCS_OK) return true;
  read.pull->unread.push_front(read.range);
  if (status == UCS_ERR_CANCELED && error_.ok()) {
    // Nobody closed the endpoint, so this is UCX saying that it has no one-sided path.
    one_sided_ = false;
    path_.clear();
  } else {
    NoteError(ToStatus(status, "read the peer's pool"));
  }
  return true;
}

bool Link::ReportEndedPulls() {
  bool reported = false;
  // In order, which a window of reads makes nearly the order of ending, so that a long queue is not scanned.
  while (!pulls_.empty()) {
    const OpenPull& pull = pulls_.front();
    const bool complete = pull.unread.empty();
    if (pull.reads_in_flight > 0 || (!complete && error_.ok())) break;
    listener_.OnPulled(peer_, pull.id, complete ? absl::StatusOr<std::string>(path_) : error_);
    pulls_.pop_front();
    reported = true;
  }
  return reported;
}

bool Link::CloseIfFailed() {
  if (!must_close()) return false;
  ucp_request_param_t parameters{};
  parameters.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
  parameters.flags = UCP_EP_CLOSE_FLAG_FORCE;
  ucs_status_ptr_t closing = ucp_ep_close_nbx(std::exchange(endpoint_, nullptr), &parameters);
  if (UCS_PTR_IS_PTR(closing)) ucp_request_free(closing);
  return true;
}

}  // namespace baton::ucx
