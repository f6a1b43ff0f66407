#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/json.h"
#include "base/status.h"
#include "services/cli/bench_serve/trace_formats.h"

namespace baton::bench {
namespace {

TraceField Field(const Json& row, const char* name) {
  const Json value = row.value(name, Json());
  if (value.is_null()) return {name, ""};
  return {name, value.is_string() ? value.get<std::string>() : value.dump()};
}

// Tools that have been through a table write 7 as 7.0 or "7".
std::optional<uint64_t> ReadId(const Json& id) {
  if (id.is_number_integer()) return id.get<uint64_t>();
  const std::string text = id.is_string() ? id.get<std::string>() : id.dump();
  uint64_t number = 0;
  if (!absl::SimpleAtoi(absl::StripSuffix(text, ".0"), &number)) return std::nullopt;
  return number;
}

absl::StatusOr<RawTraceRow> ReadRow(std::string_view line) {
  ABSL_ASSIGN_OR_RETURN(const Json row, ParseJson(line));
  if (!row.is_object()) return InvalidArgument("each line must be one JSON object");
  RawTraceRow result{.time = Field(row, "timestamp"),
                     .input = Field(row, "input_length"),
                     .output = Field(row, "output_length")};
  const Json ids = row.value("hash_ids", Json());
  if (!ids.is_null() && !ids.is_array()) return InvalidArgument("hash_ids must be a list of whole numbers");
  for (const Json& id : ids) {
    const std::optional<uint64_t> number = ReadId(id);
    if (!number) {
      return InvalidArgument("hash_ids holds ", id.dump().substr(0, 40), " but must hold whole numbers");
    }
    result.hash_ids.push_back(*number);
  }
  return result;
}

}  // namespace

absl::StatusOr<std::vector<RawTraceRow>> ReadJsonRows(std::span<const std::string_view> lines) {
  std::vector<RawTraceRow> rows;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (absl::StripAsciiWhitespace(lines[i]).empty()) continue;
    absl::StatusOr<RawTraceRow> row = ReadRow(lines[i]);
    ABSL_RETURN_IF_ERROR(WithContext(row.status(), absl::StrCat("line ", i + 1)));
    rows.emplace_back(*std::move(row)).line = i + 1;
  }
  return rows;
}

}  // namespace baton::bench
