// The log line with which a request ends. docs/logs-and-traces.md lists its fields.
#pragma once

#include <optional>

#include "services/common/log.h"
#include "services/router/generation/generation_request.h"
#include "services/router/generation/served_model.h"
#include "services/router/telemetry/request_record.h"

namespace baton::router {

struct RequestLogOptions {
  bool enabled = true;
  bool with_prompts = false;
  std::optional<int> max_prompt_length;  // In characters, or in token ids.
};

// Empty unless prompts are logged. Slow, since it renders a conversation.
LogFields DescribePrompt(const Prompt& prompt, const ServedModel& model, const RequestLogOptions& options);

// Never waits.
void LogRequest(const RequestRecord& record, const RequestLogOptions& options);

}  // namespace baton::router
