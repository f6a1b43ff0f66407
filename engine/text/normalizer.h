// The first stage of encoding: rewrites text into the form that the vocabulary was trained on.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/text/json_view.h"

namespace baton {

class Normalizer {
 public:
  struct Text {
    std::string bytes;
    bool keeps_start = true;  // False once the input's first character has been dropped.
  };

  // From the "normalizer" of a tokenizer.json, which may be null.
  static absl::StatusOr<Normalizer> FromJson(JsonView json);

  absl::StatusOr<Text> Normalize(std::string_view text) const;

  // A text shrinks by at most this factor, apart from what is stripped or replaced by a regex.
  int64_t max_shrinkage() const { return max_shrinkage_; }

 private:
  absl::Status AddStep(JsonView json);
  absl::Status AddPrepend(JsonView json);
  absl::Status AddReplace(JsonView json);
  absl::Status AddStrip(JsonView json);
  void AddMapping(std::function<std::string(std::string_view)> map);
  void AllowShrinkage(int64_t factor);

  std::vector<std::function<absl::Status(Text&)>> steps_;
  int64_t max_shrinkage_ = 1;
};

}  // namespace baton
