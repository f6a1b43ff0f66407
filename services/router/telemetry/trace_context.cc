#include "services/router/telemetry/trace_context.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

#include "absl/random/random.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"

namespace baton::router {
namespace {

// The least that the standard asks us to pass on.
constexpr size_t kMaxStateBytes = 512;

std::optional<std::string> ReadHex(std::string_view text, size_t size) {
  std::string bytes;
  if (text.size() != 2 * size || std::ranges::any_of(text, absl::ascii_isupper)) return std::nullopt;
  return absl::HexStringToBytes(text, &bytes) ? std::optional(bytes) : std::nullopt;
}

bool IsId(std::string_view bytes) { return bytes.find_first_not_of('\0') != std::string_view::npos; }

std::string RandomId() {
  thread_local absl::BitGen random;
  const auto id = absl::Uniform<uint64_t>(random, 1, std::numeric_limits<uint64_t>::max());
  return {reinterpret_cast<const char*>(&id), sizeof(id)};
}

}  // namespace

std::optional<TraceContext> ParseTraceContext(std::string_view traceparent, std::string_view tracestate) {
  const std::vector<std::string_view> parts = absl::StrSplit(traceparent, absl::MaxSplits('-', 4));
  if (parts.size() < 4 || !ReadHex(parts[0], 1) || parts[0] == "ff") return std::nullopt;
  // Only later versions may have more.
  if (parts[0] == "00" && parts.size() > 4) return std::nullopt;
  const std::optional<std::string> trace_id = ReadHex(parts[1], 16);
  const std::optional<std::string> parent = ReadHex(parts[2], 8);
  const std::optional<std::string> flags = ReadHex(parts[3], 1);
  if (!trace_id || !parent || !flags || !IsId(*trace_id) || !IsId(*parent)) return std::nullopt;

  const bool keeps_state =
      tracestate.size() <= kMaxStateBytes && std::ranges::all_of(tracestate, absl::ascii_isprint);
  return TraceContext{.trace_id = *trace_id,
                      .span_id = RandomId(),
                      .parent_span_id = *parent,
                      .state = std::string(keeps_state ? tracestate : ""),
                      .sampled = (flags->front() & 1) != 0};
}

TraceContext StartTrace() { return {.trace_id = RandomId() + RandomId(), .span_id = RandomId()}; }

}  // namespace baton::router
