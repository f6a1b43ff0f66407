// The part of a model that a router holds: its names, its text and its sampling defaults.
#pragma once

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/ids.h"
#include "engine/model/generation_config.h"
#include "engine/text/jinja/chat_template.h"
#include "engine/text/parsers/formats.h"
#include "engine/text/tokenizer.h"
#include "services/router/generation/generation_request.h"

namespace baton::router {

// Never changed once loaded, so any thread may use it.
struct ServedModel {
  // A missing tokenizer or chat template is not an error; one that is broken is.
  static absl::StatusOr<ServedModel> Load(const std::filesystem::path& folder, std::string root,
                                          std::vector<std::string> names,
                                          const std::optional<std::string>& chat_template_override);

  // What a reply calls the model of a request that has been accepted: an adapter keeps its own name.
  std::string_view ReplyName(std::string_view requested) const {
    return requested.empty() || std::ranges::count(names, requested) > 0 ? std::string_view(names.front())
                                                                         : requested;
  }

  // InvalidArgument, naming `feature`, if there is no tokenizer.
  absl::StatusOr<const Tokenizer*> RequireTokenizer(std::string_view feature) const;

  // Unless told otherwise, adds special tokens to a text but not to a conversation, whose template writes its
  // own. With `max_model_len`, a text that cannot possibly fit is refused without the work of encoding it.
  absl::StatusOr<std::vector<TokenId>> Encode(const Prompt& prompt, std::optional<bool> add_special_tokens,
                                              std::optional<int> max_model_len) const;

  std::string root;                // The source that --model gives.
  std::vector<std::string> names;  // At least one. Replies carry the first.
  GenerationConfig defaults;       // Its end-of-sequence ids include the tokenizer's.
  std::optional<Tokenizer> tokenizer;
  std::optional<ChatTemplate> chat_template;
  OutputFormat output_format;

  // From config.json, for gateways.
  std::string model_type;
  std::vector<std::string> architectures;
  TokenId bos_token_id = 0;
  TokenId pad_token_id = 0;
};

}  // namespace baton::router
