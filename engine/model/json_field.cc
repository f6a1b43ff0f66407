#include "engine/model/json_field.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/file.h"
#include "base/numbers.h"
#include "base/status.h"

namespace baton {
namespace {

std::string Show(const Json* value) {
  constexpr size_t kMaxShown = 80;
  if (value == nullptr) return "missing";
  const std::string text = value->dump(-1, ' ', /*ensure_ascii=*/true);
  return text.size() <= kMaxShown ? text : absl::StrCat(std::string_view(text).substr(0, kMaxShown), "...");
}

// Python writes a computed size as 4096.0.
std::optional<int64_t> AsInteger(const Json& value) {
  constexpr double kLargestExact = 0x1p53;
  if (!value.is_number()) return std::nullopt;
  const auto number = value.get<double>();
  if (std::abs(number) >= kLargestExact || number != std::floor(number)) return std::nullopt;
  return static_cast<int64_t>(number);
}

}  // namespace

struct JsonField::Document {  // NOLINT(bugprone-exception-escape): Json's destructor allocates.
  Json root;
  std::string source;
  absl::Status status;
};

JsonField::JsonField(std::shared_ptr<Document> document, const Json* value, std::string path, std::string key)
    : document_(std::move(document)), value_(value), path_(std::move(path)), key_(std::move(key)) {}

absl::StatusOr<JsonField> JsonField::Parse(std::string_view text, std::string source) {
  absl::StatusOr<Json> root = ParseJson(text);
  if (!root.ok()) return WithContext(root.status(), source);
  if (!root->is_object())
    return InvalidArgument(source, ": expected a JSON object, but found ", Show(&*root));
  auto document = std::make_shared<Document>(*std::move(root), std::move(source));
  return JsonField(document, &document->root, "", "");
}

absl::StatusOr<JsonField> JsonField::Read(const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    return InvalidArgument(path.string(), " is in UTF-16; save it as UTF-8");
  }
  return Parse(text, path.string());
}

const absl::Status& JsonField::status() const { return document_->status; }

void JsonField::Reject(std::string_view reason, absl::StatusCode code) const {
  if (!status().ok()) return;
  document_->status = {code,
                       absl::StrCat(document_->source, ": ", path_, " is ", Show(value_), ", but ", reason)};
}

bool JsonField::is_set() const { return exists() && !value_->is_null(); }

bool JsonField::is_list() const { return exists() && value_->is_array(); }

bool JsonField::is_string() const { return exists() && value_->is_string(); }

JsonField JsonField::Child(const Json* value, std::string_view key) const {
  return {document_, value, absl::StrCat(path_, path_.empty() ? "" : ".", key), std::string(key)};
}

JsonField JsonField::operator[](std::string_view key) const {
  if (!is_set()) return Child(nullptr, key);
  if (!value_->is_object()) Reject("must be an object");
  const auto member = value_->find(key);
  return Child(member == value_->end() ? nullptr : &*member, key);
}

std::vector<JsonField> JsonField::Members() const {
  std::vector<JsonField> members;
  if (!is_set()) return members;
  if (!value_->is_object()) {
    Reject("must be an object");
    return members;
  }
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>())
    members.push_back(Child(&value, key));
  return members;
}

std::vector<JsonField> JsonField::Items() const {
  std::vector<JsonField> items;
  if (!is_set()) return items;
  if (!is_list()) {
    Reject("must be a list");
    return items;
  }
  for (const Json& item : *value_) {
    items.push_back({document_, &item, absl::StrCat(path_, "[", items.size(), "]"), ""});
  }
  return items;
}

bool JsonField::Bool(bool fallback) const {
  if (!is_set()) return fallback;
  if (value_->is_boolean()) return value_->get<bool>();
  Reject("must be true or false");
  return fallback;
}

std::string JsonField::String(const std::optional<std::string>& fallback) const {
  if (!is_set() && fallback) return *fallback;
  if (is_set() && value_->is_string()) return value_->get<std::string>();
  Reject("must be a string");
  return "";
}

int64_t JsonField::Int64(int64_t min, int64_t max, std::optional<int64_t> fallback) const {
  const std::optional<int64_t> integer = is_set() ? AsInteger(*value_) : fallback;
  if (integer && *integer >= min && *integer <= max) return *integer;
  Reject(absl::StrCat("must be a whole number from ", WithCommas(min), " to ", WithCommas(max)));
  return min;
}

int JsonField::Int(int min, int max, std::optional<int> fallback) const {
  return static_cast<int>(Int64(min, max, fallback));
}

double JsonField::Number(double min, double max, std::optional<double> fallback) const {
  if (!is_set() && fallback) return *fallback;
  if (is_set() && value_->is_number()) {
    const auto number = value_->get<double>();
    if (number >= min && number <= max) return number;
  }
  Reject(absl::StrCat("must be a number from ", min, " to ", max));
  return min;
}

}  // namespace baton
