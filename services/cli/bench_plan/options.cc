#include "services/cli/bench_plan/options.h"

#include <cmath>
#include <string>
#include <string_view>
#include <variant>

#include "absl/strings/numbers.h"
#include "base/numbers.h"
#include "base/status.h"
#include "services/cli/bench_serve/flag_groups.h"
#include "services/common/flags.h"

namespace baton::planning {
namespace {

constexpr int kMostWorkers = 4096;  // Of one role.
constexpr int kMostTokens = 1 << 30;

absl::StatusOr<std::vector<int>> ReadCounts(std::string_view flag, const std::vector<std::string>& texts,
                                            int least) {
  std::vector<int> counts;
  for (const std::string& text : texts) {
    int& count = counts.emplace_back();
    if (absl::SimpleAtoi(text, &count) && count >= least && count <= kMostWorkers) continue;
    return InvalidArgument(flag, " holds '", text, "' but each must be a whole number from ", least, " to ",
                           WithCommas(kMostWorkers));
  }
  return counts;
}

// The flags that `baton bench serve` also has come from its own groups, less those that mean nothing here.
class PlanFlags {
 public:
  PlanFlags() {
    AddCostFlags();
    AddGoalFlags();
    flags_.Section("Workload, as in `baton bench serve`, but a trace is played to its end");
    flags_.Include(workload_set_, {"--sweep-request-rate", "--sweep-max-concurrency",
                                   "--sweep-num-prompts-factor", "--num-warmups", "--ramp-up-strategy"});
    flags_.Add("--rate-scale", &options_.rate_scale, "Requests arrive this many times as fast")
        .Range(1e-3, 1e6);
    AddWorkerFlags();
    AddRouterFlags();
    flags_.Section("Results");
    flags_.Include(report_set_, {"--percentile-metrics", "--metric-percentiles", "--plot-timeline",
                                 "--save-detailed", "--label", "--metadata"});
  }

  absl::StatusOr<Options> Read(int argc, const char* const* argv) && {
    flags_.ParseOrExit(argc, argv);
    ABSL_RETURN_IF_ERROR(ReadCosts());
    ABSL_ASSIGN_OR_RETURN(options_.bench.report, report_.Read("simulated-plan"));
    ABSL_RETURN_IF_ERROR(ReadFleets());
    ABSL_RETURN_IF_ERROR(CheckHostTier());
    ABSL_RETURN_IF_ERROR(CheckPurpose());
    ABSL_RETURN_IF_ERROR(ReadWorkload());
    return std::move(options_);
  }

 private:
  void AddCostFlags() {
    flags_.Section("Costs");
    flags_.Add("--costs", &costs_, "A cost file to simulate with");
    flags_.Add("--url", &url_, "Fit the costs to this idle Baton router, which has one decode worker");
    flags_.Add("--save-costs", &save_costs_, "The file that gets the fitted costs");
    flags_.Add("--fit-seconds", &options_.fit_seconds, "About how long to measure for").Range(0, 86400);
    flags_.Include(server_set_, {"--base-url", "--host", "--port", "--backend", "--endpoint", "--header",
                                 "--served-model-name", "--max-model-len", "--prompt-format", "--ignore-eos",
                                 "--extra-body", "--tokenizer", "--trust-remote-code"});
  }

  void AddGoalFlags() {
    flags_.Section("Fleets");
    flags_.Add("--attainment", &options_.search.attainment, "The share of requests that must meet --goodput")
        .Range(0.01, 1);
    flags_.Add("--max-workers", &options_.search.max_workers, "The largest fleet that the search tries")
        .Range(1, kMostWorkers);
    flags_.Add("--decode-workers", &decode_workers_,
               "Simulate fleets with these numbers instead of searching");
    flags_.Add("--prefill-workers", &prefill_workers_, "With each of those (default 0: unsplit)");
  }

