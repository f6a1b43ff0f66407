// Typed reads from a model's JSON files, which hold dozens of fields that can each be missing or wrong.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json.h"

namespace baton {

// A place in a document. A read that fails returns a harmless value and records why, so a caller reads all
// that it needs and then checks `status` once. A read with no fallback fails on a field that is not set.
class JsonField {
 public:
  // The document must be an object. `source` names it in errors.
  static absl::StatusOr<JsonField> Parse(std::string_view text, std::string source);
  static absl::StatusOr<JsonField> Read(const std::filesystem::path& path);

  // The first failure anywhere in the document.
  const absl::Status& status() const;
  // Records "SOURCE: FIELD is VALUE, but `reason`".
  void Reject(std::string_view reason, absl::StatusCode code = absl::StatusCode::kInvalidArgument) const;

  const std::string& key() const { return key_; }
  bool exists() const { return value_ != nullptr; }
  bool is_set() const;  // It exists and is not null.
  bool is_list() const;
  bool is_string() const;

  // Each finds nothing in a field that is not set.
  JsonField operator[](std::string_view key) const;
  std::vector<JsonField> Members() const;
  std::vector<JsonField> Items() const;

  // This field if it is set, and otherwise `other`.
  JsonField Or(const JsonField& other) const { return is_set() || !other.is_set() ? *this : other; }

  bool Bool(bool fallback) const;
  std::string String(const std::optional<std::string>& fallback = std::nullopt) const;
  int64_t Int64(int64_t min, int64_t max, std::optional<int64_t> fallback = std::nullopt) const;
  int Int(int min, int max, std::optional<int> fallback = std::nullopt) const;
  double Number(double min, double max, std::optional<double> fallback = std::nullopt) const;

 private:
  struct Document;

  JsonField(std::shared_ptr<Document> document, const Json* value, std::string path, std::string key);

  JsonField Child(const Json* value, std::string_view key) const;

  std::shared_ptr<Document> document_;
  const Json* value_;
  std::string path_;
  std::string key_;
};

}  // namespace baton
