// The flags of `baton bench serve`, in the groups that --help shows. Names and meanings are those of
// `vllm bench serve` where it has them. Each group adds its flags to a set, and reads them once that is
// parsed.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "services/cli/bench_serve/options.h"
#include "services/common/flags.h"

namespace baton::bench {

// From "KEY=VALUE" items. The parser splits a list at commas, so an item with no "=" continues the last
// value.
absl::StatusOr<KeyValues> ReadKeyValues(std::string_view flag, const std::vector<std::string>& items);

class ServerFlags {
 public:
  explicit ServerFlags(FlagSet& flags);
  absl::StatusOr<ServerOptions> Read(const FlagSet& flags) const;

 private:
  void AddRequestFlags(FlagSet& flags);
  absl::StatusOr<Address> ReadAddress(const FlagSet& flags) const;
  absl::StatusOr<KeyValues> ReadHeaders() const;

  ServerOptions options_;
  std::optional<std::string> url_;
  std::string host_ = "127.0.0.1";
  std::optional<int> port_;
  std::optional<std::string> api_key_;
  std::optional<std::string> served_model_name_;
  std::vector<std::string> headers_;
  bool insecure_ = false;
  std::string prompt_format_ = "auto";
  std::string unused_text_;
  bool unused_switch_ = false;
};

class WorkloadFlags {
 public:
  explicit WorkloadFlags(FlagSet& flags);
  // Sets the workload, the loads and the seeds.
  absl::Status Read(const FlagSet& flags, Options& options) const;

 private:
  void AddLoadFlags(FlagSet& flags);
  void AddShapeFlags(FlagSet& flags);
  std::string Dataset(const FlagSet& flags) const;
  absl::Status ReadWorkload(const FlagSet& flags, Options& options) const;
  absl::Status ReadTrace(const FlagSet& flags, Options& options) const;
  absl::StatusOr<std::vector<Load>> ReadLoads(const FlagSet& flags) const;

  int num_prompts_ = 1000;
  std::vector<std::string> rates_;
  std::vector<std::string> concurrencies_;
  std::optional<int> prompts_per_slot_;
  std::string burstiness_ = "1";
  int warmups_ = 0;
  std::optional<int> seed_;

  std::string dataset_ = "random";
  std::optional<int> input_tokens_;
  std::optional<int> output_tokens_;
  RandomWorkload random_;
  bool multi_turn_ = false;
  int turns_ = 3;
  double think_ms_ = 0;
  SharedPrefixWorkload shared_;
  std::string trace_path_;
  TraceOptions trace_;
  bool self_timed_ = false;
};

class ReportFlags {
 public:
  explicit ReportFlags(FlagSet& flags);
  absl::StatusOr<ReportOptions> Read(std::string_view backend) const;

 private:
  void ChooseFiles(ReportOptions& options) const;

  ReportOptions options_;
  std::vector<std::string> metrics_;
  std::vector<std::string> percentiles_ = {"90", "99"};
  std::vector<std::string> limits_;
  std::vector<std::string> metadata_;
  bool no_progress_ = false;
  bool save_ = false;
  bool plot_ = false;
  std::string folder_;
  std::string file_name_;
  std::string html_file_;
};

}  // namespace baton::bench
