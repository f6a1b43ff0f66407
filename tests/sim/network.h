// Processes that can be paused or killed, and the ordered streams between them.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "tests/sim/world.h"

namespace baton::sim {

// One life of a program: a mailbox, and a loop that empties it. It outlives the run, even if it is killed.
class Process {
 public:
  Process(World* world, std::string address) : world_(*world), address_(std::move(address)) {}
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  virtual ~Process() = default;

  const std::string& address() const { return address_; }
  bool alive() const { return alive_; }
  Instant paused_until() const { return paused_until_; }

  // Runs `task` in the process's next turn, or never if it dies first.
  void Post(Task task);
  void PostAt(Instant time, Task task);
  void PauseUntil(Instant time);
  void Kill() { alive_ = false; }

 protected:
  World& world() const { return world_; }
  // Runs `tick` now, and then with `seconds` between the runs.
  void Every(double seconds, Task tick);

 private:
  // Called after each batch of tasks.
  virtual void EndTurn() {}
  void TakeTurn();

  World& world_;
  std::string address_;
  bool alive_ = true;
  Instant paused_until_;
  std::vector<Task> mailbox_;
};

class Network;

// Like a gRPC stream, it delivers a prefix of what was sent, in order. A message is a task for the other end.
class Stream {
 public:
  Stream(World* world, Network* network, Process* first, Process* second)
      : world_(*world), network_(*network), ends_{{{first}, {second}}} {}

  void Send(const Process& from, Task message);
  // `task` runs if the stream breaks or the other end closes it.
  void OnEnded(const Process& at, Task task) { EndOf(at).on_ended = std::move(task); }
  // `at` hears nothing more. The other end learns of it after the messages so far.
  void Close(const Process& at);
  // Loses the messages on their way. Neither end learns of it before `noticed`.
  void Break(Instant noticed);

  bool Joins(const Process& process) const {
    return ends_[0].process == &process || ends_[1].process == &process;
  }
  bool works() const { return !broken_ && ends_[0].open && ends_[1].open; }

 private:
  struct End {
    Process* process = nullptr;
    bool open = true;
    Task on_ended;
    Instant last_arrival;
  };

  End& EndOf(const Process& process) { return ends_[ends_[0].process == &process ? 0 : 1]; }
  End& OtherEnd(const Process& process) { return ends_[ends_[0].process == &process ? 1 : 0]; }
  static void Finish(End& end);

  World& world_;
  Network& network_;
  std::array<End, 2> ends_;
  bool broken_ = false;
};

class Network {
 public:
  Network(World* world, double latency_seconds) : world_(*world), latency_seconds_(latency_seconds) {}

  Stream& Connect(Process& from, Process& to);
  std::vector<Stream*> StreamsOf(const Process& process);

  // When something that leaves now arrives.
  Instant Arrival(const Process& from, const Process& to);
  // Holds traffic in one direction back, as TCP does across a partition.
  void Cut(const Process& from, const Process& to, Instant until);
  // Adds up to `seconds` to the way of everything.
  void Congest(double seconds, Instant until);

 private:
  World& world_;
  double latency_seconds_;
  double congestion_seconds_ = 0;
  Instant congested_until_;
  // By address, so that a partition outlasts a restart.
  std::map<std::pair<std::string, std::string>, Instant> cut_until_;
  std::deque<Stream> streams_;
};

}  // namespace baton::sim
