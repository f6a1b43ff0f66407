// ResponsesAsChat and EchoOfResponsesRequest.
#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "base/status.h"
#include "services/router/dialects/chat_draft.h"
#include "services/router/dialects/responses.h"

namespace baton::router {
namespace {

absl::Status AddMessage(JsonFields& item, ChatDraft& chat) {
  std::string role;
  item.ReadRequired("role", role);
  ABSL_ASSIGN_OR_RETURN(Json parts, TextParts(item.Require("content"), item.Path("content")));
  // One turn of the assistant's is several items: its reasoning, its text and its calls.
  const Json* last = chat.last_message();
  const bool ends_with_text = last != nullptr && !(*last)["content"].empty() && !last->contains("tool_calls");
  if (role == "assistant" && !ends_with_text) {
    chat.AddAssistantText(parts);
  } else {
    chat.AddMessage(role, std::move(parts));
  }
  return absl::OkStatus();
}

absl::Status AddItem(const std::string& type, JsonFields& item, ChatDraft& chat) {
  if (type.empty() || type == "message") return AddMessage(item, chat);
  if (type == "reasoning") {
    const Json* content = item.Find("content");
    const std::string_view member = content != nullptr && !content->empty() ? "content" : "summary";
    ABSL_ASSIGN_OR_RETURN(const Json parts, TextParts(item.Find(member), item.Path(member)));
    for (const Json& part : parts) chat.AddReasoning(part.get_ref<const std::string&>());
    return absl::OkStatus();
  }
  if (type != "function_call" && type != "function_call_output") return UnsupportedType(item, type);
  std::string id;
  item.ReadRequired("call_id", id);
  if (type == "function_call_output") {
    ABSL_ASSIGN_OR_RETURN(Json parts, TextParts(item.Require("output"), item.Path("output")));
    chat.AddResult(id, std::move(parts));
    return absl::OkStatus();
  }
  std::string name;
  std::string arguments;
  item.ReadRequired("name", name);
  item.ReadRequired("arguments", arguments);
  chat.AddCall(id, name, arguments);
  return absl::OkStatus();
}

absl::Status AddConversation(JsonFields& body, ChatDraft& chat) {
  std::string instructions;
  body.Read("instructions", instructions);
  if (!instructions.empty()) chat.AddMessage("system", Json::array({instructions}));
  const Json* input = body.Require("input");
  if (input == nullptr) return body.status();
  if (input->is_string()) {
    chat.AddMessage("user", Json::array({*input}));
    return absl::OkStatus();
  }
  if (!input->is_array() || input->empty())
    return WrongType("input", *input, "a string or an array of at least one item");
  return ForEachTyped(*input, "input",
                      [&](const std::string& type, JsonFields& item) { return AddItem(type, item, chat); });
}

absl::Status ReadToolChoice(const Json& json, ChatDraft& chat) {
  if (json.is_string()) {
    chat["tool_choice"] = json;
    return absl::OkStatus();
  }
  JsonFields choice(json, "tool_choice");
  std::string type;
  std::string name;
  choice.ReadRequired("type", type);
  if (type != "function") choice.Check(UnsupportedType(choice, type));
  choice.ReadRequired("name", name);
  chat.ChooseTool(name);
  return choice.status();
}

absl::Status ReadTextFormat(const Json& json, ChatDraft& chat) {
  const JsonFields text(json, "text");
  if (text.Find("format") == nullptr) return text.status();
  JsonFields format(*text.Find("format"), "text.format");
  std::string type;
  format.ReadRequired("type", type);
  if (type == "json_schema") {
    if (const Json* schema = format.Require("schema")) chat.SetSchema(*schema);
  } else if (type == "text" || type == "json_object") {
    chat["response_format"] = {{"type", type}};
  } else {
    format.Check(InvalidArgument("text.format.type must be text, json_object or json_schema"));
  }
  return format.status();
}

absl::Status RefuseUnsupported(const JsonFields& body) {
  for (const std::string_view name : {"previous_response_id", "conversation", "prompt", "background"}) {
    const Json* value = body.Find(name);
    if (value == nullptr || *value == false) continue;
    return InvalidArgument(
        name, " is not supported, since no response is stored; send the whole conversation in input");
  }
  const Json* alternatives = body.Find("top_logprobs");
  const Json* include = body.Find("include");
  if ((alternatives != nullptr && *alternatives != 0) ||
      (include != nullptr &&
       std::find(include->begin(), include->end(), "message.output_text.logprobs") != include->end())) {
    return InvalidArgument(
        "top_logprobs and logprobs in include are not supported here; use /v1/chat/completions");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Json> ResponsesAsChat(const Json& body) {
  JsonFields fields(body);
  ChatDraft chat(fields);
  fields.Check(RefuseUnsupported(fields));
  fields.Check(AddConversation(fields, chat));
  std::optional<int> limit;
  fields.Read("max_output_tokens", limit);
  if (limit && *limit < 1)
    fields.Check(InvalidArgument("max_output_tokens is ", *limit, " but must be at least 1"));
  if (limit) chat["max_tokens"] = *limit;
  if (const Json* tools = fields.Find("tools")) {
    fields.Check(ForEachTyped(*tools, "tools", [&](const std::string& type, JsonFields& tool) {
      return type == "function" ? chat.AddTool(tool, "parameters") : UnsupportedType(tool, type);
    }));
  }
  if (const Json* choice = fields.Find("tool_choice")) fields.Check(ReadToolChoice(*choice, chat));
  if (const Json* text = fields.Find("text")) fields.Check(ReadTextFormat(*text, chat));
  if (const Json* json = fields.Find("reasoning")) {
    const JsonFields reasoning(*json, "reasoning");
    fields.Check(reasoning.status());
    if (const Json* effort = reasoning.Find("effort")) chat["reasoning_effort"] = *effort;
  }
  ABSL_RETURN_IF_ERROR(fields.status());
  return std::move(chat).Finish();
}

std::string EchoOfResponsesRequest(const Json& body) {
  Json echo = {{"instructions", nullptr},
               {"max_output_tokens", nullptr},
               {"metadata", nullptr},
               {"parallel_tool_calls", true},
               {"reasoning", nullptr},
               {"temperature", nullptr},
               {"text", {{"format", {{"type", "text"}}}}},
               {"tool_choice", "auto"},
               {"tools", Json::array()},
               {"top_p", nullptr}};
  const JsonFields fields(body);
  for (auto& [name, value] : echo.get_ref<Json::object_t&>()) {
    if (const Json* given = fields.Find(name)) value = *given;
  }
  // In ASCII, since some clients take other line breaks of Unicode for the end of an event's line.
  const std::string text = echo.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/true);
  return text.substr(1, text.size() - 2);
}

}  // namespace baton::router
