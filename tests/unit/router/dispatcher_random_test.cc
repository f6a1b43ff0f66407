// Drives the dispatcher with seeded chaos over fake workers whose next token depends on all that came before,
// so that a token lost or repeated in a move shows in every later one.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <deque>
#include <iterator>
#include <map>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "services/router/dispatch/dispatcher.h"
#include "tests/unit/router/fake_workers.h"

namespace baton::router {
namespace {

constexpr int kMaxQueued = 6;

TokenId NextToken(RequestId id, const Choice& choice) {
  uint64_t hash = static_cast<uint64_t>(id) * 131 + choice.index;
  for (const TokenId token : choice.generated) hash = hash * 1000003 + token + 1;
  return static_cast<TokenId>(hash % 997);
}

struct FakeWorker {
  struct Running {
    Request request;
    bool reported = false;
  };

  std::vector<RequestOutput> Step() {
    std::vector<RequestOutput> outputs;
    for (auto& [id, state] : running) {
      RequestOutput& output = outputs.emplace_back(RequestOutput{.id = id});
      if (!std::exchange(state.reported, true)) output.prompt.emplace();
      const auto is_full = [&](const Choice& choice) {
        return std::ssize(choice.generated) == state.request.sampling.max_tokens;
      };
      for (Choice& choice : state.request.choices) {
        choice.generated.push_back(NextToken(id, choice));
        output.choices.push_back({.index = choice.index, .tokens = {{.token = choice.generated.back()}}});
        if (is_full(choice)) output.choices.back().finish_reason = FinishReason::kLength;
      }
      std::erase_if(state.request.choices, is_full);
      output.finished = state.request.choices.empty();
    }
    std::erase_if(running, [](const auto& entry) { return entry.second.request.choices.empty(); });
    return outputs;
  }

  void Cancel(const Effects::Cancel& cancel) {
    const auto entry = running.find(cancel.id);
    if (entry == running.end()) return;
    std::erase_if(entry->second.request.choices, [&](const Choice& choice) {
      return choice.index == cancel.choice_index.value_or(choice.index);
    });
    if (entry->second.request.choices.empty()) running.erase(entry);
  }

  WorkerRole role{};
  bool alive = true;
  bool draining = false;
  std::set<RequestId> ever_submitted;
  std::map<RequestId, Running> running;
  std::deque<std::vector<RequestOutput>> on_the_wire;  // May still arrive after the worker's death.
};

struct Client {
  int max_tokens = 0;
  std::map<int, Choice> open_choices;
  bool has_prompt_report = false;
};

class World {
 public:
  explicit World(uint64_t seed) : random_(seed) {}

  void RandomEvent() {
    const int roll = Below(100);
    if (roll < 5) return AddWorker();
    if (workers_.empty()) return;
    auto& [id, worker] = Any(workers_);
    if (roll < 8) return Kill(id, worker);
    if (roll < 9) worker.draining = true;
    if (roll < 30) return Submit();
    if (roll < 36) return CancelSomething();
    if (roll < 68) return Step(worker);
    Receive(id, worker);
  }

  void Settle() {
    for (int round = 0; round < 64; ++round) {
      for (auto& [id, worker] : workers_) {
        Step(worker);
        while (!worker.on_the_wire.empty()) Receive(id, worker);
      }
    }
    EXPECT_TRUE(clients_.empty());
    for (const auto& [id, worker] : workers_) EXPECT_TRUE(!worker.alive || worker.running.empty());
    for (const auto& [id, worker] : dispatcher_.workers().all()) EXPECT_EQ(worker.own_work, Work());
  }

  int64_t migrations() const { return dispatcher_.migrations(); }
  int completed() const { return completed_; }

 private:
  int Below(size_t bound) { return static_cast<int>(random_() % bound); }

  template <typename Map>
  Map::value_type& Any(Map& map) {
    return *std::next(map.begin(), Below(map.size()));
  }

  void AddWorker() {
    const uint64_t number = workers_.size() + 1;
    const WorkerRole role = Below(3) == 0 ? WorkerRole::kPrefill : WorkerRole::kDecode;
    workers_[WorkerId{number}].role = role;
    dispatcher_.AddWorker(WorkerId{number}, AddressOf(number), MakeIdentity(number, role), {});
  }

  void Kill(WorkerId id, FakeWorker& worker) {
    worker.alive = false;
    dispatcher_.RemoveWorker(id, "killed", {});
    CarryOut();
  }

