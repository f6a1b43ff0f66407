#include "services/cli/bench_serve/workload.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "base/numbers.h"
#include "base/status.h"

namespace baton::bench {
namespace {

using Random = std::mt19937_64;

// Names the segments of one plan.
class Keys {
 public:
  explicit Keys(uint64_t prompt_key) : shared_(SubKey(prompt_key, 0)), unique_(SubKey(prompt_key, 1)) {}

  Segment Shared(uint64_t id, int tokens) const { return {SubKey(shared_, id), tokens}; }
  Segment Unique(int tokens) { return {SubKey(unique_, used_++), tokens}; }

 private:
  const uint64_t shared_;
  const uint64_t unique_;
  uint64_t used_ = 0;
};

// The allowance keeps 100 * 1.1 from rounding up to 111.
constexpr double kRoundingAllowance = 1e-6;
int Shortest(int tokens, double ratio) {
  return std::max(1, static_cast<int>(tokens * (1 - ratio) + kRoundingAllowance));
}
int Longest(int tokens, double ratio) {
  return static_cast<int>(std::ceil(tokens * (1 + ratio) - kRoundingAllowance));
}

int LaterInput(const RandomWorkload& workload) {
  return workload.later_input_tokens > 0 ? workload.later_input_tokens : workload.input_tokens;
}

std::vector<Conversation> Plan(const RandomWorkload& workload, int count, Keys& keys, Random& random) {
  const auto around = [&](int tokens) {
    return std::uniform_int_distribution(Shortest(tokens, workload.range_ratio),
                                         Longest(tokens, workload.range_ratio))(random);
  };
  std::vector<Conversation> plan(count);
  for (Conversation& conversation : plan) {
    for (int i = 0; i < workload.turns; ++i) {
      Turn& turn = conversation.turns.emplace_back();
      if (i == 0) turn.input.push_back(keys.Shared(0, workload.prefix_tokens));
      turn.input.push_back(keys.Unique(around(i == 0 ? workload.input_tokens : LaterInput(workload))));
      turn.output_tokens = around(workload.output_tokens);
    }
  }
  return plan;
}

std::vector<Conversation> Plan(const SharedPrefixWorkload& workload, int count, Keys& keys, Random& random) {
  std::vector<Conversation> plan(count);
  for (int i = 0; i < count; ++i) {
    const Segment prefix = keys.Shared(i % workload.prefixes, workload.prefix_tokens);
    plan[i].turns.push_back({{prefix, keys.Unique(workload.suffix_tokens)}, workload.output_tokens});
  }
  std::ranges::shuffle(plan, random);
  return plan;
}

std::vector<Conversation> Plan(const TraceWorkload& workload, int count, Keys& keys, Random& /*random*/) {
  std::vector<Conversation> plan(std::min<size_t>(count, workload.rows.size()));
  for (size_t i = 0; i < plan.size(); ++i) {
    const TraceRow& row = workload.rows[i];
    Turn turn{.output_tokens = row.output_tokens};
    int left = row.input_tokens;
    for (const uint64_t id : row.hash_ids) {
      turn.input.push_back(keys.Shared(id, std::min(left, workload.block_tokens)));
      left -= turn.input.back().tokens;
    }
    turn.input.push_back(keys.Unique(left));
    plan[i] = {row.seconds - workload.rows.front().seconds, {std::move(turn)}};
  }
  return plan;
}

// The gaps are scaled so that their mean is exact. Otherwise a short run would offer a load that is several
// percent off the one that it reports.
void DrawArrivals(const Load& load, Random& random, std::vector<Conversation>& plan) {
  double sum = 0;
  for (Conversation& conversation : plan) {
    sum += std::isinf(load.burstiness) ? 1 : std::gamma_distribution(load.burstiness)(random);
    conversation.arrival = sum;
  }
  const double span = static_cast<double>(plan.size()) / load.rate;
  for (Conversation& conversation : plan) {
    conversation.arrival = sum > 0 ? conversation.arrival / sum * span : 0;
  }
}

int64_t LongestContext(const RandomWorkload& workload) {
  const auto longest = [&](int tokens) { return int64_t{Longest(tokens, workload.range_ratio)}; };
  return workload.prefix_tokens + longest(workload.input_tokens) +
         (workload.turns - 1) * longest(LaterInput(workload)) +
         workload.turns * longest(workload.output_tokens);
}

absl::Status CheckContext(int64_t tokens, int max_model_len) {
  if (tokens <= max_model_len) return absl::OkStatus();
  return InvalidArgument("a prompt and its answer can have ", WithCommas(tokens),
                         " tokens but the model's limit is ", WithCommas(max_model_len),
                         "; shorten them or restart the server with a larger --max-model-len");
}

}  // namespace

int Turn::input_tokens() const {
  int tokens = 0;
  for (const Segment& segment : input) tokens += segment.tokens;
  return tokens;
}

std::vector<Conversation> PlanConversations(const Workload& workload, const Load& load, uint64_t seed,
                                            uint64_t prompt_key) {
  Keys keys(prompt_key);
  Random random(seed);
  std::vector<Conversation> plan =
      std::visit([&](const auto& kind) { return Plan(kind, load.conversations, keys, random); }, workload);
  const auto* const trace = std::get_if<TraceWorkload>(&workload);
  if (trace == nullptr || !trace->self_timed) DrawArrivals(load, random, plan);
  return plan;
}

bool SharesPrefixes(const Workload& workload) {
  if (const auto* random = std::get_if<RandomWorkload>(&workload)) {
    return random->prefix_tokens > 0 || random->turns > 1;
  }
  const auto* const trace = std::get_if<TraceWorkload>(&workload);
  return trace == nullptr ||
         std::ranges::any_of(trace->rows, [](const TraceRow& row) { return !row.hash_ids.empty(); });
}

absl::StatusOr<int> FitToContext(Workload& workload, int max_model_len, int wanted) {
  if (const auto* random = std::get_if<RandomWorkload>(&workload)) {
    ABSL_RETURN_IF_ERROR(CheckContext(LongestContext(*random), max_model_len));
    return 0;
  }
  if (const auto* shared = std::get_if<SharedPrefixWorkload>(&workload)) {
    ABSL_RETURN_IF_ERROR(CheckContext(
        int64_t{shared->prefix_tokens} + shared->suffix_tokens + shared->output_tokens, max_model_len));
    return 0;
  }
  std::vector<TraceRow>& rows = std::get<TraceWorkload>(workload).rows;
  std::vector<TraceRow> kept;
  int dropped = 0;
  for (TraceRow& row : rows) {
    if (row.input_tokens + row.output_tokens <= max_model_len) {
      kept.push_back(std::move(row));
    } else if (std::ssize(kept) < wanted) {
      ++dropped;
    }
  }
  rows = std::move(kept);
  if (!rows.empty()) return dropped;
  return InvalidArgument("no request of the trace fits the model's limit of ", WithCommas(max_model_len),
                         " tokens; restart the server with a larger --max-model-len");
}

}  // namespace baton::bench
