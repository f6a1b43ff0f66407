#include "engine/text/jinja/formatting.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <span>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "engine/text/jinja/budget.h"
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/error.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/printing.h"
#include "engine/text/jinja/unicode.h"

namespace baton::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;
constexpr int64_t kMaxPrecision = 1'000;  // Of a number.

// How to write one value, in the terms of str.format.
struct Spec {
  std::string_view fill = " ";
  char align = '\0';  // One of < > ^ and =, which pads between a sign and its digits.
  char sign = '\0';
  bool alternate = false;
  int64_t width = 0;
  char grouping = '\0';
  std::optional<int64_t> precision;
  char type = '\0';
};

bool IsOneOf(char c, std::string_view set) { return set.find(c) != kNotFound; }

// Removes and returns the first byte if it is in `set`.
char PopOneOf(std::string_view& text, std::string_view set) {
  if (text.empty() || !IsOneOf(text.front(), set)) return '\0';
  return PopCharacter(text).bytes.front();
}

// Removes and returns the text before the first of `delimiters`.
std::string_view PopUntil(std::string_view& text, std::string_view delimiters) {
  const std::string_view head = text.substr(0, text.find_first_of(delimiters));
  Budget::Spend(1 + head.size() / 4);
  text.remove_prefix(head.size());
  return head;
}

// 0 if there are no digits.
int64_t PopNumber(std::string_view& text) {
  const std::string_view digits = PopRun(text, [](int32_t code) { return code >= '0' && code <= '9'; }, true);
  int64_t number = 0;
  if (!digits.empty() && !absl::SimpleAtoi(digits, &number)) Fail("a format has too many digits");
  return number;
}

[[noreturn]] void FailFormat(const Value& value, char type) {
  Fail("cannot format ", value.Describe(), " as '", absl::ascii_isgraph(type) ? std::string(1, type) : "",
       "'");
}

std::string Align(std::string_view sign, std::string_view body, const Spec& spec, char default_align) {
  const std::string text = absl::StrCat(sign, body);
  const size_t padding = Shortfall(text, spec.width);
  const char align = spec.align != '\0' ? spec.align : default_align;
  if (align == '=') return absl::StrCat(sign, Pad(body, padding, 0, spec.fill));
  const size_t before = align == '>' ? padding : align == '^' ? padding / 2 : 0;
  return Pad(text, before, padding - before, spec.fill);
}

std::string FormatText(std::string_view text, const Spec& spec) {
  return Align("", spec.precision ? FirstCharacters(text, *spec.precision) : text, spec, '<');
}

std::string FormatCharacter(const Value& code, const Spec& spec) {
  const int64_t number = code.integer();
  if (number < 0 || number > 0x10FFFF || (number >= 0xD800 && number <= 0xDFFF)) {
    Fail(number, " is not a Unicode character");
  }
  return Align("", EncodeUtf8(static_cast<int32_t>(number)), spec, '>');
}

int BaseOf(char type) { return type == 'b' ? 2 : type == 'o' ? 8 : IsOneOf(type, "xX") ? 16 : 10; }

std::string IntegerDigits(int64_t value, const Spec& spec) {
  const uint64_t magnitude = value < 0 ? 0 - static_cast<uint64_t>(value) : value;
  std::array<char, 64> buffer{};
  const std::string digits(
      buffer.data(),
      std::to_chars(buffer.data(), buffer.data() + buffer.size(), magnitude, BaseOf(spec.type)).ptr);
  return Pad(digits, Shortfall(digits, spec.precision.value_or(0)), 0, "0");
}

