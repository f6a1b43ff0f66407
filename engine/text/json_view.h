// Typed reads of a tokenizer's JSON, with errors that name the field.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json.h"

namespace baton {

// A missing field reads as null. The value, and the keys that lead to it, must outlive the view.
class JsonView {
 public:
  JsonView(const Json* value, std::string_view name) : value_(value), name_(name) {}

  // Linear in the number of keys. Null if this is not an object.
  JsonView operator[](std::string_view key) const;

  // The key that holds this value, or the array that it is in.
  std::string_view name() const { return name_; }

  bool is_null() const;
  bool is_string() const;
  bool is_array() const;
  bool is_object() const;

  absl::StatusOr<std::string_view> String() const;
  absl::StatusOr<std::string_view> StringOr(std::string_view if_null) const;
  absl::StatusOr<std::string_view> OneCharacter() const;
  absl::StatusOr<bool> BoolOr(bool if_null) const;
  absl::StatusOr<double> NumberOr(double if_null) const;
  // An integer from 0 to `max`.
  absl::StatusOr<int32_t> Index(int32_t max) const;
  absl::StatusOr<std::vector<JsonView>> Elements() const;
  absl::StatusOr<std::vector<JsonView>> Members() const;

  // The steps of a pipeline stage: none for null, those under `list_key` for a "Sequence" at any depth, and
  // otherwise this one.
  absl::StatusOr<std::vector<JsonView>> Steps(std::string_view list_key) const;

  // "<name> must be <expected>, not <this value>".
  absl::Status Mismatch(std::string_view expected) const;

 private:
  const Json* value_;
  std::string_view name_;
};

// The error for a value outside the `supported` ones.
absl::Status Unsupported(std::string_view what, std::string_view value, std::string_view supported);

}  // namespace baton
