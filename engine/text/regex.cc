#include "engine/text/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cstdint>
#include <limits>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "engine/text/utf8.h"

namespace baton {
namespace {

// Rewrites an Oniguruma pattern for PCRE2.
class Translator {
 public:
  explicit Translator(std::string_view pattern) : rest_(pattern) {}

  absl::StatusOr<std::string> Run() && {
    while (!rest_.empty()) {
      if (rest_[0] == '\\') {
        ABSL_RETURN_IF_ERROR(TranslateEscape());
      } else {
        ABSL_RETURN_IF_ERROR(in_class_ ? CopyInsideClass() : CopyOutsideClass());
      }
    }
    return std::move(result_);
  }

 private:
  absl::Status TranslateEscape() {
    const char letter = rest_.size() > 1 ? rest_[1] : '\\';
    // PCRE2's \s also takes U+180E, which Unicode no longer counts as a space.
    if (letter == 's') return Put(2, R"(\p{White_Space})");
    if (letter == 'S') return Put(2, R"(\P{White_Space})");
    if (letter == 'v') return Put(2, R"(\x0B)");
    if (letter == 'u') return Put(6, absl::StrCat(R"(\x{)", rest_.substr(2, 4), "}"));
    if (letter == 'p' || letter == 'P') return TranslateProperty();
    if (rest_.starts_with(R"(\x{)")) return Copy(LengthThrough('}'));
    if (absl::ascii_isalnum(letter) && !absl::StrContains("dDfnrtxAzZ", letter)) return Refuse(2);
    return Copy(2);
  }

  // To PCRE2 a bare script name also means the punctuation and marks that the script shares with others.
  absl::Status TranslateProperty() {
    const size_t length = LengthThrough('}');
    std::string_view name = rest_.substr(2, length - 2);
    if (!absl::ConsumePrefix(&name, "{") || !absl::ConsumeSuffix(&name, "}")) return Refuse(2);
    const bool is_category = name.size() <= 2 && name != "Yi";
    return is_category ? Copy(length) : Put(length, absl::StrCat(rest_.substr(0, 3), "sc:", name, "}"));
  }

  absl::Status CopyInsideClass() {
    // Nested classes, POSIX classes and intersections.
    if (rest_[0] == '[' || rest_.starts_with("&&")) return Refuse(2);
    in_class_ = rest_[0] != ']';
    return Copy(1);
  }

  absl::Status CopyOutsideClass() {
    if (rest_[0] == '[') {
      in_class_ = true;
      const size_t opening = rest_.starts_with("[^") ? 2 : 1;
      return Copy(opening + (rest_.substr(opening).starts_with(']') ? 1 : 0));
    }
    // Oniguruma reads {1,3}+ as a repeat of a repeat, {3}? as an optional one, and (?m) as PCRE2's (?s).
    if (rest_.starts_with("}+") || rest_.starts_with("}?")) return Refuse(2);
    if (rest_.starts_with("(?") && rest_.size() > 2 && !absl::StrContains(":=!<>", rest_[2]) &&
        !rest_.starts_with("(?i:")) {
      return Refuse(4);
    }
    return Copy(1);
  }

  size_t LengthThrough(char last) const {
    const size_t position = rest_.find(last);
    return position == std::string_view::npos ? rest_.size() : position + 1;
  }

  absl::Status Copy(size_t bytes) { return Put(bytes, rest_.substr(0, bytes)); }

  absl::Status Put(size_t consumed_bytes, std::string_view translation) {
    result_ += translation;
    rest_.remove_prefix(rest_.substr(0, consumed_bytes).size());
    return absl::OkStatus();
  }

  absl::Status Refuse(size_t bytes) const {
    return InvalidArgument("\"", RepairUtf8(rest_.substr(0, bytes)), "\" is not supported in a pattern");
  }

  std::string_view rest_;
  std::string result_;
  bool in_class_ = false;
};

// What a thread needs to match. PCRE2's default limits would fail on a megabyte of spaces.
class Matcher {
 public:
  Matcher() {
    CHECK(data_ != nullptr && context_ != nullptr) << "out of memory";
    pcre2_set_match_limit(context_.get(), std::numeric_limits<uint32_t>::max());
    pcre2_jit_stack_assign(context_.get(), nullptr, stack_.get());
  }

