#include "engine/text/json_view.h"

#include <nlohmann/json.hpp>
#include <string>

#include "base/numbers.h"
#include "base/status.h"
#include "engine/text/utf8.h"

namespace baton {
namespace {

std::string Quote(std::string_view text) {
  constexpr size_t kMaxBytes = 80;
  return absl::StrCat("\"", RepairUtf8(text.substr(0, kMaxBytes)), text.size() > kMaxBytes ? "...\"" : "\"");
}

std::string Describe(const Json* value) {
  if (value == nullptr) return "missing";
  if (value->is_string()) return Quote(value->get_ref<const std::string&>());
  if (value->is_number()) return absl::StrCat(value->get<double>());
  if (value->is_null()) return "null";
  return absl::StrCat(value->is_structured() ? "an " : "a ", value->type_name());
}

}  // namespace

JsonView JsonView::operator[](std::string_view key) const {
  if (is_object()) {
    for (const auto& [name, member] : value_->get_ref<const Json::object_t&>()) {
      if (name == key) return {&member, name};
    }
  }
  return {nullptr, key};
}

bool JsonView::is_null() const { return value_ == nullptr || value_->is_null(); }
bool JsonView::is_string() const { return value_ != nullptr && value_->is_string(); }
bool JsonView::is_array() const { return value_ != nullptr && value_->is_array(); }
bool JsonView::is_object() const { return value_ != nullptr && value_->is_object(); }

absl::StatusOr<std::string_view> JsonView::String() const {
  if (!is_string()) return Mismatch("a string");
  return std::string_view(value_->get_ref<const std::string&>());
}

absl::StatusOr<std::string_view> JsonView::StringOr(std::string_view if_null) const {
  if (is_null()) return if_null;
  return String();
}

absl::StatusOr<std::string_view> JsonView::OneCharacter() const {
  ABSL_ASSIGN_OR_RETURN(const std::string_view text, String());
  if (CountCharacters(text) != 1) return Mismatch("one character");
  return text;
}

absl::StatusOr<bool> JsonView::BoolOr(bool if_null) const {
  if (is_null()) return if_null;
  if (!value_->is_boolean()) return Mismatch("true or false");
  return value_->get<bool>();
}

absl::StatusOr<double> JsonView::NumberOr(double if_null) const {
  if (is_null()) return if_null;
  if (!value_->is_number()) return Mismatch("a number");
  return value_->get<double>();
}

absl::StatusOr<int32_t> JsonView::Index(int32_t max) const {
  if (is_null() || !value_->is_number_unsigned() || value_->get<uint64_t>() > static_cast<uint64_t>(max)) {
    return Mismatch(absl::StrCat("an integer from 0 to ", WithCommas(max)));
  }
  return value_->get<int32_t>();
}

absl::StatusOr<std::vector<JsonView>> JsonView::Elements() const {
  if (!is_array()) return Mismatch("an array");
  std::vector<JsonView> elements;
  elements.reserve(value_->size());
  for (const Json& element : value_->get_ref<const Json::array_t&>()) elements.emplace_back(&element, name_);
  return elements;
}

absl::StatusOr<std::vector<JsonView>> JsonView::Members() const {
  if (!is_object()) return Mismatch("an object");
  std::vector<JsonView> members;
  members.reserve(value_->size());
  for (const auto& [name, member] : value_->get_ref<const Json::object_t&>())
    members.emplace_back(&member, name);
  return members;
}

absl::StatusOr<std::vector<JsonView>> JsonView::Steps(std::string_view list_key) const {
  std::vector<JsonView> steps;
  if (is_null()) return steps;
  if (!is_object()) return Mismatch("an object");
  ABSL_ASSIGN_OR_RETURN(const std::string_view type, (*this)["type"].String());
  if (type != "Sequence") return std::vector<JsonView>{*this};

  ABSL_ASSIGN_OR_RETURN(const std::vector<JsonView> children, (*this)[list_key].Elements());
  for (const JsonView child : children) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<JsonView> nested, child.Steps(list_key));
    steps.insert(steps.end(), nested.begin(), nested.end());
  }
  return steps;
}

absl::Status JsonView::Mismatch(std::string_view expected) const {
  return InvalidArgument(Quote(name_), " must be ", expected, ", not ", Describe(value_));
}

absl::Status Unsupported(std::string_view what, std::string_view value, std::string_view supported) {
  return InvalidArgument(what, " ", Quote(value), " is not supported; Baton supports ", supported);
}

}  // namespace baton
