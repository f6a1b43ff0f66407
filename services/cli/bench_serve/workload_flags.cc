#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "absl/strings/numbers.h"
#include "base/file.h"
#include "base/numbers.h"
#include "base/status.h"
#include "services/cli/bench_serve/flag_groups.h"

namespace baton::bench {
namespace {

constexpr int kMaxConversations = 10'000'000;
constexpr int kMaxTokens = 10'000'000;
constexpr int kMaxTurns = 1000;

absl::StatusOr<double> ReadPositive(std::string_view flag, std::string_view text) {
  double value = 0;
  if (absl::SimpleAtod(text, &value) && value > 0) return value;
  return InvalidArgument(flag, " is '", text, "' but must be a number above 0, or inf");
}

absl::StatusOr<int> ReadConcurrency(std::string_view text) {
  int value = 0;
  if (absl::SimpleAtoi(text, &value) && value > 0) return value;
  return InvalidArgument("--max-concurrency is '", text, "' but must be a whole number above 0");
}

// A flag that would do nothing means that the run is not the one that its user has in mind.
absl::Status CheckFlagsApply(const FlagSet& flags, std::string_view dataset) {
  constexpr std::pair<std::string_view, std::string_view> kOwners[] = {
      {"--random-", "random"},           {"--multi-turn", "random"},
      {"--per-turn-", "random"},         {"--input-len", "random"},
      {"--dataset-path", "timed_trace"}, {"--timed-trace-", "timed_trace"},
      {"--self-timed", "timed_trace"},   {"--prefix-repetition-", "prefix_repetition"}};
  for (const std::string& argument : flags.GivenArguments()) {
    for (const auto& [prefix, owner] : kOwners) {
      if (owner == dataset || !argument.starts_with(prefix) || !flags.WasGiven(argument)) continue;
      return InvalidArgument(argument, " is for --dataset-name ", owner, ", but this run's is ", dataset);
    }
  }
  return absl::OkStatus();
}

}  // namespace

WorkloadFlags::WorkloadFlags(FlagSet& flags) {
  AddLoadFlags(flags);
  AddShapeFlags(flags);
}

void WorkloadFlags::AddLoadFlags(FlagSet& flags) {
  flags.Section("Load");
  flags.Add("--num-prompts", &num_prompts_, "Requests, or conversations, at each point")
      .Range(1, kMaxConversations);
  flags.Add("--request-rate", &rates_,
            "Poisson arrivals a second; several make a sweep (default inf: all at once)");
  flags.Add("--max-concurrency", &concurrencies_, "At most so many at once; several make a sweep");
  flags.Add("--burstiness", &burstiness_, "Below 1 arrivals bunch, and at inf they are evenly spaced");
  flags.Add("--sweep-request-rate", &rates_, "The same as --request-rate");
  flags.Add("--sweep-max-concurrency", &concurrencies_, "The same as --max-concurrency");
  flags
      .Add("--sweep-num-prompts-factor", &prompts_per_slot_,
           "Sets --num-prompts to this times the concurrency")
      .AtLeast(1);
  flags.Add("--num-warmups", &warmups_, "Requests to send first, and not measure")
      .Range(0, kMaxConversations);
  flags.Add("--seed", &seed_, "Chooses lengths, times and prompts (default: 0, but new prompts each run)");
  flags.Refuse("--ramp-up-strategy", "sweep instead, as in --request-rate 1,2,4");
}

void WorkloadFlags::AddShapeFlags(FlagSet& flags) {
  const auto add_tokens = [&](const char* name, FlagTarget target, int least, const char* help) {
    flags.Add(name, target, help).Range(least, kMaxTokens);
  };
  flags.Section("Workload");
  flags.Add("--dataset-name", &dataset_, "The kind").OneOf({"random", "prefix_repetition", "timed_trace"});
  add_tokens("--input-len", &input_tokens_, 1, "Takes the place of --random-input-len");
  add_tokens("--output-len", &output_tokens_, 1, "Tokens in each answer, in any workload");
  add_tokens("--random-input-len", &random_.input_tokens, 1, "Tokens in each prompt");
  add_tokens("--random-output-len", &random_.output_tokens, 1, "Tokens in each answer");
  add_tokens("--random-prefix-len", &random_.prefix_tokens, 0,
             "Further tokens, with which every prompt starts");
  flags.Add("--random-range-ratio", &random_.range_ratio, "Lengths vary by up to this share, either way")
      .Range(0, 0.999);
  flags.Add("--multi-turn", &multi_turn_, "Conversations, in which each prompt holds all the earlier turns");
  flags.Add("--multi-turn-num-turns", &turns_, "Turns in each").Range(1, kMaxTurns);
  flags.Add("--multi-turn-delay-ms", &think_ms_, "Between an answer and the next turn").AtLeast(0);
  flags.Add("--multi-turn-concurrency", &concurrencies_, "The same as --max-concurrency");
  add_tokens("--per-turn-input-len", &random_.later_input_tokens, 0,
             "New tokens in later turns; 0 is as the first");
  add_tokens("--prefix-repetition-prefix-len", &shared_.prefix_tokens, 1, "Tokens in each shared prefix");
  add_tokens("--prefix-repetition-suffix-len", &shared_.suffix_tokens, 0, "A prompt's own tokens");
  add_tokens("--prefix-repetition-output-len", &shared_.output_tokens, 1, "Tokens in each answer");
  flags.Add("--prefix-repetition-num-prefixes", &shared_.prefixes, "How many prefixes there are").AtLeast(1);
  flags.Add("--dataset-path", &trace_path_, "A trace: Mooncake's JSON lines or Azure's CSV");
  flags.Add("--self-timed", &self_timed_,
            "Keep the trace's times (default: unless there is a --request-rate)");
  flags
      .Add("--timed-trace-sec-multiplier", &trace_.unit_seconds,
           "Seconds in a unit of its timestamps (default 0.001 in JSON, 1 in CSV)")
      .Range(0, 1e6);
  add_tokens("--timed-trace-chunk-hash-size", &trace_.block_tokens, 1, "Tokens for each of its hash_ids");
}

std::string WorkloadFlags::Dataset(const FlagSet& flags) const {
  return trace_path_.empty() || flags.WasGiven("--dataset-name") ? dataset_ : "timed_trace";
}

absl::Status WorkloadFlags::ReadTrace(const FlagSet& flags, Options& options) const {
  if (trace_path_.empty()) return InvalidArgument("--dataset-name timed_trace needs a --dataset-path");
  const bool paced =
      std::ranges::any_of(options.loads, [](const Load& load) { return std::isfinite(load.rate); });
  if (self_timed_ && paced) return InvalidArgument("give --self-timed or a --request-rate, not both");

  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(trace_path_));
  absl::StatusOr<Trace> trace = ParseTrace(text, trace_);
  ABSL_RETURN_IF_ERROR(WithContext(trace.status(), trace_path_));
  const auto note = [&](int rows, std::string_view assumption) {
    if (rows > 0)
      options.workload_notes.push_back(absl::StrCat(WithCommas(rows), " of the trace's rows ", assumption));
  };
  note(trace->rows_without_time, "have no time, and arrive with the row above");
  if (output_tokens_) {
    for (TraceRow& row : trace->rows) row.output_tokens = *output_tokens_;
  } else {
    note(trace->rows_without_output,
         absl::StrCat("have no output length, and ask for ", trace_.default_output_tokens, " tokens"));
  }
  options.workload = TraceWorkload{std::move(trace->rows), trace_.block_tokens,
                                   flags.WasGiven("--self-timed") ? self_timed_ : rates_.empty()};
  return absl::OkStatus();
}

