#include "services/common/log_flags.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "services/common/log.h"

namespace baton {
namespace {

// `names` are in the order of the enum's values.
template <typename Enum>
void SetWhenParsed(Flag& flag, const std::vector<std::string>& names, void (*set)(Enum)) {
  flag.OneOf(names).Check([names, set](std::string_view name) {
    set(static_cast<Enum>(std::ranges::find(names, name) - names.begin()));
    return absl::OkStatus();
  });
}

}  // namespace

void AddLogFlags(FlagSet& flags) {
  // A process has one log, however many sets of flags it has.
  static auto* const format = new std::string("text");
  static auto* const level = new std::string("info");
  flags.Section("Logs");
  SetWhenParsed(flags.Add("--log-format", format, "How lines are written to stderr"), {"text", "json"},
                SetLogFormat);
  SetWhenParsed(flags.Add("--log-level", level, "The least that is logged"),
                {"debug", "info", "warning", "error"}, SetLogLevel);
}

}  // namespace baton
