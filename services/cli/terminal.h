// What the commands print, and the signals that stop them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace baton::cli {

// Spells out control characters, which could otherwise give commands to a terminal. Newlines and tabs stay,
// and carriage returns are dropped.
std::string Printable(std::string_view text);

// Writes Printable(text) to stdout, at once.
void Print(std::string_view text);

// Aligned columns, a line for each row.
std::string FormatTable(const std::vector<std::vector<std::string>>& rows);

// From now on the first SIGINT or SIGTERM only makes StopRequested true, and the second ends the process.
void WatchStopSignals();
bool StopRequested();

}  // namespace baton::cli
