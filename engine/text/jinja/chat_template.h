// A model's chat template: turns a conversation into the prompt that transformers' apply_chat_template gives.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/json.h"

namespace baton {

// What a template is given. The values are borrowed for the call; a null pointer and a JSON null both mean
// "absent". They reach the template as they are, so the caller decides the form of `content` and parses a
// tool call's `arguments`.
struct ChatInput {
  const Json* messages = nullptr;  // A non-empty array of objects.
  const Json* tools = nullptr;     // An array of objects.
  // An object of further variables, such as enable_thinking. It may replace a special token or `documents`,
  // but not the other members of this struct.
  const Json* chat_template_kwargs = nullptr;
  bool add_generation_prompt = true;
  // Ends the prompt right after the last message's text. Excludes add_generation_prompt.
  bool continue_final_message = false;
};

// The form in which a template expects a message's `content`.
enum class ContentFormat {
  kString,  // "hello"
  kParts,   // [{"type": "text", "text": "hello"}]
};

// Immutable: copies are cheap, and any number of threads may render at once.
class ChatTemplate {
 public:
  // Reads the template and the special tokens from a model's folder. `override_template` is --chat-template:
  // a file's path, or the template's text. The error is NotFound if, and only if, the model has no template
  // and none is given; an unsupported construct is InvalidArgument, and is named with its line.
  static absl::StatusOr<ChatTemplate> Load(const std::filesystem::path& folder,
                                           std::optional<std::string_view> override_template = std::nullopt);

  // Every error is InvalidArgument and fit to show to the client: the template's own raise_exception, a fault
  // such as adding a string to none, or a limit on steps, depth or size.
  absl::StatusOr<std::string> Render(const ChatInput& input) const;

  // kParts if the template loops over a message's content.
  ContentFormat content_format() const;
  // The text of the template, or of both if there is one for tools.
  const std::string& source() const;

 private:
  struct Compiled;

  explicit ChatTemplate(std::shared_ptr<const Compiled> compiled);

  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace baton
