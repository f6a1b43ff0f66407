// Typed reads of a client's JSON, with errors that name the field.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "base/ids.h"
#include "base/json.h"

namespace baton::router {

// "`name` is a string but must be `expected`".
absl::Status WrongType(std::string_view name, const Json& value, std::string_view expected);

// Each sets `out` from `value`, which the error calls `name`. An integer may be written as 2.0.
absl::Status Convert(const Json& value, std::string_view name, bool& out);
absl::Status Convert(const Json& value, std::string_view name, int& out);
absl::Status Convert(const Json& value, std::string_view name, uint64_t& out);  // A negative one wraps.
absl::Status Convert(const Json& value, std::string_view name, float& out);
absl::Status Convert(const Json& value, std::string_view name, std::string& out);
absl::Status Convert(const Json& value, std::string_view name, std::vector<TokenId>& out);

template <typename T>
absl::Status Convert(const Json& value, std::string_view name, std::optional<T>& out) {
  return Convert(value, name, out.emplace());
}

// Reads the members of one object and remembers the first error, so that a run of reads needs one check. A
// member that is null counts as absent.
class JsonFields {
 public:
  // `path` names the object, such as "messages[2]", and is empty for a request's body.
  explicit JsonFields(const Json& object, std::string path = "");

  const Json* Find(std::string_view name) const;
  // Also an error if the member is absent.
  const Json* Require(std::string_view name);

  // Leaves `out` as it is if the member is absent.
  template <typename T>
  void Read(std::string_view name, T& out) {
    if (const Json* value = Find(name)) Check(Convert(*value, Path(name), out));
  }

  // Likewise, but an absent member is an error.
  template <typename T>
  void ReadRequired(std::string_view name, T& out) {
    if (Require(name) != nullptr) Read(name, out);
  }

  std::string Path(std::string_view name) const;
  void Check(const absl::Status& status) { status_.Update(status); }
  const absl::Status& status() const { return status_; }

 private:
  const Json& object_;
  std::string path_;
  absl::Status status_;
};

}  // namespace baton::router
