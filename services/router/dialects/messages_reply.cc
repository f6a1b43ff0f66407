// NewMessagesEncoder and MessagesErrorBody.
#include <nlohmann/json.hpp>
#include <string>
#include <variant>

#include "absl/strings/str_cat.h"
#include "services/router/dialects/block_encoder.h"
#include "services/router/dialects/messages.h"

namespace baton::router {
namespace {

std::string_view ErrorType(int http_status) {
  if (http_status == 401) return "authentication_error";
  if (http_status == 404) return "not_found_error";
  if (http_status == 429) return "rate_limit_error";
  if (http_status == 503) return "overloaded_error";
  return http_status < 500 ? "invalid_request_error" : "api_error";
}

void WriteError(int http_status, std::string_view message, JsonWriter& json) {
  json.Key("error")
      .BeginObject()
      .Key("type")
      .String(ErrorType(http_status))
      .Key("message")
      .String(message)
      .EndObject();
}

// Null for a reply that has only begun.
void WriteStop(const ChoiceDelta* last, JsonWriter& json) {
  const std::string* sequence = last != nullptr ? std::get_if<std::string>(&last->stop_reason) : nullptr;
  std::string_view reason = sequence != nullptr ? "stop_sequence" : "end_turn";
  if (last != nullptr && last->has_called) reason = "tool_use";
  if (last != nullptr && last->finish_reason == FinishReason::kLength) reason = "max_tokens";
  json.Key("stop_reason").StringOrNull(last != nullptr ? reason : "");
  json.Key("stop_sequence").StringOrNull(sequence != nullptr && reason == "stop_sequence" ? *sequence : "");
}

// Here the cached tokens are not among the input tokens.
void WriteUsage(const Usage& usage, JsonWriter& json) {
  json.Key("usage").BeginObject().Key("input_tokens").Int(usage.prompt_tokens - usage.cached_tokens);
  json.Key("cache_creation_input_tokens").Int(0).Key("cache_read_input_tokens").Int(usage.cached_tokens);
  json.Key("output_tokens").Int(usage.completion_tokens).EndObject();
}

// A call's input has to be an object, even if the model's arguments are none.
std::string InputOf(std::string_view arguments) {
  const absl::StatusOr<Json> input = ParseJson(arguments);
  return input.ok() && input->is_object() ? input->dump() : "{}";
}

class MessagesEncoder final : public BlockEncoder {
 public:
  MessagesEncoder(std::string_view model, std::string_view request_id)
      : model_(model), id_(absl::StrCat("msg_", request_id)) {}

  std::string FailureEvents(int http_status, std::string_view message) override {
    std::string out;
    JsonWriter json = BeginEvent("error", out);
    WriteError(http_status, message, json);
    EndEvent(out);
    return out;
  }

 private:
  void OnStart(const Progress& progress, std::string& out) override {
    JsonWriter json = BeginEvent("message_start", out);
    WriteMessage(nullptr, progress, json.Key("message"));
    EndEvent(out);
  }

  void OnBlockStart(const Block& block, std::string& out) override {
    JsonWriter json = BeginEvent("content_block_start", out);
    WriteBlock(block, json.Key("index").Int(block.index).Key("content_block"));
    EndEvent(out);
  }

  void OnBlockText(const Block& block, std::string_view text, std::string& out) override {
    JsonWriter json = BeginEvent("content_block_delta", out);
    json.Key("index").Int(block.index).Key("delta").BeginObject().Key("type");
    if (block.kind == Block::Kind::kReasoning) json.String("thinking_delta").Key("thinking");
    if (block.kind == Block::Kind::kText) json.String("text_delta").Key("text");
    if (block.kind == Block::Kind::kCall) json.String("input_json_delta").Key("partial_json");
    json.String(text).EndObject();
    EndEvent(out);
  }

  void OnBlockEnd(const Block& block, std::string& out) override {
    BeginEvent("content_block_stop", out).Key("index").Int(block.index);
    EndEvent(out);
  }

  void OnFinish(const ChoiceDelta& last, const Progress& progress, std::string& out) override {
    JsonWriter json = BeginEvent("message_delta", out);
    WriteStop(&last, json.Key("delta").BeginObject());
    WriteUsage(progress.usage, json.EndObject());
    EndEvent(out);
    BeginEvent("message_stop", out);
    EndEvent(out);
  }

  void WriteWhole(const ChoiceDelta& last, const Progress& progress, JsonWriter& json) const override {
    WriteMessage(&last, progress, json);
  }

  void WriteMessage(const ChoiceDelta* last, const Progress& progress, JsonWriter& json) const {
    json.BeginObject().Key("id").String(id_).Key("type").String("message").Key("role").String("assistant");
    json.Key("model").String(model_).Key("content").BeginArray();
    for (const Block& block : blocks()) WriteBlock(block, json);
    WriteStop(last, json.EndArray());
    WriteUsage(progress.usage, json);
    json.EndObject();
  }

  static void WriteBlock(const Block& block, JsonWriter& json) {
    json.BeginObject().Key("type");
    if (block.kind == Block::Kind::kReasoning) {
      json.String("thinking").Key("thinking").String(block.text).Key("signature").String("");
    } else if (block.kind == Block::Kind::kText) {
      json.String("text").Key("text").String(block.text);
    } else {
      json.String("tool_use").Key("id").String(block.call_id).Key("name").String(block.name);
      json.Key("input").Raw(InputOf(block.text));
    }
    json.EndObject();
  }

  std::string model_;
  std::string id_;
};

}  // namespace

std::unique_ptr<ReplyEncoder> NewMessagesEncoder(std::string_view model, std::string_view request_id) {
  return std::make_unique<MessagesEncoder>(model, request_id);
}

std::string MessagesErrorBody(int http_status, std::string_view message) {
  std::string out;
  JsonWriter json(out);
  WriteError(http_status, message, json.BeginObject().Key("type").String("error"));
  json.EndObject();
  return out;
}

}  // namespace baton::router
