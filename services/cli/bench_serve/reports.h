// A run as a file's content.
#pragma once

#include <string>

#include "services/cli/bench_serve/sweep.h"

namespace baton::bench {

// In ASCII. docs/benchmarking.md lists the fields.
std::string JsonReport(const Run& run);

// One page that runs no script and loads nothing.
std::string HtmlReport(const Run& run);

}  // namespace baton::bench
