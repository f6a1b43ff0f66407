#include "engine/text/jinja/chat_template.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/numbers.h"
#include "base/status.h"
#include "engine/text/jinja/analysis.h"
#include "engine/text/jinja/budget.h"
#include "engine/text/jinja/error.h"
#include "engine/text/jinja/interpreter.h"
#include "engine/text/jinja/json_value.h"
#include "engine/text/jinja/model_files.h"
#include "engine/text/jinja/parser.h"
#include "engine/text/jinja/unicode.h"

namespace baton {
namespace {

using jinja::Entry;
using jinja::Fail;
using jinja::Node;
using jinja::Value;

constexpr size_t kMaxTemplateBytes = size_t{1} << 20;
// A template may quote a whole message in its exception.
constexpr size_t kMaxErrorCharacters = 2'000;
// Appended to the last message to find its end in the output. Its space shows whether the template trims.
constexpr std::string_view kContinueMark = "CONTINUE_FINAL_MESSAGE_TAG ";

absl::StatusOr<Node> Compile(const jinja::TemplateSource& source) {
  if (source.text.size() > kMaxTemplateBytes) {
    return InvalidArgument("the chat template in ", source.origin, " has ",
                           WithCommas(std::ssize(source.text)), " bytes but the limit is ",
                           HumanBytes(kMaxTemplateBytes));
  }
  try {
    Node root = jinja::Parse(source.text);
    jinja::CheckSupported(root);
    return root;
  } catch (const jinja::Error& error) {
    return InvalidArgument("the chat template in ", source.origin, ", line ", error.line, ": ", error.message,
                           "; pass a template without this in --chat-template");
  }
}

absl::Status ToStatus(const jinja::Error& error) {
  const std::string_view message = jinja::FirstCharacters(error.message, kMaxErrorCharacters);
  if (error.raised_by_template) return InvalidArgument("the chat template refused the request: ", message);
  if (error.line == 0) return InvalidArgument(message);
  return InvalidArgument("the chat template failed at line ", error.line, ": ", message);
}

Value ValueOf(const Json* json) { return json == nullptr ? Value() : jinja::FromJson(*json); }

bool IsListOfDicts(const Value& value) {
  return value.has_items() && std::ranges::all_of(value.items(), &Value::is_dict);
}

Value WithMember(const Value& dict, const Value& key, Value value) {
  std::vector<Entry> entries(dict.entries().begin(), dict.entries().end());
  SetEntry(entries, key, std::move(value));
  return Value::Dict(std::move(entries));
}

Value WithItem(const Value& list, size_t index, Value item) {
  std::vector<Value> items(list.items().begin(), list.items().end());
  items[index] = std::move(item);
  return Value::List(std::move(items));
}

// Appends kContinueMark to a content's last text, and returns that text in `unmarked`.
Value MarkContent(const Value& content, Value& unmarked) {
  if (content.is_string()) {
    unmarked = content;
    return Value::String(absl::StrCat(content.text(), kContinueMark));
  }
  const Value key = Value::String("text");
  for (size_t i = IsListOfDicts(content) ? content.items().size() : 0; i-- > 0;) {
    const Value& part = content.items()[i];
    const Value* text = part.Find(key);
    if (text != nullptr && text->is_string()) {
      return WithItem(content, i, WithMember(part, key, MarkContent(*text, unmarked)));
    }
  }
  Fail("continue_final_message is set but the last message has no text to continue");
}

Value MarkLastMessage(const Value& messages, Value& unmarked) {
  const Value key = Value::String("content");
  const Value& last = messages.items().back();
  const Value* content = last.Find(key);
  Value marked = MarkContent(content != nullptr ? *content : Value(), unmarked);
  return WithItem(messages, messages.items().size() - 1, WithMember(last, key, std::move(marked)));
}

std::string CutAtMark(std::string_view prompt, std::string_view unmarked) {
  const size_t mark = prompt.rfind(jinja::StripRight(kContinueMark));
  if (mark == std::string_view::npos ||
      jinja::Find(prompt, jinja::StripRight(jinja::StripLeft(unmarked))) == std::string_view::npos) {
    Fail("continue_final_message is set but the chat template drops or changes the last message's text");
  }
  const std::string_view head = prompt.substr(0, mark);
  return std::string(prompt.substr(mark).starts_with(kContinueMark) ? head : jinja::StripRight(head));
}

std::vector<Entry> RequestVariables(const Value& messages, const Value& tools, bool add_generation_prompt) {
  return {{Value::String("messages"), messages},
          {Value::String("tools"), tools},
          {Value::String("add_generation_prompt"), Value::Bool(add_generation_prompt)}};
}

// Adds the request's own variables, then those that they may hide: a name's first entry is the one found.
void AddOtherVariables(const Value& kwargs, const std::vector<Entry>& special_tokens,
                       std::vector<Entry>& variables) {
  if (!kwargs.is_none() && !kwargs.is_dict()) Fail("chat_template_kwargs must be an object");
  if (kwargs.is_dict()) {
    for (const Entry& variable : variables) {
      if (kwargs.Find(variable.key) == nullptr) continue;
      Fail("chat_template_kwargs cannot set '", variable.key.text(), "'; use the request's own field");
    }
    for (const Entry& entry : kwargs.entries()) variables.push_back(entry);
  }
  for (const Entry& token : special_tokens) variables.push_back(token);
  variables.push_back({Value::String("documents"), Value()});
}

}  // namespace

struct ChatTemplate::Compiled {
  static absl::StatusOr<Compiled> From(jinja::ModelFiles files);

