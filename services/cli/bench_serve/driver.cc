#include "services/cli/bench_serve/driver.h"

#include <algorithm>
#include <ctime>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"

namespace baton::bench {
namespace {

constexpr double kTickSeconds = 0.1;
constexpr double kCpuWindowSeconds = 1;

double ProcessCpuSeconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

// A conversation under way.
struct Session {
  int conversation = 0;
  int turn = 0;
  double due = 0;
  int context_tokens = 0;
  std::vector<Message> history;
};

class Driver {
 public:
  Driver(Client& client, std::span<const Conversation> plan, const DriverOptions& options)
      : client_(client),
        plan_(plan),
        options_(options),
        free_slots_(std::min<size_t>(plan.size(), options.max_concurrency.value_or(plan.size())), 0.0) {
    for (const Conversation& conversation : plan) progress_.planned += std::ssize(conversation.turns);
    result_.open_loop = !plan.empty() && plan.back().arrival > 0;
  }

  // Each round sends at most one request and handles a few events, so neither kind of work starves the other.
  Measurement Run() && {
    std::vector<size_t> ended;
    while (next_ < plan_.size() || !thinking_.empty() || !running_.empty()) {
      if (Now() >= next_tick_ && !Tick()) break;
      SendOneIfDue();
      const double before = Now();
      const double deadline = std::min({next_tick_, NextArrivalDue(), NextTurnDue()});
      client_.Poll(start_ + deadline, ended);
      result_.longest_stall = std::max(result_.longest_stall, Now() - std::max(before, deadline));
      for (const size_t id : ended) End(id);
      ended.clear();
    }
    return Finish();
  }

 private:
  double Now() const { return client_.Now() - start_; }

  double NextArrivalDue() const {
    if (next_ == plan_.size() || free_slots_.empty()) return kInfinity;
    return std::max(plan_[next_].arrival, free_slots_.front());
  }

  double NextTurnDue() const { return thinking_.empty() ? kInfinity : thinking_.front().due; }

  void SendOneIfDue() {
    const double arrival_due = NextArrivalDue();
    if (std::min(arrival_due, NextTurnDue()) > Now()) return;
    if (NextTurnDue() <= arrival_due) {
      Send(std::move(thinking_.front()));
      thinking_.pop_front();
    } else {
      free_slots_.pop_front();
      Send({.conversation = static_cast<int>(next_++), .due = arrival_due});
    }
  }

  void Send(Session session) {
    const Conversation& conversation = plan_[session.conversation];
    const Turn& turn = conversation.turns[session.turn];
    Request request{.messages = std::exchange(session.history, {}),
                    .max_tokens = turn.output_tokens,
                    .keep_content = session.turn + 1 < std::ssize(conversation.turns)};
    request.messages.push_back(SpellOut(turn.input, options_.style));
    session.context_tokens += turn.input_tokens();

    const size_t id = result_.records.size();
    Record& record =
        result_.records.emplace_back(Record{.conversation = session.conversation,
                                            .turn = session.turn,
                                            .prompt_tokens = session.context_tokens,
                                            .max_tokens = turn.output_tokens,
                                            .arrival = session.turn == 0 ? conversation.arrival : session.due,
                                            .due = session.due,
                                            .sent = Now()});
    client_.Send(id, request, record.reply);
    if (request.keep_content) session.history = std::move(request.messages);
    running_.emplace(id, std::move(session));
  }

  void End(size_t id) {
    Session session = std::move(running_.extract(id).mapped());
    Record& record = result_.records[id];
    record.ended = Now();
    record.outcome = record.reply.status.ok() ? Outcome::kCompleted : Outcome::kFailed;
    ++progress_.ended;
    ended_tokens_ += record.reply.output_tokens;

    const std::vector<Turn>& turns = plan_[session.conversation].turns;
    const int64_t turns_left = std::ssize(turns) - 1 - session.turn;
    if (record.outcome == Outcome::kFailed) {
      ++progress_.failed;
      progress_.planned -= turns_left;
    } else if (turns_left > 0) {
      session.history.push_back(TakeContent(record.reply, turns[session.turn]));
      session.context_tokens += record.reply.output_tokens;
      session.due = record.ended + options_.think_seconds;
      ++session.turn;
      thinking_.push_back(std::move(session));
      return;
    }
    free_slots_.push_back(record.ended);
  }

  // Where the server gave no ids or no text, made-up tokens keep the conversation at its length.
  Message TakeContent(Reply& reply, const Turn& turn) const {
    Message content = std::exchange(reply.content, {});
    if (options_.style.text && !content.text.empty()) return {.text = std::move(content.text)};
    if (!options_.style.text && !content.ids.empty()) return {.ids = std::move(content.ids)};
    const Segment filler{~turn.input.back().key, reply.output_tokens};
    return SpellOut({&filler, 1}, options_.style);
  }

  bool Tick() {
    const double now = Now();
    next_tick_ = now + kTickSeconds;
    if (now - window_start_ >= kCpuWindowSeconds) MeasureCpu(now);
    EndOverdue(now);

    progress_.seconds = now;
    progress_.running = std::ssize(running_);
    progress_.output_tokens = ended_tokens_;
    for (const auto& [id, session] : running_) {
      progress_.output_tokens += result_.records[id].reply.output_tokens;
    }
    result_.interrupted = options_.on_tick && !options_.on_tick(progress_);
    return !result_.interrupted;
  }

  void MeasureCpu(double now) {
    const double cpu = ProcessCpuSeconds();
    const double share = (cpu - std::exchange(window_cpu_, cpu)) / (now - std::exchange(window_start_, now));
    result_.peak_cpu_share = std::max(result_.peak_cpu_share, share);
  }

  void EndOverdue(double now) {
    // Records are in order of sending, so the overdue ones come first.
    for (; oldest_ < result_.records.size(); ++oldest_) {
      Record& record = result_.records[oldest_];
      if (record.outcome != Outcome::kUnfinished) continue;
      if (now - record.sent < options_.timeout_seconds) return;
      client_.Cancel(oldest_);
      record.reply.status = absl::DeadlineExceededError(
          absl::StrCat("not finished after --request-timeout-sec (", options_.timeout_seconds, ")"));
      End(oldest_);
    }
  }

  Measurement Finish() {
    const double now = Now();
    result_.cpu_seconds = ProcessCpuSeconds() - start_cpu_;
    for (const auto& [id, session] : running_) {
      client_.Cancel(id);
      result_.records[id].ended = now;
    }
    for (Record& record : result_.records) {
      for (Chunk& chunk : record.reply.chunks) chunk.time -= start_;
      result_.seconds = std::max(result_.seconds, record.ended);
    }
    return std::move(result_);
  }

  Client& client_;
  const std::span<const Conversation> plan_;
  const DriverOptions& options_;

  size_t next_ = 0;                // The first conversation that has not begun.
  std::deque<double> free_slots_;  // Since when each has been free, oldest first.
  std::deque<Session> thinking_;   // All think for equally long, so these are in order of `due`.
  absl::flat_hash_map<size_t, Session> running_;  // By the index of the record.
  size_t oldest_ = 0;                             // No earlier record is running.

  Measurement result_;
  Progress progress_;
  int64_t ended_tokens_ = 0;
  double next_tick_ = 0;

  const double start_ = client_.Now();
  const double start_cpu_ = ProcessCpuSeconds();
  double window_start_ = 0;
  double window_cpu_ = start_cpu_;
};

}  // namespace

Measurement Drive(Client& client, std::span<const Conversation> plan, const DriverOptions& options) {
  return Driver(client, plan, options).Run();
}

}  // namespace baton::bench
