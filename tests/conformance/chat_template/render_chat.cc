// Renders chat templates for the Python tests. Each line of standard input is a JSON object with `folder`,
// perhaps `template`, and ChatInput's members. Each gets one line back: {"prompt", "parts"}, {"load_error"}
// or {"error"}.
#include <iostream>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>

#include "base/json.h"
#include "engine/text/jinja/chat_template.h"

namespace baton {
namespace {

// Loads the request's template, unless the request before named the same one.
const absl::StatusOr<ChatTemplate>& Template(const Json& request) {
  static std::pair<std::string, std::optional<std::string>> loaded_from;
  static absl::StatusOr<ChatTemplate> loaded;
  decltype(loaded_from) source = {request.at("folder").get<std::string>(), std::nullopt};
  if (request.contains("template")) source.second = request.at("template").get<std::string>();
  if (source != loaded_from) loaded = ChatTemplate::Load(source.first, source.second);
  loaded_from = std::move(source);
  return loaded;
}

Json Answer(const Json& request) {
  const auto member = [&](const char* name) { return request.contains(name) ? &request.at(name) : nullptr; };
  const absl::StatusOr<ChatTemplate>& chat = Template(request);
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
