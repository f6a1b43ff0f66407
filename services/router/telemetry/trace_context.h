// W3C Trace Context: which trace a request belongs to.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace baton::router {

// Ids are raw bytes.
struct TraceContext {
  std::string trace_id;
  std::string span_id;         // The request's own.
  std::string parent_span_id;  // Empty if the trace starts here.
  std::string state;
  bool sampled = true;
};

// Takes the values of the headers. Unset if `traceparent` is malformed, which the standard says to ignore.
std::optional<TraceContext> ParseTraceContext(std::string_view traceparent, std::string_view tracestate);

// For a request that came with none.
TraceContext StartTrace();

}  // namespace baton::router
