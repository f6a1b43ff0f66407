// A chat request that is being put together from a request in another dialect.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/json.h"
#include "services/router/generation/json_fields.h"

namespace baton::router {

class ChatDraft {
 public:
  // Takes over the fields that every dialect spells alike, Baton's own among them.
  explicit ChatDraft(const JsonFields& body);

  Json& operator[](std::string_view field) { return chat_[field]; }
  Json Finish() && { return std::move(chat_); }

  void AddMessage(std::string_view role, Json parts);
  // Takes `name`, `description`, `strict` and the member `schema_field`.
  absl::Status AddTool(JsonFields& tool, std::string_view schema_field);
  void ChooseTool(const std::string& name);
  void SetSchema(const Json& schema);

  // These go on the last message if that is the assistant's, and otherwise start one.
  void AddReasoning(std::string_view text);
  void AddAssistantText(const Json& parts);
  void AddCall(const std::string& id, const std::string& name, const std::string& arguments);

  void AddResult(const std::string& call_id, Json parts);

  // Null if there is no message yet.
  const Json* last_message() const;

 private:
  Json& Assistant();

  Json chat_ = {{"messages", Json::array()}};
};

// Calls `read` for each element of the array `list`, with its `type`, which is empty if it has none.
absl::Status ForEachTyped(const Json& list, const std::string& path,
                          absl::FunctionRef<absl::Status(const std::string& type, JsonFields& fields)> read);

// A string, or an array of parts that hold nothing but text, as an array of strings. Null gives none.
absl::StatusOr<Json> TextParts(const Json* content, const std::string& path);

absl::Status UnsupportedType(const JsonFields& fields, std::string_view type);

}  // namespace baton::router
