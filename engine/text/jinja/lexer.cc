#include "engine/text/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "engine/text/jinja/error.h"
#include "engine/text/jinja/unicode.h"

namespace baton::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

bool IsNameByte(char c) { return absl::ascii_isalnum(c) || c == '_'; }

// The length of "{% name " at the start of `text`, if only the tag's end follows; otherwise 0.
size_t MatchBareTag(std::string_view text, std::string_view name) {
  std::string_view rest = text.substr(2);
  if (rest.starts_with('-') || rest.starts_with('+')) rest.remove_prefix(1);
  rest = StripLeft(rest);
  if (!text.starts_with("{%") || !absl::ConsumePrefix(&rest, name)) return 0;
  rest = StripLeft(rest);
  const bool ends = rest.starts_with("%}") || rest.starts_with("-%}") || rest.starts_with("+%}");
  return ends ? text.size() - rest.size() : 0;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Token> Run() {
    while (!rest_.empty()) {
      ReadText(FindOpening());
      if (rest_.empty()) break;
      if (rest_.starts_with("{#")) {
        SkipComment();
      } else if (const size_t size = MatchBareTag(rest_, "raw")) {
        ReadRawBlock(size);
      } else if (rest_.starts_with("{%")) {
        ReadCode(TokenKind::kTagBegin, TokenKind::kTagEnd, "%}");
      } else {
        ReadCode(TokenKind::kOutputBegin, TokenKind::kOutputEnd, "}}");
      }
    }
    Emit(TokenKind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  char At(size_t offset) const { return offset < rest_.size() ? rest_[offset] : '\0'; }

  std::string_view Advance(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void SkipSpace() { Advance(rest_.size() - StripLeft(rest_).size()); }
  void Emit(TokenKind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }

  size_t FindOpening() const {
    for (size_t i = rest_.find('{'); i != kNotFound; i = rest_.find('{', i + 1)) {
      if (At(i + 1) == '{' || At(i + 1) == '%' || At(i + 1) == '#') return i;
    }
    return rest_.size();
  }

  // Emits the next `size` bytes, less the white space that the delimiter after them takes away.
  void ReadText(size_t size) {
    std::string_view text = rest_.substr(0, size);
    if (At(size + 2) == '-') {
      text = StripRight(text);
    } else if (size < rest_.size() && At(size + 1) != '{' && At(size + 2) != '+') {
      const size_t offset = source_.size() - rest_.size();
      const size_t line_start = text.rfind('\n') + 1;  // 0 if there is no newline.
      const bool starts_line = line_start > 0 || offset == 0 || source_[offset - 1] == '\n';
      if (starts_line && StripLeft(text.substr(line_start)).empty()) text = text.substr(0, line_start);
    }
    if (!text.empty()) Emit(TokenKind::kText, text);
    Advance(size);
  }

  void SkipOpening() { Advance(At(2) == '-' || At(2) == '+' ? 3 : 2); }

  // Skips `closing`, if it is next, and the white space that it takes away.
  bool SkipClosing(std::string_view closing, bool trims_newline) {
    const char sign = At(0) == '-' || (At(0) == '+' && closing != "}}") ? At(0) : '\0';
    const size_t sign_size = sign == '\0' ? 0 : 1;
    if (!rest_.substr(sign_size).starts_with(closing)) return false;
    Advance(sign_size + closing.size());
    if (sign == '-') SkipSpace();
    if (sign == '\0' && trims_newline && At(0) == '\n') Advance(1);
    return true;
  }

  void SkipComment() {
    SkipOpening();
    const size_t end = rest_.find("#}");
    if (end == kNotFound) FailAt(line_, "a comment is never closed");
    Advance(end > 0 && (At(end - 1) == '-' || At(end - 1) == '+') ? end - 1 : end);
    SkipClosing("#}", /*trims_newline=*/true);
  }

  void ReadRawBlock(size_t opening_size) {
    Advance(opening_size);
    SkipClosing("%}", /*trims_newline=*/false);
    for (size_t i = rest_.find("{%"); i != kNotFound; i = rest_.find("{%", i + 1)) {
      const size_t size = MatchBareTag(rest_.substr(i), "endraw");
      if (size == 0) continue;
      ReadText(i);
      Advance(size);
      SkipClosing("%}", /*trims_newline=*/true);
      return;
    }
    FailAt(line_, "'raw' has no 'endraw'");
  }

  void ReadCode(TokenKind begin, TokenKind end, std::string_view closing) {
    const int first_line = line_;
    Emit(begin, rest_.substr(0, 2));
    SkipOpening();
    // The "}}" that closes two dicts does not end the output.
    int open_braces = 0;
    for (SkipSpace(); !rest_.empty(); SkipSpace()) {
      const int line = line_;
      if (open_braces <= 0 && SkipClosing(closing, /*trims_newline=*/end == TokenKind::kTagEnd)) {
        tokens_.push_back({end, std::string(closing), line});
        return;
      }
      if (At(0) == '{') ++open_braces;
      if (At(0) == '}') --open_braces;
      ReadToken();
    }
    FailAt(first_line, "missing '", closing, "'");
  }

  void ReadToken() {
    if (At(0) == '"' || At(0) == '\'') return ReadString();
    if (absl::ascii_isdigit(At(0))) return ReadNumber();
    if (IsNameByte(At(0))) return Emit(TokenKind::kName, Advance(EndOfName(0)));
    for (const std::string_view symbol : {"//", "**", "==", "!=", "<=", ">="}) {
      if (rest_.starts_with(symbol)) return Emit(TokenKind::kSymbol, Advance(2));
    }
    if (std::string_view("+-*/%~[](){}<>=.:|,").find(At(0)) == kNotFound) {
      FailAt(line_, "unexpected character '", FirstCharacters(rest_, 1), "'");
    }
    Emit(TokenKind::kSymbol, Advance(1));
  }

  size_t EndOfName(size_t offset) const {
    while (IsNameByte(At(offset))) ++offset;
    return offset;
  }

  size_t EndOfDigits(size_t offset) const {
    while (absl::ascii_isdigit(At(offset)) || (At(offset) == '_' && absl::ascii_isdigit(At(offset + 1)))) {
      ++offset;
    }
    return offset;
  }

  void ReadNumber() {
    if (At(0) == '0' && std::string_view("box").find(absl::ascii_tolower(At(1))) != kNotFound) {
      return Emit(TokenKind::kInteger, Advance(EndOfName(0)));
    }
    const size_t integer_size = EndOfDigits(0);
    size_t size = integer_size;
    // In "pairs.0.1" the digits are subscripts.
    if (tokens_.back().kind != TokenKind::kSymbol || tokens_.back().text != ".") {
      if (At(size) == '.' && absl::ascii_isdigit(At(size + 1))) size = EndOfDigits(size + 1);
      const size_t exponent = size + (At(size + 1) == '+' || At(size + 1) == '-' ? 2 : 1);
      if (absl::ascii_tolower(At(size)) == 'e' && absl::ascii_isdigit(At(exponent)))
        size = EndOfDigits(exponent);
    }
    Emit(size == integer_size ? TokenKind::kInteger : TokenKind::kFloat, Replace(Advance(size), "_", "", -1));
  }

  void ReadString() {
    const int first_line = line_;
    const char quote = Advance(1).front();
    std::string text;
    while (At(0) != quote) {
      if (rest_.size() < 2) FailAt(first_line, "a string is never closed");
      if (const char c = Advance(1).front(); c == '\\') {
        text += ReadEscape();
      } else {
        text += c;
      }
    }
    Advance(1);
    tokens_.push_back({TokenKind::kString, std::move(text), first_line});
  }

  // Reads what follows a backslash, as Python does.
  std::string ReadEscape() {
    constexpr std::string_view kLetters = "\\'\"abfnrtv";
    constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    if (At(0) >= '0' && At(0) <= '7') return ReadCodePoint(8, 1, 3);
    const char letter = Advance(1).front();
    if (const size_t i = kLetters.find(letter); i != kNotFound) return {kMeanings[i]};
    if (letter == 'x') return ReadCodePoint(16, 2, 2);
    if (letter == 'u') return ReadCodePoint(16, 4, 4);
    if (letter == 'U') return ReadCodePoint(16, 8, 8);
    if (letter == 'N') FailAt(line_, "unsupported escape '\\N'");
    return letter == '\n' ? std::string() : std::string{'\\', letter};
  }

  std::string ReadCodePoint(int base, size_t min_digits, size_t max_digits) {
    const std::string_view digits = rest_.substr(0, max_digits);
    uint32_t code = 0;
    const size_t size =
        std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr - digits.data();
    if (size < min_digits || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) {
      FailAt(line_, "an escape in a string is not a Unicode character");
    }
    Advance(size);
    return EncodeUtf8(static_cast<int32_t>(code));
  }

  std::string_view source_;
  std::string_view rest_;
  int line_ = 1;
  std::vector<Token> tokens_;
};

void CheckUtf8(std::string_view source) {
  for (int line = 1; !source.empty();) {
    const int32_t code = PopCharacter(source).code;
    if (code < 0) FailAt(line, "the text is not UTF-8");
    if (code == '\n') ++line;
  }
}

}  // namespace

std::vector<Token> Tokenize(std::string_view source) {
  std::string text = Replace(Replace(source, "\r\n", "\n", -1), "\r", "\n", -1);
  if (text.ends_with('\n')) text.pop_back();
  CheckUtf8(text);
  return Lexer(text).Run();
}

}  // namespace baton::jinja
