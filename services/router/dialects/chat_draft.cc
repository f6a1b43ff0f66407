#include "services/router/dialects/chat_draft.h"

#include <utility>

#include "base/status.h"
#include "engine/text/utf8.h"

namespace baton::router {

ChatDraft::ChatDraft(const JsonFields& body) {
  for (const std::string_view field : {"model",
                                       "stream",
                                       "temperature",
                                       "top_p",
                                       "top_k",
                                       "min_p",
                                       "repetition_penalty",
                                       "frequency_penalty",
                                       "presence_penalty",
                                       "logit_bias",
                                       "seed",
                                       "stop",
                                       "stop_token_ids",
                                       "min_tokens",
                                       "ignore_eos",
                                       "skip_special_tokens",
                                       "priority",
                                       "cache_salt",
                                       "chat_template_kwargs",
                                       "structured_outputs",
                                       "parallel_tool_calls",
                                       "include_reasoning"}) {
    if (const Json* value = body.Find(field)) chat_[field] = *value;
  }
}

void ChatDraft::AddMessage(std::string_view role, Json parts) {
  chat_["messages"].push_back({{"role", role}, {"content", std::move(parts)}});
}

absl::Status ChatDraft::AddTool(JsonFields& tool, std::string_view schema_field) {
  std::string name;
  tool.ReadRequired("name", name);
  Json function = {{"name", name}};
  if (const Json* description = tool.Find("description")) function["description"] = *description;
  if (const Json* schema = tool.Find(schema_field)) {
    if (!schema->is_object()) return WrongType(tool.Path(schema_field), *schema, "an object");
    function["parameters"] = *schema;
  }
  if (const Json* strict = tool.Find("strict"); strict != nullptr && *strict == true)
    function["strict"] = true;
  chat_["tools"].push_back({{"type", "function"}, {"function", std::move(function)}});
  return tool.status();
}

void ChatDraft::ChooseTool(const std::string& name) {
  chat_["tool_choice"] = {{"type", "function"}, {"function", {{"name", name}}}};
}

void ChatDraft::SetSchema(const Json& schema) {
  chat_["response_format"] = {{"type", "json_schema"}, {"json_schema", {{"schema", schema}}}};
}

void ChatDraft::AddReasoning(std::string_view text) {
  if (text.empty()) return;
  Json& reasoning = Assistant()["reasoning"];
  if (reasoning.is_null()) reasoning = "";
  reasoning.get_ref<std::string&>() += text;
}

void ChatDraft::AddAssistantText(const Json& parts) {
  Json& content = Assistant()["content"];
  content.insert(content.end(), parts.begin(), parts.end());
}

void ChatDraft::AddCall(const std::string& id, const std::string& name, const std::string& arguments) {
  Assistant()["tool_calls"].push_back(
      {{"id", id}, {"type", "function"}, {"function", {{"name", name}, {"arguments", arguments}}}});
}

void ChatDraft::AddResult(const std::string& call_id, Json parts) {
  chat_["messages"].push_back({{"role", "tool"}, {"tool_call_id", call_id}, {"content", std::move(parts)}});
}

const Json* ChatDraft::last_message() const {
  const Json& messages = chat_["messages"];
  return messages.empty() ? nullptr : &messages.back();
}

Json& ChatDraft::Assistant() {
  const Json* last = last_message();
  if (last == nullptr || (*last)["role"] != "assistant") AddMessage("assistant", Json::array());
  return chat_["messages"].back();
}

absl::Status ForEachTyped(const Json& list, const std::string& path,
                          absl::FunctionRef<absl::Status(const std::string& type, JsonFields& fields)> read) {
  if (!list.is_array()) return WrongType(path, list, "an array");
  for (size_t i = 0; i < list.size(); ++i) {
    JsonFields fields(list[i], absl::StrCat(path, "[", i, "]"));
    std::string type;
    fields.Read("type", type);
    if (fields.status().ok()) fields.Check(read(type, fields));
    ABSL_RETURN_IF_ERROR(fields.status());
  }
  return absl::OkStatus();
}

absl::StatusOr<Json> TextParts(const Json* content, const std::string& path) {
  Json parts = Json::array();
  if (content == nullptr) return parts;
  if (content->is_string()) return Json::array({*content});
  if (!content->is_array()) return WrongType(path, *content, "a string or an array of parts");
  ABSL_RETURN_IF_ERROR(ForEachTyped(*content, path, [&](const std::string& type, JsonFields& part) {
    if (!type.ends_with("text") && type != "refusal") return UnsupportedType(part, type);
    std::string text;
    part.ReadRequired(type == "refusal" ? "refusal" : "text", text);
    parts.push_back(std::move(text));
    return absl::OkStatus();
  }));
  return parts;
}

absl::Status UnsupportedType(const JsonFields& fields, std::string_view type) {
  return InvalidArgument(fields.Path("type"), " is '", RepairUtf8(type.substr(0, 64)),
                         "' but only text and the client's own functions are supported");
}

}  // namespace baton::router