std::string FloatDigits(double magnitude, const Spec& spec) {
  const int precision = static_cast<int>(spec.precision.value_or(6));
  const auto print = [&](char type, int digits, double number) {
    std::string text;
    const std::string format = absl::StrCat(spec.alternate ? "%#.*" : "%.*", std::string(1, type));
    if (!absl::FormatUntyped(&text, absl::UntypedFormatSpec(format),
                             {absl::FormatArg(digits), absl::FormatArg(number)})) {
      FailFormat(Value::Float(number), type);
    }
    return text;
  };
  if (spec.type == '%') return print('f', precision, magnitude * 100) + "%";
  if (spec.type != '\0') return print(absl::ascii_tolower(spec.type), precision, magnitude);
  if (!spec.precision) {
    std::string repr = ToRepr(Value::Float(magnitude));
    if (spec.alternate && repr.find('e') == 1) repr.insert(1, ".");
    return repr;
  }
  // Like 'g', but a whole number gets ".0", or an exponent if there is no room for that.
  std::string text = print('g', precision, magnitude);
  if (text.find_first_not_of("0123456789") != kNotFound) return text;
  if (std::ssize(text) < precision) return text + ".0";
  std::string mantissa = absl::StrCat(text.substr(0, 1), ".", text.substr(1));
  mantissa.erase(std::max<size_t>(1, mantissa.find_last_not_of("0.") + 1));
  return absl::StrFormat("%se+%02d", mantissa, text.size() - 1);
}

// Puts separators in the whole part of `digits`, which zeros extend to `width`.
std::string Group(std::string_view digits, const Spec& spec, int64_t width) {
  const bool is_decimal = BaseOf(spec.type) == 10;
  const size_t size = is_decimal ? 3 : 4;
  const std::string_view whole =
      is_decimal ? digits.substr(0, digits.find_first_not_of("0123456789")) : digits;
  if (whole.empty()) return std::string(digits);
  const size_t room = Shortfall(digits.substr(whole.size()), width);
  const size_t wanted = room == 0 ? 0 : room - (room - 1) / (size + 1);
  const std::string padded = Pad(whole, Shortfall(whole, static_cast<int64_t>(wanted)), 0, "0");
  TextBuilder text;
  for (size_t i = 0; i < padded.size(); ++i) {
    if (i > 0 && (padded.size() - i) % size == 0) text << std::string_view(&spec.grouping, 1);
    text << std::string_view(&padded[i], 1);
  }
  return (text << digits.substr(whole.size())).Take();
}

std::string FormatNumber(const Value& value, const Spec& spec) {
  if (spec.precision > kMaxPrecision) Fail("a number can be formatted to at most ", kMaxPrecision, " digits");
  Budget::Spend(8 + spec.precision.value_or(0));
  const bool is_integer = IsOneOf(spec.type, "dboxX");
  if (!is_integer && spec.type != '\0' && !IsOneOf(spec.type, "eEfFgG%")) FailFormat(value, spec.type);
  std::string digits =
      is_integer ? IntegerDigits(value.integer(), spec) : FloatDigits(std::abs(value.number()), spec);
  if (absl::ascii_isupper(spec.type)) absl::AsciiStrToUpper(&digits);
  std::string sign = std::signbit(value.number()) ? "-"
                     : IsOneOf(spec.sign, "+ ")   ? std::string(1, spec.sign)
                                                  : "";
  if (spec.alternate && BaseOf(spec.type) != 10) sign += {'0', spec.type};
  if (spec.grouping != '\0') {
    digits = Group(digits, spec, spec.align == '=' && spec.fill == "0" ? spec.width - std::ssize(sign) : 0);
  }
  return Align(sign, digits, spec, '>');
}

// The conversions s, r and a.
Value Convert(const Value& value, char conversion) {
  if (conversion == 's') return ToString(value);
  const std::string repr = ToRepr(value);
  if (conversion == 'r') return Value::String(repr);
  TextBuilder text;
  for (std::string_view rest = repr; !rest.empty();) {
    const auto [code, bytes] = PopCharacter(rest);
    text << (code < 0x80 ? std::string(bytes) : HexEscape(code));
  }
  return Value::String(text.Take());
}

class PercentFormatter {
 public:
  PercentFormatter(const Value& pattern, const Value& operand)
      : pattern_(pattern),
        operand_(operand),
        rest_(pattern.text()),
        values_(operand.kind() == Kind::kTuple ? operand.items() : std::span(&operand, 1)) {}

