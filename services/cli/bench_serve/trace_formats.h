// The two readers behind trace.h. They find each row's fields, and leave their meaning to ParseTrace.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace baton::bench {

// A field's text is empty if it is absent or null.
struct TraceField {
  std::string name;
  std::string text;
};

struct RawTraceRow {
  size_t line = 0;  // From 1.
  TraceField time;
  TraceField input;
  TraceField output;
  std::vector<uint64_t> hash_ids;
};

absl::StatusOr<std::vector<RawTraceRow>> ReadJsonRows(std::span<const std::string_view> lines);
absl::StatusOr<std::vector<RawTraceRow>> ReadCsvRows(std::span<const std::string_view> lines);

}  // namespace baton::bench