  void AddWorkerFlags() {
    WorkerFlags& worker = options_.worker;
    flags_.Section("Workers, by default as in the cost file");
    flags_.Add("--kv-cache-tokens", &worker.kv_cache_tokens, "Tokens in each pool").Range(2, kMostTokens);
    flags_.Add("--block-size", &worker.block_size, "Tokens per block").Range(16, 4096);
    flags_.Add("--max-model-len", &worker.max_model_len, "Longer rows of a trace are skipped")
        .Range(2, kMostTokens);
    flags_.Add("--max-num-seqs", &worker.max_num_seqs, "Most sequences in a step; with --url, the server's")
        .Range(1, 1 << 16);
    flags_.Add("--max-num-batched-tokens", &worker.max_num_batched_tokens, "Most tokens in a step; likewise")
        .Range(1, 1 << 20);
    flags_.Add("--enable-prefix-caching", &worker.enable_prefix_caching, "Reuse the KV of shared prefixes");
    flags_.Add("--host-cache-tokens", &worker.host_cache_tokens, "Tokens that --kv-offloading-size holds")
        .Range(0, kMostTokens);
    flags_
        .Add("--host-tokens-per-second", &worker.host_tokens_per_second, "The speed of copies to and from it")
        .AtLeast(1);
  }

  void AddRouterFlags() {
    router::DispatcherOptions& routing = options_.routing;
    flags_.Section("Router, as in baton-router");
    flags_.Add("--routing-policy", &policy_, "The choice of worker")
        .OneOf({"cache-aware", "least-loaded", "round-robin"});
    flags_.Add("--disaggregation", &disaggregation_, "The use of prefill workers")
        .OneOf({"always", "auto", "never"});
    const auto add = [&](const char* name, int* target, int least, const char* help) {
      flags_.Add(name, target, help).AtLeast(least);
    };
    add("--max-local-prompt-tokens", &routing.max_local_prompt_tokens, 0, "Too few to send away");
    add("--max-prefill-queue-tokens", &routing.placement.max_prefill_queue_tokens, 0,
        "A longer queue spills");
    add("--max-indexed-blocks", &routing.placement.max_indexed_blocks, 1, "The size of the prefix index");
    add("--max-queued-requests", &routing.max_queued_requests, 1, "More than this are refused");
  }

  absl::Status ReadCosts() {
    options_.fits_costs = url_.has_value();
    options_.cost_file = url_ ? save_costs_ : costs_;
    if (url_ && !costs_.empty()) return InvalidArgument("give --costs or --url, not both");
    if (options_.cost_file.empty()) {
      return InvalidArgument(url_ ? "--url needs --save-costs, the file for the fitted costs"
                                  : "there are no costs; give a file with --costs, or measure a server with "
                                    "--url and --save-costs");
    }
    if (!url_) {
      const bool meant_to_fit = !save_costs_.empty() || flags_.WasGiven("--fit-seconds");
      return meant_to_fit ? InvalidArgument("--save-costs and --fit-seconds need --url") : absl::OkStatus();
    }
    bench::ServerOptions& server = options_.bench.server;
    ABSL_ASSIGN_OR_RETURN(server, server_.Read(server_set_));
    server.text_prompts = false;
    if (server.address.scheme != "grpc") return absl::OkStatus();
    return InvalidArgument("--url is '", *url_, "' but must be the router's HTTP address, which has /status");
  }

  absl::Status ReadFleets() {
    router::DispatcherOptions& routing = options_.routing;
    routing.placement.policy = router::ParseRoutingPolicy(policy_);
    for (const auto mode : {router::Disaggregation::kAlways, router::Disaggregation::kNever}) {
      if (Name(mode) == disaggregation_) routing.disaggregation = mode;
    }
    options_.search.split = routing.disaggregation != router::Disaggregation::kNever;

    if (decode_workers_.empty() && !prefill_workers_.empty()) {
      return InvalidArgument("--prefill-workers needs --decode-workers; leave both out to search");
    }
    if (!decode_workers_.empty() && flags_.WasGiven("--max-workers")) {
      return InvalidArgument("give --max-workers to search or --decode-workers, not both");
    }
    if (prefill_workers_.empty()) prefill_workers_ = {"0"};
    ABSL_ASSIGN_OR_RETURN(const std::vector<int> prefills,
                          ReadCounts("--prefill-workers", prefill_workers_, 0));
    ABSL_ASSIGN_OR_RETURN(const std::vector<int> decodes, ReadCounts("--decode-workers", decode_workers_, 1));
    for (const int prefill : prefills) {
      for (const int decode : decodes) options_.fleets.push_back({prefill, decode});
    }
    return absl::OkStatus();
  }

