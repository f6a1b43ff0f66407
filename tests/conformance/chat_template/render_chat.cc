// Renders chat templates for the Python tests. Each line of standard input is a JSON object with `folder`,
// perhaps `template`, and ChatInput's members. Each gets one line back: {"prompt", "parts"}, {"load_error"}
// or {"error"}.
#include <iostream>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "base/json.h"
#include "engine/text/jinja/chat_template.h"

namespace baton {
namespace {

Json Answer(const Json& request) {
  const auto member = [&](const char* name) { return request.contains(name) ? &request.at(name) : nullptr; };
  std::optional<std::string> text;
  if (request.contains("template")) text = request.at("template").get<std::string>();
  const absl::StatusOr<ChatTemplate> chat = ChatTemplate::Load(request.at("folder").get<std::string>(), text);
  if (!chat.ok()) return {{"load_error", chat.status().ToString()}};
  const absl::StatusOr<std::string> prompt =
      chat->Render({.messages = member("messages"),
                    .tools = member("tools"),
                    .chat_template_kwargs = member("chat_template_kwargs"),
                    .add_generation_prompt = request.value("add_generation_prompt", false),
                    .continue_final_message = request.value("continue_final_message", false)});
  if (!prompt.ok()) return {{"error", prompt.status().ToString()}};
  return {{"prompt", *prompt}, {"parts", chat->content_format() == ContentFormat::kParts}};
}

}  // namespace
}  // namespace baton

// NOLINTNEXTLINE(bugprone-exception-escape): a malformed request is a bug in the test, and may abort.
int main() {
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << baton::Answer(baton::ParseJson(line).value()).dump() << '\n' << std::flush;
  }
}
