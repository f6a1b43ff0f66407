#include "tests/sim/network.h"

#include <algorithm>

namespace baton::sim {
namespace {

// A loop wakes a little late, so that some of its turns find several tasks.
constexpr double kLongestWakeSeconds = 0.002;

}  // namespace

void Process::Post(Task task) {
  if (!alive_) return;
  if (mailbox_.empty()) world_.At(world_.In(world_.Seconds(0, kLongestWakeSeconds)), [this] { TakeTurn(); });
  mailbox_.push_back(std::move(task));
}

void Process::PostAt(Instant time, Task task) {
  world_.At(time, [this, task = std::move(task)]() mutable { Post(std::move(task)); });
}

void Process::PauseUntil(Instant time) { paused_until_ = std::max(paused_until_, time); }

void Process::Every(double seconds, Task tick) {
  tick();
  PostAt(world_.In(seconds),
         [this, seconds, tick = std::move(tick)]() mutable { Every(seconds, std::move(tick)); });
}

void Process::TakeTurn() {
  if (world_.now() < paused_until_) return world_.At(paused_until_, [this] { TakeTurn(); });
  // After a pause, the loop may look at its clock before the threads that read its sockets have woken.
  if (alive_ && world_.now() == paused_until_ && world_.OneIn(2)) EndTurn();
  for (Task& task : std::exchange(mailbox_, {})) {
    if (alive_) task();
  }
  if (alive_) EndTurn();
}

void Stream::Send(const Process& from, Task message) {
  if (!EndOf(from).open) return;
  End& to = OtherEnd(from);
  to.last_arrival = std::max(to.last_arrival, network_.Arrival(from, *to.process));
  world_.At(to.last_arrival, [this, &to, message = std::move(message)]() mutable {
    if (broken_) return;
    to.process->Post([&to, message = std::move(message)]() mutable {
      if (to.open) message();
    });
  });
}

void Stream::Close(const Process& at) {
  Send(at, [&other = OtherEnd(at)] { Finish(other); });
  EndOf(at).open = false;
}

void Stream::Break(Instant noticed) {
  if (std::exchange(broken_, true)) return;
  for (End& end : ends_) {
    const Instant arrival = network_.Arrival(*OtherEnd(*end.process).process, *end.process);
    end.process->PostAt(std::max(noticed, arrival), [&end] { Finish(end); });
  }
}

void Stream::Finish(End& end) {
  if (std::exchange(end.open, false) && end.on_ended) end.on_ended();
}

Stream& Network::Connect(Process& from, Process& to) {
  Stream& stream = streams_.emplace_back(&world_, this, &from, &to);
  if (!to.alive()) stream.Break(world_.now());
  return stream;
}

std::vector<Stream*> Network::StreamsOf(const Process& process) {
  std::vector<Stream*> streams;
  for (Stream& stream : streams_) {
    if (stream.Joins(process)) streams.push_back(&stream);
  }
  return streams;
}

Instant Network::Arrival(const Process& from, const Process& to) {
  Instant departure = world_.now();
  if (const auto cut = cut_until_.find({from.address(), to.address()}); cut != cut_until_.end()) {
    departure = std::max(departure, cut->second);
  }
  const double congestion = world_.now() < congested_until_ ? congestion_seconds_ : 0;
  return departure + FromSeconds(world_.Seconds(0, latency_seconds_ + congestion));
}

void Network::Cut(const Process& from, const Process& to, Instant until) {
  Instant& cut_until = cut_until_[{from.address(), to.address()}];
  cut_until = std::max(cut_until, until);
}

void Network::Congest(double seconds, Instant until) {
  congestion_seconds_ = seconds;
  congested_until_ = until;
}

}  // namespace baton::sim
