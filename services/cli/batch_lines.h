// The lines of OpenAI's batch files: requests in, and results out.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace baton::cli {

struct BatchRequest {
  int64_t line = 0;  // From 1.
  std::optional<std::string> custom_id;
  std::string path;
  std::string body;
  absl::Status error;  // If not ok, there is nothing to send.
};

// A bad line keeps its custom_id, if it has one.
BatchRequest ParseBatchLine(std::string_view text, int64_t line);

// Each is one line of JSON, with its line break.
std::string ResponseLine(const BatchRequest& request, int http_status, std::string_view body);
std::string ErrorLine(const BatchRequest& request, const absl::Status& error);

}  // namespace baton::cli