  int Match(const pcre2_code* code, std::string_view text, size_t from) {
    return pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from, PCRE2_NO_UTF_CHECK,
                       data_.get(), context_.get());
  }

  std::string_view LastMatchIn(std::string_view text) const {
    const PCRE2_SIZE* offsets = pcre2_get_ovector_pointer(data_.get());
    return text.substr(offsets[0], offsets[1] - offsets[0]);
  }

 private:
  template <typename T>
  using Owned = std::unique_ptr<T, void (*)(T*)>;

  // Address space: only the pages that a match reaches are backed by memory.
  static constexpr size_t kMaxStackBytes = size_t{256} << 20;

  Owned<pcre2_match_data> data_{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owned<pcre2_match_context> context_{pcre2_match_context_create(nullptr), pcre2_match_context_free};
  Owned<pcre2_jit_stack> stack_{pcre2_jit_stack_create(size_t{32} << 10, kMaxStackBytes, nullptr),
                                pcre2_jit_stack_free};
};

std::string ErrorMessage(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

}  // namespace

absl::StatusOr<Regex> Regex::FromJson(JsonView pattern) {
  if (pattern["Regex"].is_null()) {
    if (!pattern["String"].is_string()) return pattern.Mismatch(R"({"String": ...} or {"Regex": ...})");
    return Literal(*pattern["String"].String());
  }
  ABSL_ASSIGN_OR_RETURN(const std::string_view source, pattern["Regex"].String());
  const absl::StatusOr<std::string> translated = Translator(source).Run();
  absl::StatusOr<Regex> regex = translated.ok() ? Compile(*translated, false) : translated.status();
  if (!regex.ok()) return WithContext(regex.status(), absl::StrCat("pattern /", source, "/"));
  return regex;
}

absl::StatusOr<Regex> Regex::Literal(std::string_view text) { return Compile(text, true); }

Regex Regex::BuiltIn(std::string_view pattern) {
  absl::StatusOr<Regex> regex = Compile(pattern, false);
  CHECK_OK(regex.status()) << pattern;
  return *std::move(regex);
}

absl::StatusOr<Regex> Regex::Compile(std::string_view pattern, bool literal) {
  const uint32_t options = PCRE2_UTF | (literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE);
  int error = 0;
  PCRE2_SIZE error_offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(), options,
                                   &error, &error_offset, nullptr);
  if (code == nullptr) return InvalidArgument(ErrorMessage(error));
  // Where the system forbids generated code this fails, and pcre2_match interprets the pattern instead.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
  Regex regex;
  regex.code_.reset(code, pcre2_code_free);
  return regex;
}

absl::StatusOr<std::optional<std::string_view>> Regex::Find(std::string_view text, size_t from) const {
  thread_local Matcher matcher;
  const int result = matcher.Match(code_.get(), text, from);
  if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (result < 0) {
    return InvalidArgument("the tokenizer's pattern cannot split this text (", ErrorMessage(result),
                           "); shorten its longest unbroken run of characters");
  }
  return matcher.LastMatchIn(text);
}

absl::Status Regex::ForEachSegment(std::string_view text,
                                   absl::FunctionRef<absl::Status(std::string_view, bool)> visit) const {
  if (text.empty()) return absl::OkStatus();
  size_t visited = 0;
  bool follows_match = false;
  for (size_t from = 0;;) {
    ABSL_ASSIGN_OR_RETURN(const std::optional<std::string_view> match, Find(text, from));
    if (!match) break;
    const size_t start = match->data() - text.data();
    // An empty match does not count where the last match ended.
    if (match->empty() && follows_match && start == visited) {
      if (start == text.size()) break;
      from = start + FirstCharacter(text.substr(start)).bytes.size();
      continue;
    }
    if (start > visited) {
      ABSL_RETURN_IF_ERROR(visit(text.substr(visited, start - visited), false));
    }
    ABSL_RETURN_IF_ERROR(visit(*match, true));
    from = visited = start + match->size();
    follows_match = true;
  }
  return visited < text.size() ? visit(text.substr(visited), false) : absl::OkStatus();
}

absl::StatusOr<std::string> Regex::ReplaceAll(std::string_view text, std::string_view replacement) const {
  std::string result;
  ABSL_RETURN_IF_ERROR(ForEachSegment(text, [&](std::string_view segment, bool is_match) {
    result += is_match ? replacement : segment;
    return absl::OkStatus();
  }));
  return result;
}

}  // namespace baton