  std::string Run() {
    TextBuilder out;
    for (out << PopUntil(rest_, "%"); absl::ConsumePrefix(&rest_, "%"); out << PopUntil(rest_, "%")) {
      out << (absl::ConsumePrefix(&rest_, "%") ? "%" : Field());
    }
    // To Python, whatever has subscripts may be there for named fields.
    const bool may_be_unused =
        operand_.is_dict() || operand_.kind() == Kind::kList || operand_.is_undefined();
    if (!values_.empty() && !may_be_unused) Fail("a format string has fewer fields than values");
    return out.Take();
  }

 private:
  const Value& NextValue() {
    if (values_.empty()) Fail("a format string has a field without a value");
    return std::exchange(values_, values_.subspan(1)).front();
  }

  int64_t PopCount() { return absl::ConsumePrefix(&rest_, "*") ? NextValue().integer() : PopNumber(rest_); }

  Spec PopSpec() {
    Spec spec{.align = '>'};
    while (const char flag = PopOneOf(rest_, "-+ #0")) {
      Budget::Spend();
      if (flag == '-' || (flag == '0' && spec.align != '<')) spec.align = flag == '-' ? '<' : '=';
      if (flag == '+' || (flag == ' ' && spec.sign != '+')) spec.sign = flag;
      spec.alternate |= flag == '#';
    }
    spec.width = PopCount();
    if (spec.width < 0) {
      spec.align = '<';
      spec.width = Negate(Value::Int(spec.width)).integer();
    }
    if (absl::ConsumePrefix(&rest_, ".")) spec.precision = std::max<int64_t>(0, PopCount());
    PopOneOf(rest_, "hlL");
    spec.type = PopOneOf(rest_, "sracdiuoxXeEfFgG");
    if (spec.type == '\0') Fail("a format string has a field without a known type");
    if (IsOneOf(spec.type, "iu")) spec.type = 'd';
    if (spec.align == '=' && IsOneOf(spec.type, "srac")) spec.align = '>';
    if (spec.align == '=') spec.fill = "0";
    return spec;
  }

  std::string Field() {
    if (absl::ConsumePrefix(&rest_, "(")) {
      const Value* named = operand_.Find(Value::String(PopUntil(rest_, ")")));
      absl::ConsumePrefix(&rest_, ")");
      values_ = {named, named == nullptr ? size_t{0} : size_t{1}};
    }
    const Spec spec = PopSpec();
    const Value& value = NextValue();
    if (IsOneOf(spec.type, "sra"))
      return FormatText(EscapeFor(pattern_, Convert(value, spec.type)).text(), spec);
    if (spec.type != 'c') return FormatNumber(spec.type == 'd' ? Value::Int(Truncate(value)) : value, spec);
    return value.is_string() && Length(value) == 1 ? Align("", value.text(), spec, '>')
                                                   : FormatCharacter(value, spec);
  }

  const Value& pattern_;
  const Value& operand_;
  std::string_view rest_;
  std::span<const Value> values_;
};

// [[fill]align][sign][#][0][width][grouping][.precision][type]
Spec ParseSpec(std::string_view text, bool is_number) {
  const std::string_view whole = text;
  Spec spec;
  const std::string_view first = FirstCharacters(text, 1);
  const bool has_fill = first.size() < text.size() && IsOneOf(text[first.size()], "<>^=");
  if (has_fill) spec.fill = PopCharacter(text).bytes;
  spec.align = PopOneOf(text, "<>^=");
  spec.sign = PopOneOf(text, "+- ");
  spec.alternate = absl::ConsumePrefix(&text, "#");
  if (!has_fill && absl::ConsumePrefix(&text, "0")) {
    spec.fill = "0";
    if (spec.align == '\0' && is_number) spec.align = '=';
  }
  spec.width = PopNumber(text);
  spec.grouping = PopOneOf(text, ",_");
  if (absl::ConsumePrefix(&text, ".")) spec.precision = PopNumber(text);
  spec.type = PopOneOf(text, is_number ? "bcdoxXeEfFgG%" : "s");
  const bool needs_number = spec.align == '=' || spec.sign != '\0' || spec.alternate || spec.grouping != '\0';
  if (!text.empty() || (needs_number && !is_number)) {
    Fail("cannot format ", is_number ? "a number" : "a string", " as '", FirstCharacters(whole, 80), "'");
  }
  return spec;
}