  void Submit() {
    if (!dispatcher_.Admit(1).ok()) return;
    const RequestId id{++last_request_};
    const Request request = MakeRequest(1 + Below(64), 1 + Below(3), 1 + Below(12));
    clients_[id].max_tokens = request.sampling.max_tokens;
    for (const Choice& choice : request.choices) clients_[id].open_choices[choice.index] = choice;
    dispatcher_.Submit(id, request);
    CarryOut();
  }

  void CancelSomething() {
    if (clients_.empty()) return;
    const RequestId id = Any(clients_).first;
    std::map<int, Choice>& choices = clients_[id].open_choices;
    if (Below(2) == 0) {
      choices.clear();
      dispatcher_.Cancel(id);
    } else {
      const int index = Any(choices).first;
      choices.erase(index);
      dispatcher_.CancelChoice(id, index);
    }
    if (choices.empty()) clients_.erase(id);
    CarryOut();
  }

  static void Step(FakeWorker& worker) {
    if (worker.alive) worker.on_the_wire.push_back(worker.Step());
  }

  void Receive(WorkerId id, FakeWorker& worker) {
    if (worker.on_the_wire.empty()) return;
    dispatcher_.OnWorkerMessage(id, {.draining = worker.draining}, std::move(worker.on_the_wire.front()), {});
    worker.on_the_wire.pop_front();
    CarryOut();
  }

  void CarryOut() {
    const Effects effects = dispatcher_.TakeEffects();
    for (const Effects::Submit& submit : effects.submits) {
      FakeWorker& worker = workers_.at(submit.worker);
      EXPECT_EQ(worker.role, WorkerRole::kDecode);
      EXPECT_EQ(dispatcher_.workers().Find(submit.worker)->state, WorkerState::kReady);
      EXPECT_TRUE(worker.ever_submitted.insert(submit.id).second);
      EXPECT_TRUE(ValidateRequest(submit.request, {.vocab_size = 1000, .max_model_len = 512}).ok());
      worker.running[submit.id] = {submit.request};
    }
    for (const Effects::Cancel& cancel : effects.cancels) workers_.at(cancel.worker).Cancel(cancel);
    for (const Effects::Delivery& delivery : effects.deliveries) Deliver(delivery.output);

    const auto waiting =
        std::ranges::count_if(clients_, [](auto& entry) { return !entry.second.has_prompt_report; });
    EXPECT_EQ(dispatcher_.waiting_requests(), waiting);
    EXPECT_EQ(dispatcher_.running_requests(), std::ssize(clients_) - waiting);
    EXPECT_LE(waiting, kMaxQueued);
  }

  void Deliver(const RequestOutput& output) {
    ASSERT_TRUE(clients_.contains(output.id)) << "a delivery after the end";
    if (!output.error.ok()) {
      EXPECT_TRUE(absl::IsUnavailable(output.error));
      EXPECT_FALSE(dispatcher_.workers().Limits().has_value()) << "failed although a worker was ready";
      clients_.erase(output.id);
      return;
    }
    Client& client = clients_[output.id];
    EXPECT_NE(std::exchange(client.has_prompt_report, true), output.prompt.has_value());
    for (const ChoiceOutput& news : output.choices) {
      ASSERT_TRUE(client.open_choices.contains(news.index));
      Choice& choice = client.open_choices[news.index];
      ASSERT_EQ(news.tokens.at(0).token, NextToken(output.id, choice));
      choice.generated.push_back(news.tokens[0].token);
      ASSERT_EQ(news.finish_reason.has_value(), std::ssize(choice.generated) == client.max_tokens);
      if (news.finish_reason) client.open_choices.erase(news.index);
    }
    ASSERT_EQ(output.finished, client.open_choices.empty());
    if (!output.finished) return;
    ++completed_;
    clients_.erase(output.id);
  }

  std::mt19937_64 random_;
  Dispatcher dispatcher_{
      {.model_names = {kModel}, .max_queued_requests = kMaxQueued, .max_migrations = 1000}};
  std::map<WorkerId, FakeWorker> workers_;
  std::map<RequestId, Client> clients_;
  uint64_t last_request_ = 0;
  int completed_ = 0;
};

TEST(DispatcherRandomTest, NoTokenIsLostOrRepeatedAndNothingLeaks) {
  int64_t migrations = 0;
  int completed = 0;
  for (uint64_t seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    World world(seed);
    for (int event = 0; event < 400 && !HasFailure(); ++event) world.RandomEvent();
    world.Settle();
    migrations += world.migrations();
    completed += world.completed();
  }
  EXPECT_GT(migrations, 500);
  EXPECT_GT(completed, 1000);
}

}  // namespace
}  // namespace baton::router
