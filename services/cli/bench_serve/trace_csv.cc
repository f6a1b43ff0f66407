#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "services/cli/bench_serve/trace_formats.h"

namespace baton::bench {
namespace {

using Cells = std::vector<std::string>;

constexpr std::array<const char*, 3> kColumns = {"TIMESTAMP", "ContextTokens", "GeneratedTokens"};
constexpr size_t kMaxLinesAboveHeader = 20;

// Drops quotes and the spaces around a cell. No cell that a trace uses holds a quote of its own.
Cells Split(std::string_view line, char delimiter) {
  Cells cells(1);
  bool quoted = false;
  for (const char c : line) {
    if (c == '"') {
      quoted = !quoted;
    } else if (c == delimiter && !quoted) {
      cells.emplace_back();
    } else {
      cells.back() += c;
    }
  }
  for (std::string& cell : cells) absl::StripAsciiWhitespace(&cell);
  return cells;
}

// The same for "ContextTokens", "context_tokens" and "Context Tokens".
std::string Canonical(std::string name) {
  std::erase_if(name, [](char c) { return !absl::ascii_isalnum(c); });
  return absl::AsciiStrToLower(name);
}

struct Header {
  size_t index = 0;
  char delimiter = ',';
  Cells cells;
  std::array<size_t, kColumns.size()> places{};
};

std::optional<Header> FindHeader(std::span<const std::string_view> lines) {
  for (size_t i = 0; i < std::min(lines.size(), kMaxLinesAboveHeader + 1); ++i) {
    for (const char delimiter : {',', ';', '\t', '|'}) {
      Header header{i, delimiter, Split(lines[i], delimiter)};
      std::ranges::transform(kColumns, header.places.begin(), [&](const char* column) {
        return std::ranges::find(header.cells, Canonical(column), Canonical) - header.cells.begin();
      });
      if (std::ranges::max(header.places) < header.cells.size()) return header;
    }
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<std::vector<RawTraceRow>> ReadCsvRows(std::span<const std::string_view> lines) {
  const std::optional<Header> header = FindHeader(lines);
  if (!header) {
    return InvalidArgument(
        "it must be JSON lines with timestamp, input_length and output_length, or CSV under a header with "
        "TIMESTAMP, ContextTokens and GeneratedTokens");
  }
  std::vector<RawTraceRow> rows;
  for (size_t i = header->index + 1; i < lines.size(); ++i) {
    Cells cells = Split(lines[i], header->delimiter);
    // Files that were joined repeat their header.
    if (std::ranges::all_of(cells, &std::string::empty) || cells == header->cells) continue;
    while (cells.size() > header->cells.size() && cells.back().empty()) cells.pop_back();
    if (cells.size() > header->cells.size() || cells.size() <= std::ranges::max(header->places)) {
      return InvalidArgument("line ", i + 1, ": it has ", cells.size(), " cells but the header has ",
                             header->cells.size());
    }
    const auto field = [&](int column) {
      return TraceField{kColumns[column], std::move(cells[header->places[column]])};
    };
    rows.push_back({.line = i + 1, .time = field(0), .input = field(1), .output = field(2)});
  }
  return rows;
}

}  // namespace baton::bench