  // Throws Error.
  std::string Render(const ChatInput& input) const;

  // Whether a conversation of plain strings reaches the prompt.
  bool TakesStrings(const Node& root) const;

  std::optional<Node> standard;
  std::optional<Node> tool_use;  // Preferred for a request with tools.
  std::vector<Entry> special_tokens;
  ContentFormat content_format = ContentFormat::kString;
  std::string source;
};

absl::StatusOr<ChatTemplate::Compiled> ChatTemplate::Compiled::From(jinja::ModelFiles files) {
  Compiled compiled{.special_tokens = std::move(files.special_tokens)};
  for (const jinja::TemplateSource& source : files.templates) {
    if (source.name != "default" && source.name != "tool_use") continue;
    ABSL_ASSIGN_OR_RETURN(Node root, Compile(source));
    compiled.source += source.text;
    (source.name == "default" ? compiled.standard : compiled.tool_use) = std::move(root);
  }
  if (!compiled.standard && !compiled.tool_use) {
    return absl::NotFoundError("the model has no chat template; pass one in --chat-template");
  }
  // Many templates loop over parts for some roles only, so strings are safer wherever they work. One format
  // has to serve both templates, and each can print a string.
  const auto takes_parts = [&](const std::optional<Node>& root) {
    return !root || (jinja::LoopsOverContent(*root) && !compiled.TakesStrings(*root));
  };
  if (takes_parts(compiled.standard) && takes_parts(compiled.tool_use)) {
    compiled.content_format = ContentFormat::kParts;
  }
  return compiled;
}

bool ChatTemplate::Compiled::TakesStrings(const Node& root) const {
  constexpr std::string_view kProbe = "Is this one string?";
  const jinja::Budget budget;
  const Value message = Value::Dict(
      {{Value::String("role"), Value::String("user")}, {Value::String("content"), Value::String(kProbe)}});
  std::vector<Entry> variables = RequestVariables(Value::List({message}), {}, /*add_generation_prompt=*/true);
  AddOtherVariables({}, special_tokens, variables);
  try {
    return jinja::Interpret(root, std::move(variables)).find(kProbe) != std::string::npos;
  } catch (const jinja::Error&) {
    return false;
  }
}

std::string ChatTemplate::Compiled::Render(const ChatInput& input) const {
  const jinja::Budget budget;
  Value messages = ValueOf(input.messages);
  const Value tools = ValueOf(input.tools);
  if (!IsListOfDicts(messages) || messages.items().empty())
    Fail("messages must be a non-empty array of objects");
  if (!tools.is_none() && !IsListOfDicts(tools)) Fail("tools must be an array of objects");
  if (input.continue_final_message && input.add_generation_prompt) {
    Fail("continue_final_message and add_generation_prompt cannot both be true; set one to false");
  }
  const std::optional<Node>& root = tool_use && !tools.is_none() ? tool_use : standard;
  if (!root) Fail("the model has a chat template only for requests with tools; pass one in --chat-template");

  Value continued_text;
  if (input.continue_final_message) messages = MarkLastMessage(messages, continued_text);
  std::vector<Entry> variables = RequestVariables(messages, tools, input.add_generation_prompt);
  AddOtherVariables(ValueOf(input.chat_template_kwargs), special_tokens, variables);
  std::string prompt = jinja::Interpret(*root, std::move(variables));
  if (input.continue_final_message) return CutAtMark(prompt, continued_text.text());
  return prompt;
}

ChatTemplate::ChatTemplate(std::shared_ptr<const Compiled> compiled) : compiled_(std::move(compiled)) {}

absl::StatusOr<ChatTemplate> ChatTemplate::Load(const std::filesystem::path& folder,
                                                std::optional<std::string_view> override_template) {
  try {
    ABSL_ASSIGN_OR_RETURN(jinja::ModelFiles files, jinja::ReadModelFiles(folder, override_template));
    ABSL_ASSIGN_OR_RETURN(Compiled compiled, Compiled::From(std::move(files)));
    return ChatTemplate(std::make_shared<const Compiled>(std::move(compiled)));
  } catch (const jinja::Error& error) {
    return InvalidArgument("cannot read the tokenizer's settings in ", folder.string(), ": ", error.message);
  }
}

absl::StatusOr<std::string> ChatTemplate::Render(const ChatInput& input) const {
  try {
    return compiled_->Render(input);
  } catch (const jinja::Error& error) {
    return ToStatus(error);
  }
}

ContentFormat ChatTemplate::content_format() const { return compiled_->content_format; }

const std::string& ChatTemplate::source() const { return compiled_->source; }

}  // namespace baton
