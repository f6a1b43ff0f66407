// MessagesAsChat.
#include <algorithm>
#include <string>
#include <tuple>
#include <utility>

#include "base/status.h"
#include "services/router/dialects/chat_draft.h"
#include "services/router/dialects/messages.h"

namespace baton::router {
namespace {

absl::Status AddAssistantBlock(const std::string& type, JsonFields& block, ChatDraft& chat) {
  std::string text;
  if (type == "text") {
    block.ReadRequired("text", text);
    chat.AddAssistantText(Json::array({text}));
  } else if (type == "thinking") {
    block.ReadRequired("thinking", text);
    chat.AddReasoning(text);
  } else if (type == "tool_use") {
    std::string id;
    block.ReadRequired("id", id);
    block.ReadRequired("name", text);
    const Json* input = block.Find("input");
    chat.AddCall(id, text, input != nullptr ? input->dump() : "{}");
  } else if (type != "redacted_thinking") {
    return UnsupportedType(block, type);
  }
  return absl::OkStatus();
}

// Its results become messages of their own, before the one that has its text.
absl::Status AddUserBlocks(const Json& blocks, const std::string& path, ChatDraft& chat) {
  Json texts = Json::array();
  ABSL_RETURN_IF_ERROR(
      ForEachTyped(blocks, path, [&](const std::string& type, JsonFields& block) -> absl::Status {
        if (type != "text" && type != "tool_result") return UnsupportedType(block, type);
        std::string value;
        block.ReadRequired(type == "text" ? "text" : "tool_use_id", value);
        if (type == "text") {
          texts.push_back(std::move(value));
          return absl::OkStatus();
        }
        ABSL_ASSIGN_OR_RETURN(Json parts, TextParts(block.Find("content"), block.Path("content")));
        chat.AddResult(value, std::move(parts));
        return absl::OkStatus();
      }));
  if (!texts.empty() || blocks.empty()) chat.AddMessage("user", std::move(texts));
  return absl::OkStatus();
}

absl::Status AddMessage(JsonFields& message, ChatDraft& chat) {
  std::string role;
  message.ReadRequired("role", role);
  const Json* content = message.Require("content");
  ABSL_RETURN_IF_ERROR(message.status());
  if (role != "user" && role != "assistant" && role != "system") {
    return InvalidArgument(message.Path("role"), " must be user or assistant");
  }
  const std::string path = message.Path("content");
  if (content->is_array() && role == "user") return AddUserBlocks(*content, path, chat);
  if (content->is_array() && role == "assistant") {
    return ForEachTyped(*content, path, [&](const std::string& type, JsonFields& block) {
      return AddAssistantBlock(type, block, chat);
    });
  }
  ABSL_ASSIGN_OR_RETURN(Json parts, TextParts(content, path));
  chat.AddMessage(role, std::move(parts));
  return absl::OkStatus();
}

absl::Status AddConversation(JsonFields& body, ChatDraft& chat) {
  ABSL_ASSIGN_OR_RETURN(Json system, TextParts(body.Find("system"), "system"));
  if (!system.empty()) chat.AddMessage("system", std::move(system));
  const Json* messages = body.Require("messages");
  if (messages == nullptr) return body.status();
  ABSL_RETURN_IF_ERROR(ForEachTyped(
      *messages, "messages",
      [&](const std::string& /*type*/, JsonFields& message) { return AddMessage(message, chat); }));
  // A last message of the assistant's is the start of the answer.
  const Json* last = chat.last_message();
  if (last != nullptr && (*last)["role"] == "assistant" && !last->contains("tool_calls")) {
    chat["continue_final_message"] = true;
  }
  return absl::OkStatus();
}

absl::Status ReadToolChoice(const Json& json, ChatDraft& chat) {
  JsonFields choice(json, "tool_choice");
  std::string type;
  bool one_call = false;
  choice.ReadRequired("type", type);
  choice.Read("disable_parallel_tool_use", one_call);
  if (one_call) chat["parallel_tool_calls"] = false;
  if (type == "tool") {
    std::string name;
    choice.ReadRequired("name", name);
    chat.ChooseTool(name);
  } else if (type == "auto" || type == "none" || type == "any") {
    chat["tool_choice"] = type == "any" ? "required" : type;
  } else {
    choice.Check(InvalidArgument("tool_choice.type must be auto, any, tool or none"));
  }
  return choice.status();
}

absl::Status ReadThinking(const Json& json, ChatDraft& chat) {
  JsonFields thinking(json, "thinking");
  std::string type;
  thinking.ReadRequired("type", type);
  Json& variables = chat["chat_template_kwargs"];
  // Templates know the switch by one name or the other.
  for (const char* name : {"enable_thinking", "thinking"}) {
    if (variables.is_null() || variables.is_object()) variables.emplace(name, Json(type != "disabled"));
  }
  return thinking.status();
}

absl::Status ReadOutputOptions(const JsonFields& body, ChatDraft& chat) {
  const Json* format = body.Find("output_format");
  std::string path = "output_format";
  if (const Json* json = body.Find("output_config")) {
    const JsonFields config(*json, "output_config");
    ABSL_RETURN_IF_ERROR(config.status());
    if (const Json* effort = config.Find("effort")) chat["reasoning_effort"] = *effort;
    if (config.Find("format") != nullptr)
      std::tie(format, path) = std::pair(config.Find("format"), config.Path("format"));
  }
  if (format == nullptr) return absl::OkStatus();
  JsonFields fields(*format, path);
  if (const Json* schema = fields.Require("schema")) chat.SetSchema(*schema);
  return fields.status();
}

}  // namespace

absl::StatusOr<Json> MessagesAsChat(const Json& body) {
  JsonFields fields(body);
  ChatDraft chat(fields);
  fields.Check(AddConversation(fields, chat));
  if (const Json* limit = fields.Find("max_tokens")) chat["max_tokens"] = *limit;
  if (const Json* stop = fields.Find("stop_sequences")) {
    const bool is_valid = stop->is_array() && std::ranges::all_of(*stop, &Json::is_string);
    if (!is_valid) fields.Check(WrongType("stop_sequences", *stop, "an array of strings"));
    chat["stop"] = *stop;
  }
  if (const Json* tools = fields.Find("tools")) {
    fields.Check(ForEachTyped(*tools, "tools", [&](const std::string& type, JsonFields& tool) {
      return type.empty() || type == "custom" ? chat.AddTool(tool, "input_schema")
                                              : UnsupportedType(tool, type);
    }));
  }
  if (const Json* choice = fields.Find("tool_choice")) fields.Check(ReadToolChoice(*choice, chat));
  if (const Json* thinking = fields.Find("thinking")) fields.Check(ReadThinking(*thinking, chat));
  fields.Check(ReadOutputOptions(fields, chat));
  for (const std::string_view name : {"container", "mcp_servers"}) {
    const Json* value = fields.Find(name);
    if (value != nullptr && !value->empty())
      fields.Check(InvalidArgument(name, " is not supported; leave it out"));
  }
  ABSL_RETURN_IF_ERROR(fields.status());
  return std::move(chat).Finish();
}

}  // namespace baton::router
