#include "engine/text/normalizer.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include "base/numbers.h"
#include "base/status.h"
#include "engine/text/regex.h"
#include "engine/text/unicode.h"
#include "engine/text/utf8.h"

namespace baton {

absl::StatusOr<Normalizer> Normalizer::FromJson(JsonView json) {
  Normalizer normalizer;
  ABSL_ASSIGN_OR_RETURN(const std::vector<JsonView> steps, json.Steps("normalizers"));
  for (const JsonView step : steps) ABSL_RETURN_IF_ERROR(normalizer.AddStep(step));
  return normalizer;
}

absl::StatusOr<Normalizer::Text> Normalizer::Normalize(std::string_view text) const {
  Text result{std::string(text)};
  for (const auto& step : steps_) ABSL_RETURN_IF_ERROR(step(result));
  return result;
}

absl::Status Normalizer::AddStep(JsonView json) {
  ABSL_ASSIGN_OR_RETURN(const std::string_view type, json["type"].String());
  if (type == "Prepend") return AddPrepend(json);
  if (type == "Replace") return AddReplace(json);
  if (type == "Strip") return AddStrip(json);
  if (type == "Lowercase") {
    AddMapping(ToLowercase);
  } else if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    const NormalForm form{.compatibility = type[2] == 'K', .composed = type.back() == 'C'};
    AddMapping([form](std::string_view text) { return ToNormalForm(text, form); });
  } else {
    return Unsupported("type", type, "NFC, NFD, NFKC, NFKD, Lowercase, Prepend, Replace, Strip and Sequence");
  }
  return absl::OkStatus();
}

absl::Status Normalizer::AddPrepend(JsonView json) {
  ABSL_ASSIGN_OR_RETURN(const std::string_view prefix, json["prepend"].String());
  steps_.emplace_back([prefix = std::string(prefix)](Text& text) {
    if (!text.bytes.empty()) text.bytes.insert(0, prefix);
    return absl::OkStatus();
  });
  return absl::OkStatus();
}

absl::Status Normalizer::AddReplace(JsonView json) {
  ABSL_ASSIGN_OR_RETURN(const Regex pattern, Regex::FromJson(json["pattern"]));
  ABSL_ASSIGN_OR_RETURN(const std::string_view content, json["content"].String());
  ABSL_ASSIGN_OR_RETURN(const std::string_view literal, json["pattern"]["String"].StringOr(""));
  if (!literal.empty() && !content.empty()) AllowShrinkage(CeilDiv(std::ssize(literal), std::ssize(content)));

  steps_.emplace_back([pattern, content = std::string(content)](Text& text) -> absl::Status {
    // The library counts a replacement as coming from the last character that it replaces.
    ABSL_ASSIGN_OR_RETURN(const std::optional<std::string_view> first, pattern.Find(text.bytes));
    if (!first) return absl::OkStatus();
    if (first->data() == text.bytes.data() && CountCharacters(*first) > (content.empty() ? 0 : 1)) {
      text.keeps_start = false;
    }
    ABSL_ASSIGN_OR_RETURN(text.bytes, pattern.ReplaceAll(text.bytes, content));
    return absl::OkStatus();
  });
  return absl::OkStatus();
}

absl::Status Normalizer::AddStrip(JsonView json) {
  ABSL_ASSIGN_OR_RETURN(const bool left, json["strip_left"].BoolOr(true));
  ABSL_ASSIGN_OR_RETURN(const bool right, json["strip_right"].BoolOr(true));
  steps_.emplace_back([left, right](Text& text) {
    const size_t leading_bytes = left ? text.bytes.size() - TrimStart(text.bytes).size() : 0;
    if (leading_bytes > 0) text.keeps_start = false;
    text.bytes.erase(0, leading_bytes);
    if (right) text.bytes.resize(TrimEnd(text.bytes).size());
    return absl::OkStatus();
  });
  return absl::OkStatus();
}

void Normalizer::AddMapping(std::function<std::string(std::string_view)> map) {
  // At worst a four-byte letter, such as a mathematical one, becomes ASCII.
  AllowShrinkage(4);
  steps_.emplace_back([map = std::move(map)](Text& text) {
    text.bytes = map(text.bytes);
    return absl::OkStatus();
  });
}

void Normalizer::AllowShrinkage(int64_t factor) {
  max_shrinkage_ = std::min<int64_t>(max_shrinkage_ * factor, std::numeric_limits<int32_t>::max());
}

}  // namespace baton
