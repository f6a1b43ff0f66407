#include "services/router/openai/reply_writer.h"

#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"

namespace baton::router {
namespace {

constexpr std::string_view kEventStart = "data: ";
constexpr std::string_view kEventEnd = "\n\n";
constexpr std::string_view kLastEvent = "data: [DONE]\n\n";

std::string_view ObjectName(const ReplyFormat& format) {
  if (format.route == Route::kCompletions) return "text_completion";
  return format.stream ? "chat.completion.chunk" : "chat.completion";
}

std::string_view ErrorType(int http_status) {
  if (http_status == 401) return "authentication_error";
  if (http_status == 404) return "not_found_error";
  if (http_status == 429) return "rate_limit_error";
  return http_status < 500 ? "invalid_request_error" : "server_error";
}

void WriteFinish(const ChoiceDelta& delta, JsonWriter& json) {
  json.Key("finish_reason");
  if (!delta.finish_reason) {
    json.Null();
    return;
  }
  json.String(FinishName(delta)).Key("stop_reason");
  if (const auto* text = std::get_if<std::string>(&delta.stop_reason)) {
    json.String(*text);
  } else if (const auto* token = std::get_if<TokenId>(&delta.stop_reason)) {
    json.Int(*token);
  } else {
    json.Null();
  }
}

void WriteUsage(const Usage& usage, JsonWriter& json) {
  json.BeginObject();
  json.Key("prompt_tokens").Int(usage.prompt_tokens);
  json.Key("completion_tokens").Int(usage.completion_tokens);
  json.Key("total_tokens").Int(usage.prompt_tokens + usage.completion_tokens);
  json.Key("prompt_tokens_details").BeginObject().Key("cached_tokens").Int(usage.cached_tokens).EndObject();
  if (usage.reasoning_tokens > 0) {
    json.Key("completion_tokens_details")
        .BeginObject()
        .Key("reasoning_tokens")
        .Int(usage.reasoning_tokens)
        .EndObject();
  }
  json.EndObject();
}

void WriteTrace(const Trace& trace, JsonWriter& json) {
  json.BeginObject().Key("prefill_worker");
  if (trace.placement.prefill_worker.empty()) {
    json.Null();
  } else {
    json.String(trace.placement.prefill_worker);
  }
  json.Key("decode_worker").String(trace.placement.decode_worker);
  json.Key("cached_tokens").Int(trace.cached_tokens);
  json.Key("migrations").Int(trace.placement.migrations);
  json.Key("transfer");
  if (trace.transfer) {
    json.BeginObject().Key("bytes").Int(static_cast<int64_t>(trace.transfer->bytes));
    json.Key("path").String(trace.transfer->path).Key("seconds").Double(trace.transfer->seconds).EndObject();
  } else {
    json.Null();
  }
  json.EndObject();
}

}  // namespace

ReplyWriter::ReplyWriter(const ReplyFormat& format, const ServedModel& model, std::string_view request_id,
                         int64_t created)
    : format_(format), logprobs_(model.tokenizer, format.return_tokens_as_token_ids) {
  JsonWriter json(head_);
  json.BeginObject();
  json.Key("id").String(absl::StrCat(format.route == Route::kChat ? "chatcmpl-" : "cmpl-", request_id));
  json.Key("object").String(ObjectName(format));
  json.Key("created").Int(created);
  json.Key("model").String(model.ReplyName(format.model));
  json.Key("choices").BeginArray();
  if (format.stream) head_.insert(0, kEventStart);
}

void ReplyWriter::AppendEvents(const ChoiceDelta& delta, const Progress& progress, std::string& out) {
  JsonWriter json(out);
  out += head_;
  WriteChoice(delta, json);
  json.EndArray();
  if (!std::exchange(started_, true) && format_.route == Route::kChat) WritePrompt(*delta.prompt, json);
  WriteSummary(progress, format_.include_usage && format_.continuous_usage_stats,
               progress.finished && !format_.include_usage, json);
  out += kEventEnd;
  if (!progress.finished) return;

  if (format_.include_usage) {
    out += head_;
    WriteSummary(progress, /*with_usage=*/true, /*is_last=*/true, json.EndArray());
    out += kEventEnd;
  }
  out += kLastEvent;
}

std::string ReplyWriter::FailureEvents(int http_status, std::string_view message) {
  return ErrorEvents(http_status, message);
}

std::string ReplyWriter::WholeReply(std::span<const ChoiceDelta> choices, const Progress& progress) {
  std::string out = head_;
  JsonWriter json(out);
  for (const ChoiceDelta& choice : choices) WriteChoice(choice, json);
  json.EndArray();
  if (format_.route == Route::kChat) WritePrompt(*choices.front().prompt, json);
  WriteSummary(progress, /*with_usage=*/true, /*is_last=*/true, json);
  return out;
}

void ReplyWriter::WriteChoice(const ChoiceDelta& delta, JsonWriter& json) {
  json.BeginObject().Key("index").Int(delta.index);
  WriteText(delta, json);
  WriteLogprobs(delta, json.Key("logprobs"));
  WriteFinish(delta, json);
  if (format_.return_token_ids) {
    json.Key("token_ids").BeginArray();
    for (const SampledToken& sampled : delta.tokens) json.Int(sampled.token);
    json.EndArray();
  }
  // A chat has one prompt, which is described beside the choices instead.
  if (delta.prompt != nullptr && format_.route == Route::kCompletions) WritePrompt(*delta.prompt, json);
  json.EndObject();
}

void ReplyWriter::WriteText(const ChoiceDelta& delta, JsonWriter& json) const {
  if (format_.route == Route::kCompletions) {
    json.Key("text").String(delta.text);
    return;
  }
  json.Key(format_.stream ? "delta" : "message").BeginObject();
  if (delta.prompt != nullptr) json.Key("role").String("assistant");
  if (delta.events.empty()) {
    json.Key("content").String(delta.text).EndObject();
    return;
  }
  json.Key("content").StringOrNull(delta.text);
  // vLLM has renamed it, and clients know one name or the other.
  if (const std::string reasoning = ReasoningOf(delta); !reasoning.empty()) {
    json.Key("reasoning").String(reasoning).Key("reasoning_content").String(reasoning);
  }
  WriteCalls(delta, json);
  json.EndObject();
}

void ReplyWriter::WriteCalls(const ChoiceDelta& delta, JsonWriter& json) const {
  const std::vector<CallDelta> calls = CallsOf(delta);
  if (calls.empty()) return;
  json.Key("tool_calls").BeginArray();
  for (const CallDelta& call : calls) {
    json.BeginObject();
    if (format_.stream) json.Key("index").Int(call.index);
    if (call.start != nullptr) json.Key("id").String(call.start->id).Key("type").String("function");
    json.Key("function").BeginObject();
    if (call.start != nullptr) json.Key("name").String(call.start->text);
    json.Key("arguments").String(call.arguments).EndObject().EndObject();
  }
  json.EndArray();
}

void ReplyWriter::WriteLogprobs(const ChoiceDelta& delta, JsonWriter& json) {
  if (!format_.logprobs) {
    json.Null();
  } else if (format_.route == Route::kChat) {
    logprobs_.WriteChat(delta.tokens, *format_.logprobs, json);
  } else {
    if (delta.index >= std::ssize(text_offsets_)) text_offsets_.resize(delta.index + 1);
    logprobs_.WriteCompletion(format_.echo ? delta.prompt.get() : nullptr, delta.tokens, *format_.logprobs,
                              text_offsets_[delta.index], json);
  }
}

void ReplyWriter::WritePrompt(const PromptTokens& prompt, JsonWriter& json) const {
  if (format_.return_token_ids) json.Key("prompt_token_ids").Ints(prompt.ids);
  if (format_.prompt_logprobs)
    logprobs_.WritePrompt(prompt, *format_.prompt_logprobs, json.Key("prompt_logprobs"));
}

// Ends the reply's or the chunk's object.
void ReplyWriter::WriteSummary(const Progress& progress, bool with_usage, bool is_last,
                               JsonWriter& json) const {
  if (with_usage) WriteUsage(progress.usage, json.Key("usage"));
  if (is_last && format_.return_trace) WriteTrace(progress.trace, json.Key("trace"));
  json.EndObject();
}

std::string ErrorBody(int http_status, std::string_view message) {
  std::string out;
  JsonWriter json(out);
  json.BeginObject().Key("error").BeginObject();
  json.Key("message").String(message).Key("type").String(ErrorType(http_status));
  json.Key("param").Null().Key("code").Int(http_status);
  json.EndObject().EndObject();
  return out;
}

std::string ErrorEvents(int http_status, std::string_view message) {
  return absl::StrCat(kEventStart, ErrorBody(http_status, message), kEventEnd, kLastEvent);
}

}  // namespace baton::router
