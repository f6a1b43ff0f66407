#include "engine/text/pre_tokenizer.h"

#include <cstdint>
#include <string>
#include <utility>

#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "engine/text/byte_alphabet.h"
#include "engine/text/regex.h"
#include "engine/text/utf8.h"

namespace baton {
namespace {

using Piece = PreTokenizer::Piece;
using Sink = PreTokenizer::Sink;
using Step = PreTokenizer::Step;

// Each step calls the next, so their number bounds the stack.
constexpr size_t kMaxSteps = 64;

// GPT-2's words: contractions, runs of letters, digits or other signs with the space before them, and spaces.
constexpr std::string_view kByteLevelWord =
    R"('(?:[stmd]|re|ve|ll)| ?(?:\p{L}+|\p{N}+|[^\p{White_Space}\p{L}\p{N}]+))"
    R"(|\p{White_Space}+(?!\P{White_Space})|\p{White_Space}+)";

// The library's Digits knows Unicode 17, which PCRE2 may not.
constexpr std::string_view kDigit = R"([\p{N}\x{11DE0}-\x{11DE9}\x{16FF4}-\x{16FF6}])";

// The library's Punctuation takes every ASCII sign, and category P as of Unicode 8: the look-ahead lists what
// has joined it since.
constexpr std::string_view kPunctuation =
    R"((?![\x{61D}\x{9FD}\x{A76}\x{C77}\x{C84}\x{1B4E}\x{1B4F}\x{1B7D}-\x{1B7F}\x{2E43}-\x{2E5D})"
    R"(\x{10D00}-\x{10FFF}\x{11380}-\x{1147F}\x{11660}-\x{116FF}\x{11800}-\x{11FFF}\x{12F90}-\x{12FFF})"
    R"(\x{16D40}-\x{16FFF}\x{1E000}-\x{1EFFF}])[\p{P}$+<=>^`|~\x{166D}\x{111C9}])";

// What becomes of the delimiters at which a text is split.
enum class Behavior : uint8_t { kRemoved, kIsolated, kContiguous, kMergedWithPrevious, kMergedWithNext };

absl::StatusOr<Behavior> ReadBehavior(JsonView json) {
  ABSL_ASSIGN_OR_RETURN(const std::string_view name, json["behavior"].StringOr("Isolated"));
  if (name == "Removed") return Behavior::kRemoved;
  if (name == "Isolated") return Behavior::kIsolated;
  if (name == "Contiguous") return Behavior::kContiguous;
  if (name == "MergedWithPrevious") return Behavior::kMergedWithPrevious;
  if (name == "MergedWithNext") return Behavior::kMergedWithNext;
  return Unsupported("behavior", name,
                     "Removed, Isolated, Contiguous, MergedWithPrevious and MergedWithNext");
}

// Whether two neighbouring segments belong to one piece, given which of them are delimiters.
bool Joins(Behavior behavior, bool left, bool right) {
  if (behavior == Behavior::kContiguous) return left == right;
  if (behavior == Behavior::kMergedWithPrevious) return !left && right;
  if (behavior == Behavior::kMergedWithNext) return left && !right;
  return false;
}

// The delimiters are the pattern's matches or, with `invert`, the gaps between them.
Step SplitAt(Regex pattern, Behavior behavior, bool invert = false) {
  return [pattern = std::move(pattern), behavior, invert](Piece piece, Sink sink) -> absl::Status {
    std::string_view open = piece.text.substr(0, 0);
    bool after_delimiter = false;
    const auto close = [&] {
      if (behavior == Behavior::kRemoved && after_delimiter) return absl::OkStatus();
      return sink({open, piece.starts_input && open.data() == piece.text.data()});
    };
    ABSL_RETURN_IF_ERROR(pattern.ForEachSegment(piece.text, [&](std::string_view segment, bool is_match) {
      const bool is_delimiter = is_match != invert;
      const bool joins = Joins(behavior, after_delimiter, is_delimiter);
      absl::Status status = joins ? absl::OkStatus() : close();
      open = joins ? std::string_view(open.data(), open.size() + segment.size()) : segment;
      after_delimiter = is_delimiter;
      return status;
    }));
    return close();
  };
}

absl::Status StartWithSpace(Piece piece, Sink sink) {
  if (piece.text.starts_with(' ')) return sink(piece);
  return sink({absl::StrCat(" ", piece.text), piece.starts_input});
}

absl::Status SpellBytes(Piece piece, Sink sink) {
  std::string spelling;
  for (const char byte : piece.text) AppendUtf8(kCharacterOfByte[static_cast<uint8_t>(byte)], spelling);
  return sink({spelling, piece.starts_input});
}

}  // namespace

absl::StatusOr<PrependScheme> ReadPrependScheme(JsonView metaspace) {
  // Older files have only the flag.
  ABSL_ASSIGN_OR_RETURN(const bool add_prefix_space, metaspace["add_prefix_space"].BoolOr(true));
  ABSL_ASSIGN_OR_RETURN(const std::string_view name, metaspace["prepend_scheme"].StringOr("always"));
  if (name == "never" || !add_prefix_space) return PrependScheme::kNever;
  if (name == "first") return PrependScheme::kFirst;
  if (name == "always") return PrependScheme::kAlways;
  return Unsupported("prepend_scheme", name, "always, first and never");
}

absl::StatusOr<PreTokenizer> PreTokenizer::FromJson(JsonView json) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<JsonView> steps, json.Steps("pretokenizers"));
  if (steps.size() > kMaxSteps)
    return InvalidArgument("has ", steps.size(), " steps; the limit is ", kMaxSteps);
  PreTokenizer pre_tokenizer;
  for (const JsonView step : steps) ABSL_RETURN_IF_ERROR(pre_tokenizer.AddStep(step));
  return pre_tokenizer;
}