// format(value, spec_text).
std::string FormatValue(const Value& value, std::string_view spec_text) {
  if (spec_text.empty()) return std::string(ToString(value).text());
  Spec spec = ParseSpec(spec_text, value.is_number());
  if (!value.is_number()) return FormatText(value.text(), spec);
  if (value.is_integral() && spec.type == '\0') spec.type = 'd';
  if (spec.precision && IsOneOf(spec.type, "bcdoxX")) Fail("an integer's format cannot have a precision");
  if (spec.grouping == ',' && BaseOf(spec.type) != 10) Fail("only decimal digits can be grouped with ','");
  return spec.type == 'c' ? FormatCharacter(value, spec) : FormatNumber(value, spec);
}

class BraceFormatter {
 public:
  BraceFormatter(const Value& pattern, const Arguments& arguments)
      : pattern_(pattern), arguments_(arguments) {}

  std::string Expand(std::string_view rest) {
    const RecursionGuard guard;
    TextBuilder out;
    for (out << PopUntil(rest, "{}"); !rest.empty(); out << PopUntil(rest, "{}")) {
      if (rest.starts_with("{{") || rest.starts_with("}}")) {
        out << rest.substr(0, 1);
        rest.remove_prefix(2);
      } else {
        out << Field(PopField(rest));
      }
    }
    return out.Take();
  }

 private:
  // What stands between a pair of braces, which may hold other fields.
  static std::string_view PopField(std::string_view& rest) {
    const std::string_view start = rest;
    for (int depth = 0; !rest.empty(); PopUntil(rest, "{}")) {
      depth += PopOneOf(rest, "{}") == '{' ? 1 : -1;
      if (depth == 0) return start.substr(1, start.size() - rest.size() - 2);
      if (depth < 0) break;
    }
    Fail("a format string has an unmatched brace");
  }

  Value Argument(std::string_view name) {
    size_t index = name.empty() ? next_index_++ : 0;
    const Value* value = nullptr;
    if (!name.empty() && !absl::SimpleAtoi(name, &index)) {
      value = FindEntry(arguments_.keywords, Value::String(name));
    } else if (index < arguments_.positional.size()) {
      value = &arguments_.positional[index];
      numbered_ |= !name.empty();
    }
    if (numbered_ && next_index_ > 0) Fail("a format string mixes '{}' with numbered fields");
    if (value == nullptr) Fail("format() has no argument for '{", FirstCharacters(name, 80), "}'");
    return *value;
  }

  // name.attribute[key]!conversion:spec, each part optional.
  std::string Field(std::string_view field) {
    Value value = Argument(PopUntil(field, ".[!:"));
    while (const char accessor = PopOneOf(field, ".[")) {
      const std::string_view name = PopUntil(field, accessor == '.' ? ".[!:" : "]");
      uint32_t index = 0;
      const Value key = absl::SimpleAtoi(name, &index) ? Value::Int(index) : Value::String(name);
      value =
          absl::ConsumePrefix(&field, "]") ? GetItem(value, key) : GetAttribute(value, Value::String(name));
    }
    if (field.size() >= 2 && field[0] == '!' && IsOneOf(field[1], "sra")) {
      value = Convert(value, field[1]);
      field.remove_prefix(2);
    }
    if (!field.empty() && !absl::ConsumePrefix(&field, ":")) {
      Fail("a format string has a field that ends in '", FirstCharacters(field, 80), "'");
    }
    const Value text = Value::String(FormatValue(value, Expand(field)));
    return std::string((value.is_markup() ? text : EscapeFor(pattern_, text)).text());
  }

  const Value& pattern_;
  const Arguments& arguments_;
  size_t next_index_ = 0;
  bool numbered_ = false;
};

}  // namespace

Value FormatPercent(const Value& pattern, const Value& operand) {
  return Value::String(PercentFormatter(pattern, operand).Run()).As(pattern.flavor());
}

Value FormatBraces(const Value& pattern, const Arguments& arguments) {
  return Value::String(BraceFormatter(pattern, arguments).Expand(pattern.text())).As(pattern.flavor());
}

}  // namespace baton::jinja
