// The bodies of OpenAI's API, apart from the chunks of a stream.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "services/cli/bench_serve/client.h"

namespace baton::bench {

// The error's message completes "--extra-body is 'text' but ...".
absl::Status CheckExtraBody(std::string_view text);

class RequestWriter {
 public:
  // `settings.extra_body` must have passed CheckExtraBody.
  explicit RequestWriter(const RequestSettings& settings);

  std::string Write(const Request& request) const;

 private:
  bool chat_;
  std::string shared_fields_;  // An object without its closing brace.
};

// What a JSON string literal stands for. Empty for any other value.
std::string DecodeString(std::string_view literal);

// One short line from an error's body, whichever shape the server gave it.
std::string ErrorMessage(std::string_view body);

// Has the code that the same error would have over gRPC.
absl::Status HttpError(int status, std::string_view body);

struct ServedModel {
  std::string name;
  std::optional<int> max_model_len;
};

std::vector<ServedModel> ReadModelList(std::string_view body);

}  // namespace baton::bench