absl::Status PreTokenizer::AddStep(JsonView json) {
  ABSL_ASSIGN_OR_RETURN(const std::string_view type, json["type"].String());
  if (type == "Split") return AddSplit(json);
  if (type == "ByteLevel") return AddByteLevel(json);
  if (type == "Metaspace") return AddMetaspace(json);
  if (type == "Digits") {
    ABSL_ASSIGN_OR_RETURN(const bool individual, json["individual_digits"].BoolOr(false));
    steps_.push_back(
        SplitAt(Regex::BuiltIn(kDigit), individual ? Behavior::kIsolated : Behavior::kContiguous));
  } else if (type == "Punctuation") {
    ABSL_ASSIGN_OR_RETURN(const Behavior behavior, ReadBehavior(json));
    steps_.push_back(SplitAt(Regex::BuiltIn(kPunctuation), behavior));
  } else if (type == "Whitespace") {
    const std::string words =
        absl::StrCat("[", kWordCharacters, "]+|[^", kWordCharacters, R"(\p{White_Space}]+)");
    steps_.push_back(SplitAt(Regex::BuiltIn(words), Behavior::kRemoved, /*invert=*/true));
  } else if (type == "WhitespaceSplit") {
    steps_.push_back(SplitAt(Regex::BuiltIn(R"(\p{White_Space}+)"), Behavior::kRemoved));
  } else {
    return Unsupported(
        "type", type,
        "ByteLevel, Split, Metaspace, Digits, Punctuation, Whitespace, WhitespaceSplit and Sequence");
  }
  return absl::OkStatus();
}

absl::Status PreTokenizer::AddSplit(JsonView json) {
  ABSL_ASSIGN_OR_RETURN(Regex pattern, Regex::FromJson(json["pattern"]));
  ABSL_ASSIGN_OR_RETURN(const Behavior behavior, ReadBehavior(json));
  ABSL_ASSIGN_OR_RETURN(const bool invert, json["invert"].BoolOr(false));
  steps_.push_back(SplitAt(std::move(pattern), behavior, invert));
  return absl::OkStatus();
}

absl::Status PreTokenizer::AddByteLevel(JsonView json) {
  ABSL_ASSIGN_OR_RETURN(const bool add_prefix_space, json["add_prefix_space"].BoolOr(true));
  ABSL_ASSIGN_OR_RETURN(const bool use_regex, json["use_regex"].BoolOr(true));
  if (add_prefix_space) steps_.emplace_back(StartWithSpace);
  if (use_regex) steps_.push_back(SplitAt(Regex::BuiltIn(kByteLevelWord), Behavior::kIsolated));
  steps_.emplace_back(SpellBytes);
  is_byte_level_ = true;
  return absl::OkStatus();
}

absl::Status PreTokenizer::AddMetaspace(JsonView json) {
  ABSL_ASSIGN_OR_RETURN(const std::string_view mark, json["replacement"].OneCharacter());
  ABSL_ASSIGN_OR_RETURN(const PrependScheme scheme, ReadPrependScheme(json));
  ABSL_ASSIGN_OR_RETURN(const bool split, json["split"].BoolOr(true));
  steps_.emplace_back([mark = std::string(mark), scheme](Piece piece, Sink sink) {
    std::string text = absl::StrReplaceAll(piece.text, {{" ", mark}});
    const bool prepend =
        scheme == PrependScheme::kAlways || (scheme == PrependScheme::kFirst && piece.starts_input);
    if (prepend && !text.starts_with(mark)) text.insert(0, mark);
    return sink({text, piece.starts_input});
  });
  if (split) {
    ABSL_ASSIGN_OR_RETURN(Regex pattern, Regex::Literal(mark));
    steps_.push_back(SplitAt(std::move(pattern), Behavior::kMergedWithNext));
  }
  return absl::OkStatus();
}

absl::Status PreTokenizer::RunFrom(size_t step, Piece piece, Sink sink) const {
  if (piece.text.empty()) return absl::OkStatus();
  if (step == steps_.size()) return sink(piece);
  return steps_[step](piece, [&](Piece part) { return RunFrom(step + 1, part, sink); });
}

}  // namespace baton
