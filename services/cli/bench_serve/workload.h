// What to send and when.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "services/cli/bench_serve/prompt.h"
#include "services/cli/bench_serve/trace.h"

namespace baton::bench {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Turn {
  std::vector<Segment> input;  // What the user adds to the conversation.
  int output_tokens = 0;

  int input_tokens() const;
};

// One user. Most workloads have a single turn.
struct Conversation {
  double arrival = 0;  // Seconds from the start.
  std::vector<Turn> turns;
};

struct RandomWorkload {
  int input_tokens = 1024;
  int output_tokens = 128;
  double range_ratio = 0;  // Lengths are uniform within this share of the given ones.
  int prefix_tokens = 0;   // Before the input, and the same in every conversation.
  int turns = 1;
  int later_input_tokens = 0;  // Of the turns after the first. 0 stands for `input_tokens`.
};

struct SharedPrefixWorkload {
  int prefix_tokens = 256;
  int suffix_tokens = 256;
  int prefixes = 10;
  int output_tokens = 128;
};

struct TraceWorkload {
  std::vector<TraceRow> rows;
  int block_tokens = 0;
  bool self_timed = true;
};

using Workload = std::variant<RandomWorkload, SharedPrefixWorkload, TraceWorkload>;

// One point of a sweep.
struct Load {
  int conversations = 0;
  double rate = kInfinity;  // Conversations a second.
  double burstiness = 1;    // The shape of the gamma distribution of the gaps. 1 is a Poisson process.
  std::optional<int> max_concurrency;
};

// The conversations in order of arrival, fewer than asked for only if a trace runs out. `seed` chooses their
// lengths and times. `prompt_key` chooses their tokens: plans with different keys share no prefix.
std::vector<Conversation> PlanConversations(const Workload& workload, const Load& load, uint64_t seed,
                                            uint64_t prompt_key);

// Whether some prompts start alike by design.
bool SharesPrefixes(const Workload& workload);

// Drops the rows of a trace that exceed a model's context, and returns how many of them came before the first
// `wanted` that fit. Fails if nothing is left, or if a made-up conversation could be too long.
absl::StatusOr<int> FitToContext(Workload& workload, int max_model_len, int wanted);

}  // namespace baton::bench
