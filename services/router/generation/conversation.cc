#include "services/router/generation/conversation.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "services/router/generation/json_fields.h"

namespace baton::router {
namespace {

struct Message {
  Json fields;                     // As sent: a template may read any of them.
  std::vector<std::string> texts;  // The parts of its content.
};

absl::StatusOr<std::string> ReadPart(const Json& part, const std::string& path) {
  if (part.is_string()) return part.get<std::string>();
  JsonFields fields(part, path);
  std::string type;
  fields.ReadRequired("type", type);
  ABSL_RETURN_IF_ERROR(fields.status());
  if (type != "text" && type != "input_text" && type != "output_text" && type != "refusal") {
    return InvalidArgument(path, ".type is '", type.substr(0, 64), "' but only text content is supported");
  }
  const std::string_view member = type == "refusal" ? "refusal" : "text";
  std::string text;
  fields.ReadRequired(member, text);
  ABSL_RETURN_IF_ERROR(fields.status());
  return text;
}

absl::StatusOr<std::vector<std::string>> ReadContent(const Json& content, const std::string& path) {
  if (content.is_string()) return std::vector{content.get<std::string>()};
  if (!content.is_array()) return WrongType(path, content, "a string or an array of parts");
  std::vector<std::string> texts;
  for (const Json& part : content) {
    ABSL_ASSIGN_OR_RETURN(std::string text, ReadPart(part, absl::StrCat(path, "[", texts.size(), "]")));
    texts.push_back(std::move(text));
  }
  return texts;
}

// Replaces each tool call's arguments, which clients send as JSON text, by their value. False if there are
// none.
bool DecodeToolArguments(Json& messages) {
  bool decoded = false;
  for (Json& message : messages) {
    if (!message.contains("tool_calls")) continue;
    for (Json& call : message["tool_calls"]) {
      if (!call.contains("function") || !call["function"].contains("arguments")) continue;
      Json& arguments = call["function"]["arguments"];
      if (!arguments.is_string()) continue;
      const std::string& text = arguments.get_ref<const std::string&>();
      absl::StatusOr<Json> value = text.empty() ? Json::object() : ParseJson(text);
      if (!value.ok()) continue;
      arguments = *std::move(value);
      decoded = true;
    }
  }
  return decoded;
}

// Clients send replies back with their null members, which a template's `is defined` would take for values.
Json WithoutNulls(const Json& object) {
  Json::object_t present;
  present.reserve(object.size());
  for (const auto& [name, value] : object.get_ref<const Json::object_t&>()) {
    if (!value.is_null()) present.emplace_back(name, value);
  }
  return present;
}

// Clients and templates have three names for it.
void SpellReasoningAlike(Message& message) {
  const JsonFields fields(message.fields);
  const Json* given = fields.Find("reasoning");
  if (given == nullptr) given = fields.Find("reasoning_content");
  if (given == nullptr || !given->is_string()) return;
  const Json reasoning = *given;
  message.fields["reasoning"] = reasoning;
  message.fields["reasoning_content"] = reasoning;
  // gpt-oss's template refuses a call that has both thinking and content.
  const bool has_content = !std::ranges::all_of(message.texts, &std::string::empty);
  if (!has_content || !message.fields.contains("tool_calls"))
    message.fields.emplace("thinking", Json(reasoning));
}

absl::StatusOr<Message> ReadMessage(const Json& json, std::string path) {
  JsonFields fields(json, std::move(path));
  std::string role;
  fields.ReadRequired("role", role);
  if (role.empty()) fields.Check(InvalidArgument(fields.Path("role"), " is empty"));
  const Json* content = role == "assistant" ? fields.Find("content") : fields.Require("content");
  ABSL_RETURN_IF_ERROR(fields.status());

  Message message{.fields = WithoutNulls(json)};
  if (content != nullptr) {
    ABSL_ASSIGN_OR_RETURN(message.texts, ReadContent(*content, fields.Path("content")));
  }
  const Json* calls = fields.Find("tool_calls");
  if (calls != nullptr && !calls->is_array()) return WrongType(fields.Path("tool_calls"), *calls, "an array");
  // Many templates take the member's presence for a call.
  if (calls != nullptr && calls->empty()) message.fields.erase("tool_calls");
  if (role == "assistant") SpellReasoningAlike(message);
  return message;
}

absl::StatusOr<std::vector<Message>> ReadMessages(const Json& json) {
  if (!json.is_array() || json.empty())
    return WrongType("messages", json, "an array of at least one message");
  std::vector<Message> messages;
  for (const Json& element : json) {
    ABSL_ASSIGN_OR_RETURN(Message message,
                          ReadMessage(element, absl::StrCat("messages[", messages.size(), "]")));
    messages.push_back(std::move(message));
  }
  return messages;
}

absl::StatusOr<Json> ReadTools(const JsonFields& fields) {
  const Json* tools = fields.Find("tools");
  if (tools == nullptr) return Json();
  if (!tools->is_array() || !std::ranges::all_of(*tools, &Json::is_object)) {
    return WrongType("tools", *tools, "an array of objects");
  }
  return tools->empty() ? Json() : *tools;
}

absl::StatusOr<Json> ReadVariables(const JsonFields& fields) {
  const Json* given = fields.Find("chat_template_kwargs");
  if (given != nullptr && !given->is_object()) return WrongType("chat_template_kwargs", *given, "an object");
  Json variables = given == nullptr ? Json::object() : *given;
  for (const char* name : {"documents", "reasoning_effort"}) {
    if (const Json* value = fields.Find(name)) variables.emplace(name, Json(*value));
  }
  return variables;
}

Json FormatContent(const std::vector<std::string>& texts, ContentFormat format) {
  if (format == ContentFormat::kString) return absl::StrJoin(texts, "\n");
  Json parts = Json::array();
  for (const std::string& text : texts) parts.push_back({{"type", "text"}, {"text", text}});
  return parts;
}

Json FormatMessages(const std::vector<Message>& messages, const ChatTemplate& chat_template) {
  Json formatted = Json::array();
  for (const Message& message : messages) {
    Json& fields = formatted.emplace_back(message.fields);
    fields["content"] = FormatContent(message.texts, chat_template.content_format());
    // OpenAI's newer name for the system role, which most templates would drop or refuse.
    if (fields["role"] == "developer" && !absl::StrContains(chat_template.source(), "developer"))
      fields["role"] = "system";
  }
  return formatted;
}

}  // namespace

struct Conversation::Parts {
  std::vector<Message> messages;
  Json tools;
  Json variables;
  bool add_generation_prompt = true;
  bool continue_final_message = false;
};

Conversation::Conversation(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

absl::StatusOr<Conversation> Conversation::FromJson(const Json& body) {
  auto parts = std::make_shared<Parts>();
  JsonFields fields(body);
  const Json* messages = fields.Require("messages");
  fields.Read("continue_final_message", parts->continue_final_message);
  parts->add_generation_prompt = !parts->continue_final_message;
  fields.Read("add_generation_prompt", parts->add_generation_prompt);
  ABSL_RETURN_IF_ERROR(fields.status());
  if (parts->add_generation_prompt && parts->continue_final_message) {
    return InvalidArgument("add_generation_prompt and continue_final_message cannot both be true");
  }
  ABSL_ASSIGN_OR_RETURN(parts->messages, ReadMessages(*messages));
  ABSL_ASSIGN_OR_RETURN(parts->tools, ReadTools(fields));
  ABSL_ASSIGN_OR_RETURN(parts->variables, ReadVariables(fields));
  return Conversation(std::move(parts));
}

absl::StatusOr<Conversation> Conversation::FromJsonText(std::string_view body) {
  ABSL_ASSIGN_OR_RETURN(const Json json, ParseJson(body));
  return FromJson(json);
}

bool Conversation::continues_final_message() const { return parts_->continue_final_message; }

absl::StatusOr<std::string> Conversation::Render(const ChatTemplate& chat_template) const {
  const auto render = [&](const Json& messages) {
    return chat_template.Render({.messages = &messages,
                                 .tools = &parts_->tools,
                                 .chat_template_kwargs = &parts_->variables,
                                 .add_generation_prompt = parts_->add_generation_prompt,
                                 .continue_final_message = parts_->continue_final_message});
  };
  Json messages = FormatMessages(parts_->messages, chat_template);
  const bool decoded = DecodeToolArguments(messages);
  absl::StatusOr<std::string> prompt = render(messages);
  if (prompt.ok() || !decoded) return prompt;
  // Most templates expect arguments as values, but some, such as DeepSeek's, fail unless they are text.
  return render(FormatMessages(parts_->messages, chat_template));
}

}  // namespace baton::router
