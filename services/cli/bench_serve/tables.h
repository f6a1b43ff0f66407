// A run's figures as rows of text, which the terminal and the HTML report both show.
#pragma once

#include <string>
#include <vector>

#include "services/cli/bench_serve/sweep.h"

namespace baton::bench {

using Table = std::vector<std::vector<std::string>>;

// At least three significant digits, and no exponent: 0.0123, 12.3, 12,346.
std::string Figure(double value);

std::string DescribeWorkload(const Workload& workload);
std::string DescribeLimits(const std::vector<Limit>& limits);

// These have a name and a value in each row.
Table SetupTable(const Run& run);
Table TotalsTable(const Run& run, const Point& point);

// These start with a row of headings. The first two are empty if there is nothing to show.
Table LatencyTable(const Run& run, const Point& point);
Table FailureTable(const Point& point);
Table SweepTable(const Run& run);

}  // namespace baton::bench
