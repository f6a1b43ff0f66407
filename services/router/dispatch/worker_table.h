// What a router knows of its workers.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "engine/core/adapters.h"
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
  int adapter_slots = 0;
  std::vector<AdapterInfo> adapters;  // These alone can change.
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

// What a worker has to do.
struct Work {
  int64_t sequences = 0;  // On decode workers only.
  int64_t tokens = 0;     // Yet to compute.

  bool operator==(const Work&) const = default;
};

struct Worker {
  // Equal numbers stand for equal things, and are quicker to compare.
  struct Kinds {
    int fingerprint = 0;
    int weights = 0;
    int numerics = 0;
    int host = 0;
  };

  bool InUse() const { return state == WorkerState::kReady || state == WorkerState::kDraining; }
  // `digest` is as in Request.
  bool HasAdapter(std::string_view digest) const {
    return digest.empty() || std::ranges::count(identity.adapters, digest, &AdapterInfo::digest) > 0;
  }
  Work work() const {
    return {own_work.sequences + others_work.sequences, own_work.tokens + others_work.tokens};
  }

  WorkerId id{};
  std::string address;
  WorkerIdentity identity;
  WorkerState state = WorkerState::kReady;
  std::string detail;  // Why it is lost or ignored.
  WorkerLoad load;
  absl::Time last_heard;

  int slot = 0;  // Small, and no other worker's while this one is in use.
  Kinds kinds;
  // This router's share is known at once, so a burst spreads out before any report could tell of it.
  Work own_work;
  Work others_work;  // As of the last report.
  // The uncached tokens that this router has lately sent it, each fading as later requests are placed.
  double intake = 0;
  uint64_t last_picked = 0;
  // The number that its next cache events must have. Unset until it has begun to send them.
  std::optional<uint64_t> next_cache_events;
};

// A folder's path means nothing on another host. So where the router or a worker was given one, they serve
// the same model if these fields of the worker's fingerprint are the router's. Empty if only names may match.
struct ModelMetadata {
  bool router_has_folder = false;
  std::map<std::string, std::string> fingerprint;
};

// By name. Where workers differ, it means what most of the ready decode workers have. Its digest is empty if
// only other workers have the name, lost ones included.
using AdaptersByName = std::map<std::string, AdapterInfo, std::less<>>;

class WorkerTable {
 public:
  // A worker is used if its --model is one of `model_names`, or if `metadata` matches.
  explicit WorkerTable(std::vector<std::string> model_names, ModelMetadata metadata = {});
  WorkerTable(const WorkerTable&) = delete;
  WorkerTable& operator=(const WorkerTable&) = delete;

  // Takes the place of any lost worker at the same address.
  const Worker& Add(WorkerId id, std::string address, WorkerIdentity identity, absl::Time now);
  void Report(WorkerId id, WorkerLoad load, absl::Time now);
  void MarkLost(WorkerId id, std::string reason, absl::Time now);
  void ForgetLostBefore(absl::Time time);
  // Does not count the `pause` that has just ended as anybody's silence.
  void Excuse(absl::Duration pause, absl::Time now);
  // Does nothing if the worker has been forgotten.
  void AddWork(WorkerId id, Work work);
  // The worker has been given a request, `uncached_tokens` of whose prompt will enter its cache.
  void CountPick(WorkerId id, int uncached_tokens);
  void SetNextCacheEvents(WorkerId id, std::optional<uint64_t> sequence);
  // Does nothing unless the worker is in use.
  void SetAdapters(WorkerId id, std::vector<AdapterInfo> adapters);

  // What every ready decode worker accepts. Unset if there is none.
  std::optional<RequestLimits> Limits() const { return limits_; }
  // The commonest among the ready decode workers, or 0.
  int block_size() const { return block_size_; }
  const AdaptersByName& adapters() const { return adapters_; }
  const Worker* Find(WorkerId id) const;
  bool ServesOurModel(const WorkerIdentity& identity) const;
  const std::map<WorkerId, Worker>& all() const { return workers_; }
  std::span<const Worker* const> ready(WorkerRole role) const { return ready_[static_cast<int>(role)]; }

 private:
  std::optional<std::string> ReasonToIgnore(const WorkerIdentity& identity) const;
  Worker::Kinds KindsOf(const Worker& worker);
  int FreeSlot() const;
  void OnStateChanged();
  void NameAdapters();

  std::vector<std::string> model_names_;
  ModelMetadata metadata_;
  std::map<WorkerId, Worker> workers_;  // Ordered, so that a simulation replays exactly.
  uint64_t picks_ = 0;
  int last_kind_ = 0;
  std::array<size_t, 2> picks_since_fading_{};  // By role.

  // These follow from `workers_`.
  std::array<std::vector<const Worker*>, 2> ready_;  // By role.
  std::optional<RequestLimits> limits_;
  int block_size_ = 0;
  AdaptersByName adapters_;
};

}  // namespace baton::router
