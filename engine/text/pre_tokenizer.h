// The second stage of encoding: cuts text into words, which no token crosses.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/text/json_view.h"

namespace baton {

// Which pieces a Metaspace step starts with its mark for a space.
enum class PrependScheme : uint8_t { kAlways, kFirst, kNever };

absl::StatusOr<PrependScheme> ReadPrependScheme(JsonView metaspace);

class PreTokenizer {
 public:
  struct Piece {
    std::string_view text;
    bool starts_input;  // Nothing, not even an added token, comes before it.
  };
  // A piece's text lasts only for the call.
  using Sink = absl::FunctionRef<absl::Status(Piece)>;
  using Step = std::function<absl::Status(Piece, Sink)>;

  // From the "pre_tokenizer" of a tokenizer.json, which may be null.
  static absl::StatusOr<PreTokenizer> FromJson(JsonView json);

  // Gives `sink` each word in order. None is empty.
  absl::Status Split(Piece piece, Sink sink) const { return RunFrom(0, piece, sink); }

  // Whether each character of a word stands for one byte of text.
  bool is_byte_level() const { return is_byte_level_; }

 private:
  absl::Status AddStep(JsonView json);
  absl::Status AddSplit(JsonView json);
  absl::Status AddByteLevel(JsonView json);
  absl::Status AddMetaspace(JsonView json);
  absl::Status RunFrom(size_t step, Piece piece, Sink sink) const;

  std::vector<Step> steps_;
  bool is_byte_level_ = false;
};

}  // namespace baton
