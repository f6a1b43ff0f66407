#include "engine/text/jinja/model_files.h"

#include <system_error>
#include <utility>

#include "base/file.h"
#include "base/status.h"
#include "engine/text/jinja/built_in_templates.h"
#include "engine/text/jinja/json_value.h"

namespace baton::jinja {
namespace {

namespace fs = std::filesystem;
using Templates = std::vector<TemplateSource>;

// None, unless `value` is a dict with this key.
Value Member(const Value& value, std::string_view key) {
  const Value* member = value.is_dict() ? value.Find(Value::String(key)) : nullptr;
  return member != nullptr ? *member : Value();
}

// A token is a string, or an object whose `content` is one. A null takes back an earlier file's token.
void SetToken(const Entry& entry, std::vector<Entry>& tokens) {
  const Value text = entry.value.is_dict() ? Member(entry.value, "content") : entry.value;
  if (text.is_string()) SetEntry(tokens, entry.key, text);
  if (text.is_none()) std::erase_if(tokens, [&](const Entry& token) { return Equal(token.key, entry.key); });
}

void AddSpecialTokens(const Value& config, std::vector<Entry>& tokens) {
  for (const Entry& entry : config.entries()) {
    if (entry.key.text().ends_with("_token")) SetToken(entry, tokens);
  }
  if (const Value extra = Member(config, "extra_special_tokens"); extra.is_dict()) {
    for (const Entry& entry : extra.entries()) SetToken(entry, tokens);
  }
}

absl::Status AddTemplateFile(std::string name, const fs::path& path, Templates& templates) {
  absl::StatusOr<std::string> text = ReadTextFile(path);
  if (!text.ok()) return absl::IsNotFound(text.status()) ? absl::OkStatus() : text.status();
  templates.push_back({std::move(name), path.string(), *std::move(text)});
  return absl::OkStatus();
}

// A config's chat_template is one template, or a list of named ones.
absl::Status AddConfigTemplates(const Value& config, const fs::path& path, Templates& templates) {
  const Value field = Member(config, "chat_template");
  if (field.is_none()) return absl::OkStatus();
  if (field.is_string()) {
    templates.push_back({"default", path.string(), std::string(field.text())});
    return absl::OkStatus();
  }
  for (const Value& item : field.has_items() ? field.items() : std::span(&field, 1)) {
    const Value name = Member(item, "name");
    const Value text = Member(item, "template");
    if (!name.is_string() || !text.is_string()) {
      return InvalidArgument(
          path.string(), ": chat_template must be a string, or a list of objects with a name and a template");
    }
    templates.push_back({std::string(name.text()), absl::StrCat(path.string(), " (", name.text(), ")"),
                         std::string(text.text())});
  }
  return absl::OkStatus();
}

// The first of the four places that has any template hides the others.
absl::StatusOr<Templates> FindTemplates(const fs::path& folder, const Value& tokenizer_config) {
  Templates templates;
  ABSL_RETURN_IF_ERROR(AddTemplateFile("default", folder / "chat_template.jinja", templates));
  ABSL_RETURN_IF_ERROR(
      AddTemplateFile("tool_use", folder / "additional_chat_templates/tool_use.jinja", templates));
  if (!templates.empty()) return templates;
  ABSL_RETURN_IF_ERROR(AddConfigTemplates(tokenizer_config, folder / "tokenizer_config.json", templates));
  if (!templates.empty()) return templates;
  ABSL_ASSIGN_OR_RETURN(const Value processor_config, ReadOptionalJsonObject(folder / "chat_template.json"));
  ABSL_RETURN_IF_ERROR(AddConfigTemplates(processor_config, folder / "chat_template.json", templates));
  if (!templates.empty()) return templates;
  ABSL_ASSIGN_OR_RETURN(const Value config, ReadOptionalJsonObject(folder / "config.json"));
  const Value model_type = Member(config, "model_type");
  if (auto text = BuiltInTemplate(model_type.is_string() ? model_type.text() : ""))
    templates.push_back({"default", "Baton", *std::move(text)});
  return templates;
}

absl::StatusOr<Templates> ReadOverride(std::string_view given) {
  Templates templates;
  if (std::error_code ignored; fs::exists(given, ignored)) {
    ABSL_RETURN_IF_ERROR(AddTemplateFile("default", given, templates));
  } else if (given.find_first_of("{}\n") != std::string_view::npos) {
    templates.push_back({"default", "--chat-template", std::string(given)});
  }
  // A mistyped path would otherwise become the prompt of every request.
  if (templates.empty()) {
    return InvalidArgument("--chat-template '", given,
                           "' is neither a file nor a Jinja template; check the path");
  }
  return templates;
}

}  // namespace

absl::StatusOr<ModelFiles> ReadModelFiles(const fs::path& folder,
                                          std::optional<std::string_view> override_template) {
  ModelFiles files;
  ABSL_ASSIGN_OR_RETURN(const Value config, ReadOptionalJsonObject(folder / "tokenizer_config.json"));
  AddSpecialTokens(config, files.special_tokens);
  // A config that is new enough to list its added tokens supersedes special_tokens_map.json.
  if (Member(config, "added_tokens_decoder").is_none()) {
    ABSL_ASSIGN_OR_RETURN(const Value map, ReadOptionalJsonObject(folder / "special_tokens_map.json"));
    AddSpecialTokens(map, files.special_tokens);
  }
  ABSL_ASSIGN_OR_RETURN(files.templates,
                        override_template ? ReadOverride(*override_template) : FindTemplates(folder, config));
  return files;
}

}  // namespace baton::jinja
