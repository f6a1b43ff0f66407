#include "base/json.h"

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/file.h"
#include "base/status.h"

namespace baton {
namespace {

// Builds a value from the parser's events. The library's own builder searches an ordered object for every key
// that it adds, which is quadratic for a tokenizer's vocabulary.
class Builder final : public nlohmann::json_sax<Json> {
 public:
  absl::StatusOr<Json> Take() {
    if (!error_.ok()) return error_;
    return std::move(root_);
  }

  bool null() override { return Add(nullptr); }
  bool boolean(bool value) override { return Add(value); }
  bool number_integer(number_integer_t value) override { return Add(value); }
  bool number_unsigned(number_unsigned_t value) override { return Add(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return Add(value); }
  bool string(string_t& value) override { return Add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_array(size_t /*size*/) override { return Open(); }
  bool start_object(size_t /*size*/) override { return Open(); }

  bool key(string_t& name) override {
    open_.back().keys.push_back(std::move(name));
    return true;
  }

  bool end_array() override { return Add(Close().values); }

  bool end_object() override {
    Container container = Close();
    Json::object_t object;
    object.reserve(container.keys.size());
    absl::flat_hash_map<std::string_view, Json*> members;
    for (size_t i = 0; i < container.keys.size(); ++i) {
      // A repeated key keeps its first place and its last value, as in Python.
      Json*& member = members[container.keys[i]];
      if (member == nullptr) {
        member = &object.Json::object_t::Container::emplace_back(container.keys[i], nullptr).second;
      }
      *member = std::move(container.values[i]);
    }
    return Add(std::move(object));
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& error) override {
    // "[json.exception.parse_error.101] parse error at line 1, column 2: ...; last read: '...'". The last
    // part quotes the input, which may be huge or not UTF-8.
    std::string_view message = error.what();
    message.remove_prefix(message.find(' ') + 1);
    error_ = InvalidArgument("invalid JSON: ", message.substr(0, message.find("; last read")).substr(0, 200));
    return false;
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool Add(Json value) {
    if (open_.empty()) {
      root_ = std::move(value);
    } else {
      open_.back().values.push_back(std::move(value));
    }
    return true;
  }

  bool Open() {
    if (open_.size() == kMaxJsonDepth) {
      error_ = InvalidArgument("JSON is nested more than ", kMaxJsonDepth, " levels deep");
      return false;
    }
    open_.emplace_back();
    return true;
  }

  Container Close() {
    Container container = std::move(open_.back());
    open_.pop_back();
    return container;
  }

  std::vector<Container> open_;
  Json root_;
  absl::Status error_;
};

}  // namespace

absl::StatusOr<Json> ParseJson(std::string_view text) {
  Builder builder;
  Json::sax_parse(text, &builder);
  return builder.Take();
}

absl::StatusOr<Json> ReadJsonFile(const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
  absl::StatusOr<Json> json = ParseJson(text);
  if (!json.ok()) return WithContext(json.status(), path.string());
  return json;
}

}  // namespace baton
