#include "engine/api/follower.h"

#include <atomic>
#include <semaphore>
#include <string>
#include <utility>
#include <variant>

#include "base/status.h"
#include "engine/ranks/group_transport.h"
#include "engine/runtime/device_thread.h"
#include "engine/runtime/loaded_model.h"

namespace baton {
namespace {

// Has the threads of the leader's engine that touch the back end, and none that decide anything.
class RankFollower final : public Follower, private Transport::Listener {
 public:
  RankFollower(LoadedModel loaded, ranks::Group::FailureHandler on_fatal_error)
      : loaded_(std::move(loaded)), group_(*loaded_.group), on_fatal_error_(std::move(on_fatal_error)) {}

  ~RankFollower() override { group_.SetHandler(nullptr); }

  absl::Status Start(const EngineOptions& options) {
    absl::StatusOr<std::unique_ptr<Transport>> transport = CreateRankTransport(options, loaded_, this);
    if (!transport.ok()) return group_.Leave(transport.status());
    transport_ = *std::move(transport);
    group_.SetHandler([this](ranks::Message order) { Obey(std::move(order)); });
    return group_.Gather(transport_->Address()).status();
  }

  void RequestDrain() override { group_.Send(0, ranks::Drain()); }
  bool IsDismissed() const override { return group_.IsDismissed(); }

 private:
  void Obey(ranks::Message order) {
    Backend& backend = *loaded_.backend;
    if (auto* step = std::get_if<ranks::Step>(&order)) {
      launcher_.Post([this, plan = std::move(step->plan)]() mutable { return Launch(std::move(plan)); });
    } else if (auto* copy = std::get_if<ranks::Copy>(&order)) {
      copier_.Post([this, &backend, copy = std::move(*copy)] {
        return Answer(copy.call, backend.CopyHostBlocks(copy.copies));
      });
    } else if (auto* adapter = std::get_if<ranks::Adapter>(&order)) {
      adapter_loader_.Post([this, adapter = std::move(*adapter)] {
        return Answer(adapter.call, loaded_.adapters->Fill(adapter.slot, adapter.values));
      });
    } else if (auto* transfer = std::get_if<ranks::Transfer>(&order)) {
      ranks::Apply(std::move(*transfer), *transport_);
    }
  }

  // A step is launched while the one before it runs, or every GPU would wait for this one between steps.
  bool Launch(StepPlan plan) {
    // The leader may be told of a step's end, and send another, before this rank has been.
    room_for_steps_.acquire();
    if (has_failed_ || !Check(loaded_.backend->Launch(std::move(plan)))) return false;
    waiter_.Post([this] {
      has_failed_ = !Check(loaded_.backend->Wait().status());
      room_for_steps_.release();
      return !has_failed_;
    });
    return true;
  }

  bool Check(const absl::Status& status) {
    if (!status.ok()) on_fatal_error_(group_.Leave(status));
    return status.ok();
  }

  bool Answer(uint64_t call, const absl::Status& status) {
    if (status.ok()) group_.Send(0, ranks::Done{call});
    return Check(status);
  }

  void OnPulled(PeerId /*peer*/, PullId pull, absl::StatusOr<std::string> path) override {
    group_.Send(
        0, ranks::Pulled{
               pull, path.value_or(""),
               path.ok() ? "" : absl::StrCat("rank ", group_.shard().rank, ": ", path.status().message())});
  }

  void OnServed(PeerId /*peer*/, PullId /*pull*/) override {}

  LoadedModel loaded_;
  ranks::Group& group_;
  const ranks::Group::FailureHandler on_fatal_error_;
  std::counting_semaphore<Backend::kMaxStepsInFlight> room_for_steps_{Backend::kMaxStepsInFlight};
  std::atomic<bool> has_failed_ = false;

  // These run threads. They are declared last, so that they stop first.
  DeviceThread adapter_loader_;
  DeviceThread waiter_;
  DeviceThread launcher_;
  DeviceThread copier_;
  std::unique_ptr<Transport> transport_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Follower>> Follower::Create(
    const EngineOptions& options, std::function<void(const absl::Status&)> on_fatal_error) {
  ABSL_ASSIGN_OR_RETURN(LoadedModel loaded, LoadAndStart(options, on_fatal_error));
  auto follower = std::make_unique<RankFollower>(std::move(loaded), std::move(on_fatal_error));
  ABSL_RETURN_IF_ERROR(follower->Start(options));
  return follower;
}

}  // namespace baton
