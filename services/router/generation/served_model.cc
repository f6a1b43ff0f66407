#include "services/router/generation/served_model.h"

#include <algorithm>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <utility>
#include <variant>

#include "base/json.h"
#include "base/numbers.h"
#include "base/status.h"
#include "services/router/generation/json_fields.h"
#include "services/router/generation/outcome.h"

namespace baton::router {
namespace {

template <typename T>
absl::StatusOr<std::optional<T>> UnlessMissing(absl::StatusOr<T> loaded) {
  if (loaded.ok()) return std::optional<T>(*std::move(loaded));
  if (absl::IsNotFound(loaded.status())) return std::optional<T>();
  return loaded.status();
}

// Some chat models name the token that ends a turn only in tokenizer_config.json.
std::optional<TokenId> ReadEosToken(const std::filesystem::path& folder, const Tokenizer& tokenizer) {
  const absl::StatusOr<Json> config = ReadJsonFile(folder / "tokenizer_config.json");
  const Json* token = config.ok() ? JsonFields(*config).Find("eos_token") : nullptr;
  if (token != nullptr && token->is_object()) token = JsonFields(*token).Find("content");
  if (token == nullptr || !token->is_string()) return std::nullopt;
  return tokenizer.FindToken(token->get_ref<const std::string&>());
}

// Whatever is missing or of another type is left as it is.
void ReadConfigFacts(const std::filesystem::path& folder, ServedModel& model) {
  const Json config = ReadJsonFile(folder / "config.json").value_or(Json());
  JsonFields fields(config);
  fields.Read("model_type", model.model_type);
  fields.Read("bos_token_id", model.bos_token_id);
  fields.Read("pad_token_id", model.pad_token_id);
  const Json* names = fields.Find("architectures");
  if (names == nullptr) return;
  for (const Json& name : *names) {
    if (name.is_string()) model.architectures.push_back(name.get<std::string>());
  }
}

absl::StatusOr<std::vector<TokenId>> EncodeText(const Tokenizer& tokenizer, std::string_view text,
                                                bool add_special_tokens, std::optional<int> max_model_len) {
  if (max_model_len && std::ssize(text) > *max_model_len * tokenizer.max_bytes_per_token()) {
    return InvalidArgument("prompt has ", HumanBytes(text.size()),
                           " of text, which is far more tokens than --max-model-len, ",
                           WithCommas(*max_model_len), "; shorten it");
  }
  return tokenizer.Encode(text, add_special_tokens);
}

}  // namespace

absl::StatusOr<ServedModel> ServedModel::Load(const std::filesystem::path& folder, std::string root,
                                              std::vector<std::string> names,
                                              const std::optional<std::string>& chat_template_override) {
  if (names.empty()) names.push_back(root);
  ServedModel model{.root = std::move(root), .names = std::move(names)};
  ABSL_ASSIGN_OR_RETURN(model.defaults, LoadGenerationConfig(folder));
  ABSL_ASSIGN_OR_RETURN(model.tokenizer, UnlessMissing(Tokenizer::Load(folder)));
  ABSL_ASSIGN_OR_RETURN(model.chat_template,
                        UnlessMissing(ChatTemplate::Load(folder, chat_template_override)));

  std::vector<TokenId>& eos = model.defaults.eos_token_ids;
  const std::optional<TokenId> token =
      model.tokenizer ? ReadEosToken(folder, *model.tokenizer) : std::nullopt;
  if (token && std::ranges::count(eos, *token) == 0) eos.push_back(*token);

  ReadConfigFacts(folder, model);
  if (model.tokenizer && model.chat_template) {
    model.output_format = DetectOutputFormat(
        model.chat_template->source(), model.model_type,
        [&](std::string_view spelling) { return model.tokenizer->FindToken(spelling).has_value(); });
  }
  return model;
}

absl::StatusOr<const Tokenizer*> ServedModel::RequireTokenizer(std::string_view feature) const {
  if (tokenizer) return &*tokenizer;
  return InvalidArgument(feature, " needs a tokenizer but ", root,
                         " has no tokenizer.json; it can only work on token ids");
}

absl::StatusOr<std::vector<TokenId>> ServedModel::Encode(const Prompt& prompt,
                                                         std::optional<bool> add_special_tokens,
                                                         std::optional<int> max_model_len) const {
  if (const auto* tokens = std::get_if<std::vector<TokenId>>(&prompt)) return *tokens;
  const auto* text = std::get_if<std::string>(&prompt);
  ABSL_ASSIGN_OR_RETURN(const Tokenizer* encoder,
                        RequireTokenizer(text != nullptr ? "a text prompt" : "chat"));
  if (text != nullptr) return EncodeText(*encoder, *text, add_special_tokens.value_or(true), max_model_len);

  if (!chat_template) {
    return InvalidArgument(root,
                           " has no chat template; send a prompt instead of messages, or restart the "
                           "router with --chat-template");
  }
  const absl::StatusOr<std::string> rendered = std::get<Conversation>(prompt).Render(*chat_template);
  // A template may put whatever it likes in its errors.
  if (!rendered.ok()) return MarkAsQuoting(rendered.status());
  return EncodeText(*encoder, *rendered, add_special_tokens.value_or(false), max_model_len);
}

}  // namespace baton::router
