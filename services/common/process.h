// What every Baton program does at its start and its end.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace baton {

// Such as "0.1.0".
std::string_view Version();

// Call first in main. Starts the log, whose lines are marked with `name`, ignores SIGPIPE and
// raises the limit on descriptors. From now until CatchStopSignals, SIGINT and SIGTERM end the process at
// once, with code 0: there is nothing to drain yet, and a load can take minutes.
void InitProcess(std::string_view name);

// From now on SIGINT and SIGTERM only wake WaitForStopSignal. A second SIGINT still ends the process at once.
void CatchStopSignals();
// Whether a signal has come, now or earlier.
bool WaitForStopSignal(absl::Duration timeout = absl::InfiniteDuration());

// Logs the error and exits with code 1, running no destructors, since other threads may be
// stuck.
[[noreturn]] void ExitWithError(const absl::Status& status);

// A ready file tells a launcher that a service is ready, and on which ports: {"pid": 7, "port": 8000, ...}.
// It appears whole or not at all. Both functions do nothing if `path` is empty.
//
// Removes the file of an earlier run, and fails now if WriteReadyFile would fail later.
absl::Status ClearReadyFile(const std::string& path);
absl::Status WriteReadyFile(const std::string& path, const std::vector<std::pair<std::string, int>>& ports);

}  // namespace baton