absl::Status WorkloadFlags::ReadWorkload(const FlagSet& flags, Options& options) const {
  const std::string dataset = Dataset(flags);
  ABSL_RETURN_IF_ERROR(CheckFlagsApply(flags, dataset));
  if (dataset == "timed_trace") return ReadTrace(flags, options);
  if (dataset == "prefix_repetition") {
    options.workload.emplace<SharedPrefixWorkload>(shared_).output_tokens =
        output_tokens_.value_or(shared_.output_tokens);
    return absl::OkStatus();
  }
  for (const char* flag : {"--multi-turn-num-turns", "--multi-turn-delay-ms", "--per-turn-input-len"}) {
    if (!multi_turn_ && flags.WasGiven(flag)) return InvalidArgument(flag, " needs --multi-turn");
  }
  auto& random = options.workload.emplace<RandomWorkload>(random_);
  random.input_tokens = input_tokens_.value_or(random.input_tokens);
  random.output_tokens = output_tokens_.value_or(random.output_tokens);
  random.turns = multi_turn_ ? turns_ : 1;
  return absl::OkStatus();
}

// Every rate at every concurrency.
absl::StatusOr<std::vector<Load>> WorkloadFlags::ReadLoads(const FlagSet& flags) const {
  if (prompts_per_slot_ && (concurrencies_.empty() || flags.WasGiven("--num-prompts"))) {
    return InvalidArgument("--sweep-num-prompts-factor needs --max-concurrency, and replaces --num-prompts");
  }
  Load load{.conversations = num_prompts_};
  ABSL_ASSIGN_OR_RETURN(load.burstiness, ReadPositive("--burstiness", burstiness_));
  std::vector<Load> loads;
  for (size_t c = 0; c < std::max<size_t>(1, concurrencies_.size()); ++c) {
    if (!concurrencies_.empty()) {
      ABSL_ASSIGN_OR_RETURN(load.max_concurrency, ReadConcurrency(concurrencies_[c]));
    }
    if (prompts_per_slot_) {
      load.conversations = static_cast<int>(
          std::min<int64_t>(int64_t{*prompts_per_slot_} * *load.max_concurrency, kMaxConversations));
    }
    for (size_t r = 0; r < std::max<size_t>(1, rates_.size()); ++r) {
      if (!rates_.empty()) {
        ABSL_ASSIGN_OR_RETURN(load.rate, ReadPositive("--request-rate", rates_[r]));
      }
      loads.push_back(load);
    }
  }
  return loads;
}

absl::Status WorkloadFlags::Read(const FlagSet& flags, Options& options) const {
  ABSL_ASSIGN_OR_RETURN(options.loads, ReadLoads(flags));
  options.warmups = warmups_;
  options.think_seconds = think_ms_ / 1e3;
  options.seed = static_cast<uint32_t>(seed_.value_or(0));
  // Otherwise a second run would find the first one's prompts in the server's cache.
  options.prompt_seed = seed_ ? options.seed : std::random_device()();
  return ReadWorkload(flags, options);
}

}  // namespace baton::bench
