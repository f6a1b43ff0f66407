// What `baton bench serve` has been asked to do.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "services/cli/bench_serve/address.h"
#include "services/cli/bench_serve/client.h"
#include "services/cli/bench_serve/summary.h"
#include "services/cli/bench_serve/workload.h"
#include "services/common/tls_files.h"

namespace baton::bench {

struct ServerOptions {
  std::string backend;
  Address address;
  std::string route;
  bool verify_certificate = true;
  TlsFiles tls;              // With no authorities, the system's are trusted.
  RequestSettings requests;  // An empty model stands for the server's first.
  double ready_timeout_seconds = 0;
  double request_timeout_seconds = 3600;

  // What is unset is found out from the server.
  std::optional<bool> text_prompts;
  std::optional<int> vocab_size;
  std::optional<int> max_model_len;
};

struct ReportOptions {
  std::vector<MetricName> metrics;  // Those in the tables. JSON has them all.
  std::vector<double> percentiles;
  std::vector<Limit> limits;
  std::string label;
  KeyValues metadata;

  bool show_progress = true;
  bool print_json = false;
  bool detailed = false;
  std::filesystem::path json_file;  // Each is empty for none.
  std::filesystem::path html_file;
};

struct Options {
  ServerOptions server;
  Workload workload;
  std::vector<std::string> workload_notes;  // What was assumed in reading a trace.
  std::vector<Load> loads;
  int warmups = 0;
  double think_seconds = 0;
  uint64_t seed = 0;         // Of lengths and times.
  uint64_t prompt_seed = 0;  // Of tokens.
  ReportOptions report;
};

// Also reads the trace. Exits after --help, and after an error in a single flag.
absl::StatusOr<Options> ParseOptions(int argc, const char* const* argv);

}  // namespace baton::bench
