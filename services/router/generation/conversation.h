// A chat request's messages and template options, checked and ready to render.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "engine/text/jinja/chat_template.h"

namespace baton::router {

class Conversation {
 public:
  // Reads `messages`, `tools` and the template's options from an object in the form of an OpenAI chat
  // request, and ignores its other members.
  static absl::StatusOr<Conversation> FromJson(const Json& body);
  static absl::StatusOr<Conversation> FromJsonText(std::string_view body);

  absl::StatusOr<std::string> Render(const ChatTemplate& chat_template) const;
  bool continues_final_message() const;

 private:
  struct Parts;

  explicit Conversation(std::shared_ptr<const Parts> parts);

  std::shared_ptr<const Parts> parts_;
};

}  // namespace baton::router
