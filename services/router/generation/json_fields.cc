#include "services/router/generation/json_fields.h"

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/status.h"

namespace baton::router {
namespace {

// Never quotes a string or a container, which may be huge.
std::string Describe(const Json& value) {
  if (value.is_string()) return "a string";
  if (value.is_array()) return value.empty() ? "an empty array" : "an array";
  if (value.is_object()) return "an object";
  return value.dump();
}

std::optional<int> AsInt(const Json& value) {
  if (!value.is_number()) return std::nullopt;
  const auto number = value.get<double>();
  const bool fits = number >= std::numeric_limits<int>::min() && number <= std::numeric_limits<int>::max();
  if (!fits || number != std::trunc(number)) return std::nullopt;
  return static_cast<int>(number);
}

}  // namespace

absl::Status WrongType(std::string_view name, const Json& value, std::string_view expected) {
  return InvalidArgument(name, " is ", Describe(value), " but must be ", expected);
}

absl::Status Convert(const Json& value, std::string_view name, bool& out) {
  if (!value.is_boolean()) return WrongType(name, value, "true or false");
  out = value.get<bool>();
  return absl::OkStatus();
}

absl::Status Convert(const Json& value, std::string_view name, int& out) {
  const std::optional<int> number = AsInt(value);
  if (!number) return WrongType(name, value, "a 32-bit integer");
  out = *number;
  return absl::OkStatus();
}

absl::Status Convert(const Json& value, std::string_view name, uint64_t& out) {
  if (value.is_number_integer()) {
    out = value.get<uint64_t>();
  } else if (const std::optional<int> number = AsInt(value)) {
    out = static_cast<uint64_t>(*number);
  } else {
    return WrongType(name, value, "a 64-bit integer");
  }
  return absl::OkStatus();
}

absl::Status Convert(const Json& value, std::string_view name, float& out) {
  if (!value.is_number()) return WrongType(name, value, "a number");
  const auto number = value.get<double>();
  if (std::abs(number) > std::numeric_limits<float>::max()) return WrongType(name, value, "a 32-bit float");
  out = static_cast<float>(number);
  return absl::OkStatus();
}

absl::Status Convert(const Json& value, std::string_view name, std::string& out) {
  if (!value.is_string()) return WrongType(name, value, "a string");
  out = value.get_ref<const std::string&>();
  return absl::OkStatus();
}

absl::Status Convert(const Json& value, std::string_view name, std::vector<TokenId>& out) {
  if (!value.is_array()) return WrongType(name, value, "an array of token ids");
  out.clear();
  out.reserve(value.size());
  for (const Json& element : value) {
    const std::optional<int> token = AsInt(element);
    if (!token) return WrongType(absl::StrCat(name, "[", out.size(), "]"), element, "a token id");
    out.push_back(*token);
  }
  return absl::OkStatus();
}

JsonFields::JsonFields(const Json& object, std::string path) : object_(object), path_(std::move(path)) {
  if (!object.is_object()) status_ = WrongType(path_.empty() ? "the body" : path_, object, "an object");
}

const Json* JsonFields::Find(std::string_view name) const {
  const auto member = object_.find(name);
  return member == object_.end() || member->is_null() ? nullptr : &*member;
}

const Json* JsonFields::Require(std::string_view name) {
  const Json* value = Find(name);
  if (value == nullptr) Check(InvalidArgument(Path(name), " is missing"));
  return value;
}

std::string JsonFields::Path(std::string_view name) const {
  return path_.empty() ? std::string(name) : absl::StrCat(path_, ".", name);
}

}  // namespace baton::router
