#include "services/router/telemetry/request_log.h"

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "engine/text/jinja/unicode.h"

namespace baton::router {
namespace {

// A body may have 64 MiB, and one line should not crowd out the others.
constexpr int kLongestPrompt = 65536;
constexpr size_t kLongestError = 1024;

void AddUnlessEmpty(std::string_view key, std::string_view value, LogFields& fields) {
  if (!value.empty()) fields.Text(key, value);
}

void AddWork(const Outcome& outcome, LogFields& fields) {
  AddUnlessEmpty("decode_worker", outcome.decode_worker, fields);
  AddUnlessEmpty("prefill_worker", outcome.prefill_worker, fields);
  fields.Int("prompt_tokens", outcome.usage.prompt_tokens)
      .Int("cached_tokens", outcome.usage.cached_tokens)
      .Int("restored_tokens", outcome.restored_tokens)
      .Int("generated_tokens", outcome.usage.completion_tokens);
}

void AddTimes(const Stages& stages, LogFields& fields) {
  fields.Real("total_seconds", absl::ToDoubleSeconds(stages.total()))
      .Real("queue_seconds", absl::ToDoubleSeconds(stages.queue))
      .Real("prefill_seconds", absl::ToDoubleSeconds(stages.prefill))
      .Real("transfer_seconds", absl::ToDoubleSeconds(stages.transfer))
      .Real("decode_seconds", absl::ToDoubleSeconds(stages.decode));
}

}  // namespace

LogFields DescribePrompt(const Prompt& prompt, const ServedModel& model, const RequestLogOptions& options) {
  LogFields fields;
  if (!options.enabled || !options.with_prompts) return fields;
  const size_t length = std::min(options.max_prompt_length.value_or(kLongestPrompt), kLongestPrompt);
  if (const auto* tokens = std::get_if<std::vector<TokenId>>(&prompt)) {
    const std::span shown(tokens->data(), std::min(length, tokens->size()));
    fields.Text("prompt_token_ids", absl::StrJoin(shown, ","));
  } else if (const auto* text = std::get_if<std::string>(&prompt)) {
    fields.Text("prompt", jinja::FirstCharacters(*text, length));
  } else if (model.chat_template) {
    const absl::StatusOr<std::string> rendered = std::get<Conversation>(prompt).Render(*model.chat_template);
    if (rendered.ok()) fields.Text("prompt", jinja::FirstCharacters(*rendered, length));
  }
  return fields;
}

void LogRequest(const RequestRecord& record, const RequestLogOptions& options) {
  if (!options.enabled) return;
  const Outcome& outcome = record.outcome;
  const int status = HttpStatus(outcome.status.code());
  LogFields fields;
  fields.Text("request_id", record.id).Text("route", record.route);
  AddUnlessEmpty("model", record.model, fields);
  AddUnlessEmpty("lora", record.adapter, fields);
  fields.Int("status", status).Text("finish_reason", DescribeFinish(outcome));
  AddWork(outcome, fields);
  AddTimes(record.stages, fields);
  if (!outcome.kv_path.empty())
    fields.Text("kv_path", outcome.kv_path).Real("kv_read_seconds", outcome.kv_read_seconds);
  fields.Int("kv_bytes", outcome.kv_bytes)
      .Int("preemptions", outcome.preemptions)
      .Int("migrations", outcome.migrations);
  if (record.trace) fields.Text("trace_id", absl::BytesToHexString(record.trace->trace_id));
  if (options.with_prompts || !MayQuotePrompt(outcome.status)) {
    AddUnlessEmpty("error", outcome.status.message().substr(0, kLongestError), fields);
  }
  LogEvent(status >= 500 ? LogLevel::kWarning : LogLevel::kInfo, "request", fields.Append(record.prompt));
}

}  // namespace baton::router
