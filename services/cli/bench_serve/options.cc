#include "services/cli/bench_serve/options.h"

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "services/cli/bench_serve/flag_groups.h"

namespace baton::bench {

absl::StatusOr<KeyValues> ReadKeyValues(std::string_view flag, const std::vector<std::string>& items) {
  KeyValues pairs;
  for (const std::string_view item : items) {
    const size_t equals = item.find('=');
    if (equals == std::string_view::npos && !pairs.empty()) {
      absl::StrAppend(&pairs.back().second, ",", item);
    } else if (equals == std::string_view::npos || equals == 0) {
      return InvalidArgument(flag, " is '", item, "' but must be KEY=VALUE");
    } else {
      pairs.emplace_back(absl::StripAsciiWhitespace(item.substr(0, equals)),
                         absl::StripAsciiWhitespace(item.substr(equals + 1)));
    }
  }
  return pairs;
}

absl::StatusOr<Options> ParseOptions(int argc, const char* const* argv) {
  FlagSet flags("baton bench serve",
                "Measures latency and throughput under load, on any OpenAI-compatible server or over Baton's "
                "gRPC.");
  // Parsing writes to these through `flags`.
  ServerFlags server(flags);
  WorkloadFlags workload(flags);
  ReportFlags report(flags);
  flags.ParseOrExit(argc, argv);

  Options options;
  ABSL_ASSIGN_OR_RETURN(options.server, server.Read(flags));
  ABSL_ASSIGN_OR_RETURN(options.report, report.Read(options.server.backend));
  ABSL_RETURN_IF_ERROR(workload.Read(flags, options));
  return options;
}

}  // namespace baton::bench