  absl::Status CheckHostTier() const {
    const WorkerFlags& worker = options_.worker;
    if ((worker.host_cache_tokens > 0) != worker.host_tokens_per_second.has_value()) {
      return InvalidArgument(
          "give --host-cache-tokens and --host-tokens-per-second together; no cost file has that speed");
    }
    if (worker.host_cache_tokens == 0 || worker.enable_prefix_caching) return absl::OkStatus();
    return InvalidArgument(
        "--host-cache-tokens needs the prefix cache; leave out --no-enable-prefix-caching");
  }

  absl::Status CheckPurpose() const {
    const bench::ReportOptions& report = options_.bench.report;
    const std::filesystem::path costs = options_.cost_file.lexically_normal();
    if (costs == report.json_file.lexically_normal() || costs == report.html_file.lexically_normal()) {
      return InvalidArgument("a report would overwrite the costs in ", costs.string(), "; rename one");
    }
    const bool only_fits = options_.fits_costs && workload_set_.GivenArguments().empty() &&
                           report.json_file.empty() && report.html_file.empty();
    if (options_.simulates() || only_fits) return absl::OkStatus();
    return InvalidArgument(
        "give latency limits to search for, as in --goodput ttft:500 tpot:50, or a fleet "
        "to simulate, as in --decode-workers 4");
  }

  absl::Status ReadWorkload() {
    bench::Options& bench = options_.bench;
    ABSL_RETURN_IF_ERROR(workload_.Read(workload_set_, bench));
    if (bench.loads.size() > 1) {
      return InvalidArgument("a plan is for one load; give one --request-rate and one --max-concurrency");
    }
    bench::Load& load = bench.loads.front();
    const auto* const trace = std::get_if<bench::TraceWorkload>(&bench.workload);
    if (trace != nullptr && !flags_.WasGiven("--num-prompts")) {
      load.conversations = static_cast<int>(trace->rows.size());
    }
    const bool is_paced = std::isfinite(load.rate) || (trace != nullptr && trace->self_timed);
    if (!is_paced && flags_.WasGiven("--rate-scale")) {
      return InvalidArgument("--rate-scale needs a trace's times or a --request-rate");
    }
    const bool has_load = is_paced || load.max_concurrency || flags_.WasGiven("--request-rate");
    if (has_load || !options_.fleets.empty() || !options_.simulates()) return absl::OkStatus();
    return InvalidArgument(
        "there is no load to plan for; give --dataset-path, --request-rate or "
        "--max-concurrency");
  }

  FlagSet flags_{"baton bench plan",
                 "Simulates fleets under a workload, and recommends the smallest that meets latency limits."};
  FlagSet server_set_;
  FlagSet workload_set_;
  FlagSet report_set_;
  // Parsing writes to all of the rest.
  bench::ServerFlags server_{server_set_};
  bench::WorkloadFlags workload_{workload_set_};
  bench::ReportFlags report_{report_set_};

  Options options_;
  std::optional<std::string> url_;
  std::string costs_;
  std::string save_costs_;
  std::vector<std::string> decode_workers_;
  std::vector<std::string> prefill_workers_;
  std::string policy_{Name(options_.routing.placement.policy)};
  std::string disaggregation_{Name(options_.routing.disaggregation)};
};

}  // namespace

absl::StatusOr<Options> ParseOptions(int argc, const char* const* argv) {
  return PlanFlags().Read(argc, argv);
}

}  // namespace baton::planning
