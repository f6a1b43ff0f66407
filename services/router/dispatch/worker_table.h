// What a router knows of its workers, and which of them should take a request.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "engine/core/request.h"

namespace baton::router {

// One stream to one worker. Never used twice.
enum class WorkerId : uint64_t {};

enum class WorkerRole : uint8_t { kPrefill, kDecode };

enum class WorkerState : uint8_t {
  kReady,
  kDraining,
  kLost,
  kIgnored,  // It serves another model, or is already known under another address.
};

std::string_view Name(WorkerRole role);
std::string_view Name(WorkerState state);

struct WorkerIdentity {
  WorkerRole role = WorkerRole::kDecode;
  std::string incarnation;
  std::string model;
  std::string version;
  std::string device;
  std::string numerics_id;
  std::map<std::string, std::string> fingerprint;
  RequestLimits limits;
  int block_size = 0;
  int num_blocks = 0;
};

// As the worker reports it, for all routers together.
struct WorkerLoad {
  struct Path {
    std::string name;
    uint64_t bytes = 0;
  };

  int running_sequences = 0;
  int waiting_sequences = 0;
  int64_t queued_tokens = 0;
  int blocks_in_use = 0;
  int cached_blocks = 0;
  int64_t computed_prompt_tokens = 0;
  int64_t computed_generated_tokens = 0;
  std::vector<Path> paths;
  bool draining = false;
};

struct Worker {
  bool InUse() const { return state == WorkerState::kReady || state == WorkerState::kDraining; }

  WorkerId id{};
  std::string address;
  WorkerIdentity identity;
  WorkerState state = WorkerState::kReady;
  std::string detail;  // Why it is lost or ignored.
  WorkerLoad load;
  absl::Time last_heard;

  // Work is sequences on a decode worker and prompt tokens on a prefill worker. This router's share is known
  // at once, so a burst spreads out before any report could tell of it.
  int64_t own_work = 0;
  int64_t others_work = 0;  // As of the last report.
  uint64_t last_picked = 0;
};

// A folder's path means nothing on another host. So where the router or a worker was given one, they serve
// the same model if these fields of the worker's fingerprint are the router's. Empty if only names may match.
struct ModelMetadata {
  bool router_has_folder = false;
  std::map<std::string, std::string> fingerprint;
};

class WorkerTable {
 public:
  // A worker is used if its --model is one of `model_names`, or if `metadata` matches.
  explicit WorkerTable(std::vector<std::string> model_names, ModelMetadata metadata = {});

  // Takes the place of any lost worker at the same address.
  const Worker& Add(WorkerId id, std::string address, WorkerIdentity identity, absl::Time now);
  void Report(WorkerId id, WorkerLoad load, absl::Time now);
  void MarkLost(WorkerId id, std::string reason, absl::Time now);
  void ForgetLostBefore(absl::Time time);
  // Does not count the `pause` that has just ended as anybody's silence.
  void Excuse(absl::Duration pause, absl::Time now);
  // Does nothing if the worker has been forgotten.
  void AddWork(WorkerId id, int64_t work);

  // The least loaded ready decode worker that `request` fits, or null. `tried` are the workers that have had
  // the request: they are left out, and one that computes as the last of them does is preferred.
  const Worker* PickDecode(const Request& request, std::span<const WorkerId> tried);
  // The least loaded ready prefill worker that can hand `request` to `decode`, or null.
  const Worker* PickPrefill(const Request& request, const Worker& decode);

  // What every ready decode worker accepts. Unset if there is none.
  std::optional<RequestLimits> Limits() const;
  const Worker* Find(WorkerId id) const;
  const std::map<WorkerId, Worker>& all() const { return workers_; }

 private:
  bool ServesOurModel(const WorkerIdentity& identity) const;
  std::optional<std::string> ReasonToIgnore(const WorkerIdentity& identity) const;
  template <typename Eligible>
  const Worker* Pick(WorkerRole role, const Worker* like, Eligible eligible);

  std::vector<std::string> model_names_;
  ModelMetadata metadata_;
  std::map<WorkerId, Worker> workers_;  // Ordered, so that a simulation replays exactly.
  uint64_t picks_ = 0;
};

}  // namespace baton::router
