// Plays a plan against a server, on the calling thread, and records what happens.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <span>

#include "services/cli/bench_serve/client.h"
#include "services/cli/bench_serve/workload.h"

namespace baton::bench {

enum class Outcome : uint8_t { kUnfinished, kCompleted, kFailed };

// One request. Its times, and those of its chunks, are seconds from the start of the run.
struct Record {
  int conversation = 0;
  int turn = 0;
  int prompt_tokens = 0;  // As planned.
  int max_tokens = 0;

  double arrival = 0;  // When the plan wanted it sent.
  double due = 0;      // When the limit on concurrency allowed that too. Any further wait is our own fault.
  double sent = 0;
  double ended = 0;

  Outcome outcome = Outcome::kUnfinished;
  Reply reply;
};

struct Measurement {
  std::deque<Record> records;  // In order of sending.
  double seconds = 0;
  bool interrupted = false;
  bool open_loop = false;  // Whether the plan spreads its arrivals over time.

  // The generator's own health.
  double cpu_seconds = 0;
  double peak_cpu_share = 0;  // Of one core, over a second.
  double longest_stall = 0;   // How far it overslept.
};

struct Progress {
  double seconds = 0;
  int64_t planned = 0;
  int64_t ended = 0;
  int64_t failed = 0;
  int64_t running = 0;
  int64_t output_tokens = 0;
};

struct DriverOptions {
  PromptStyle style;
  std::optional<int> max_concurrency;  // Of conversations.
  double think_seconds = 0;            // Between a reply and the next turn.
  double timeout_seconds = kInfinity;  // For one request.
  // Called ten times a second. False interrupts the run.
  std::function<bool(const Progress&)> on_tick;
};

// A conversation ends with its first failure.
Measurement Drive(Client& client, std::span<const Conversation> plan, const DriverOptions& options);

}  // namespace baton::bench
