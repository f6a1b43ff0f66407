#include "engine/text/jinja/printing.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "engine/text/jinja/budget.h"
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/error.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/unicode.h"

namespace baton::jinja {
namespace {

// The fewest digits that read back exactly, with an exponent only outside [1e-4, 1e16).
std::string FloatRepr(double value) {
  if (std::isnan(value)) return "nan";
  const double magnitude = std::abs(value);
  const bool fixed = magnitude == 0 || (magnitude >= 1e-4 && magnitude < 1e16);
  std::array<char, 40> buffer{};
  const std::chars_format format = fixed ? std::chars_format::fixed : std::chars_format::scientific;
  std::string text(buffer.data(),
                   std::to_chars(buffer.data(), buffer.data() + buffer.size(), value, format).ptr);
  if (fixed && text.find('.') == std::string::npos) text += ".0";
  return text;
}

// Writes `text` in quotes. `escape` maps a code point to its escape sequence, or to "" if it needs none.
template <typename Escaper>
void WriteQuoted(std::string_view text, std::string_view quote, const Escaper& escape, TextBuilder& out) {
  Budget::Spend(text.size() / 8);
  out << quote;
  size_t written = 0;
  for (std::string_view rest = text; !rest.empty();) {
    const size_t offset = text.size() - rest.size();
    const std::string escaped = escape(PopCharacter(rest).code);
    if (escaped.empty()) continue;
    out << text.substr(written, offset - written) << escaped;
    written = text.size() - rest.size();
  }
  out << text.substr(written) << quote;
}

// The escapes that Python's literals and JSON share.
std::string CommonEscape(int32_t code, char quote) {
  if (code == quote || code == '\\') return {'\\', static_cast<char>(code)};
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  return code == '\t' ? "\\t" : "";
}

std::string PythonEscape(int32_t code, char quote) {
  std::string escaped = CommonEscape(code, quote);
  if (!escaped.empty() || code < 0 || IsPrintable(code)) return escaped;
  if (code <= 0xFF) return absl::StrCat("\\x", absl::Hex(code, absl::kZeroPad2));
  if (code <= 0xFFFF) return absl::StrCat("\\u", absl::Hex(code, absl::kZeroPad4));
  return absl::StrCat("\\U", absl::Hex(code, absl::kZeroPad8));
}

std::string JsonEscape(int32_t code, bool ensure_ascii) {
  std::string escaped = CommonEscape(code, '"');
  if (!escaped.empty() || code < 0 || (code >= ' ' && (code <= '~' || !ensure_ascii))) return escaped;
  if (code == '\b') return "\\b";
  if (code == '\f') return "\\f";
  if (code <= 0xFFFF) return absl::StrCat("\\u", absl::Hex(code, absl::kZeroPad4));
  code -= 0x10000;
  return JsonEscape(0xD800 + (code >> 10), true) + JsonEscape(0xDC00 + (code & 0x3FF), true);
}

void WriteRepr(const Value& value, TextBuilder& out);

void WriteStringRepr(std::string_view text, TextBuilder& out) {
  const bool has_only_single = text.find('\'') != std::string::npos && text.find('"') == std::string::npos;
  const std::string_view quote = has_only_single ? "\"" : "'";
  WriteQuoted(text, quote, [&](int32_t code) { return PythonEscape(code, quote[0]); }, out);
}

void WriteSequenceRepr(const Value& sequence, TextBuilder& out) {
  const bool is_tuple = sequence.kind() == Kind::kTuple;
  out << (is_tuple ? "(" : "[");
  std::string_view separator;
  for (const Value& item : sequence.items()) WriteRepr(item, out << std::exchange(separator, ", "));
  if (is_tuple && sequence.items().size() == 1) out << ",";
  out << (is_tuple ? ")" : "]");
}

void WriteDictRepr(const Value& dict, TextBuilder& out) {
  out << "{";
  std::string_view separator;
  for (const Entry& entry : dict.entries()) {
    WriteRepr(entry.key, out << std::exchange(separator, ", "));
    WriteRepr(entry.value, out << ": ");
  }
  out << "}";
}

void WriteRepr(const Value& value, TextBuilder& out) {
  switch (value.kind()) {
    case Kind::kUndefined:
      out << "Undefined";
      return;
    case Kind::kNone:
      out << "None";
      return;
    case Kind::kBool:
      out << (value.IsTrue() ? "True" : "False");
      return;
    case Kind::kInt:
      out << absl::StrCat(value.integer());
      return;
    case Kind::kFloat:
      out << FloatRepr(value.number());
      return;
    case Kind::kString:
      WriteStringRepr(value.text(), out << (value.is_markup() ? "Markup(" : ""));
      if (value.is_markup()) out << ")";
      return;
    case Kind::kList:
    case Kind::kTuple:
    case Kind::kView:
      return WriteSequenceRepr(value, out);
    case Kind::kDict:
      return WriteDictRepr(value, out);
    default:
      // Python prints an address here, which no prompt can depend on.
      out << "<" << value.Describe() << ">";
  }
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  std::string Take() { return out_.Take(); }

  void Write(const Value& value) {
    if (value.is_string()) {
      WriteString(value.text());
    } else if (value.is_list_or_tuple()) {
      WriteArray(value);
    } else if (value.is_dict()) {
      WriteObject(value);
    } else {
      out_ << Scalar(value);
    }
  }

 private:
  static std::string Scalar(const Value& value) {
    if (value.is_none()) return "null";
    if (value.kind() == Kind::kBool) return value.IsTrue() ? "true" : "false";
    if (!value.is_number()) Fail("cannot write ", value.Describe(), " as JSON");
    if (std::isnan(value.number())) return "NaN";
    if (std::isinf(value.number())) return value.number() > 0 ? "Infinity" : "-Infinity";
    return ToRepr(value);
  }

  void WriteString(std::string_view text) {
    WriteQuoted(text, "\"", [&](int32_t code) { return JsonEscape(code, style_.ensure_ascii); }, out_);
  }

  void WriteArray(const Value& array) {
    Open("[");
    for (size_t i = 0; i < array.items().size(); ++i) {
      StartMember(i);
      Write(array.items()[i]);
    }
    Close("]", array.items().size());
  }

  void WriteObject(const Value& dict) {
    const std::span<const Entry> entries = dict.entries();
    const std::vector<size_t> order =
        style_.sort_keys ? SortedOrder(ToList(dict).items(), /*reverse=*/false) : std::vector<size_t>();
    Open("{");
    for (size_t i = 0; i < entries.size(); ++i) {
      const auto& [key, value] = entries[style_.sort_keys ? order[i] : i];
      StartMember(i);
      WriteString(key.is_string() ? std::string(key.text()) : Scalar(key));
      out_ << style_.key_separator;
      Write(value);
    }
    Close("}", entries.size());
  }

  void Open(std::string_view bracket) {
    out_ << bracket;
    ++depth_;
  }

  void StartMember(size_t index) {
    if (index > 0) out_ << style_.item_separator;
    BreakLine();
  }

  void Close(std::string_view bracket, size_t members) {
    --depth_;
    if (members > 0) BreakLine();
    out_ << bracket;
  }

  void BreakLine() {
    if (style_.indent) (out_ << "\n").Repeat(*style_.indent, depth_);
  }

  const JsonStyle& style_;
  TextBuilder out_;
  size_t depth_ = 0;
};

// Formats one value. `spec` is printf's flags, width and precision, and `type` its conversion letter.
std::string FormatField(std::string_view spec, char type, const Value& value) {
  if (type == 's' || type == 'r') {
    const Value text = type == 's' ? ToString(value) : Value::String(ToRepr(value));
    if (spec.empty()) return std::string(text.text());
    // printf would count bytes, where Python counts characters.
    int width = 0;
    if (!absl::SimpleAtoi(spec, &width) || spec.size() > 4) Fail("unsupported format '%", spec, "s'");
    const std::string padding(std::max<int64_t>(0, std::abs(width) - static_cast<int64_t>(Length(text))),
                              ' ');
    return width < 0 ? absl::StrCat(text.text(), padding) : absl::StrCat(padding, text.text());
  }
  const bool is_integer = type == 'd' || type == 'i';
  const double number = value.number();
  const int64_t integer = is_integer ? Truncate(value) : 0;
  const std::string format = absl::StrCat("%", spec.substr(0, 20), std::string(1, type));
  // A short spec bounds the width.
  const bool supported =
      spec.size() <= 5 && (is_integer || std::string_view("eEfFgG").find(type) != spec.npos);
  std::string text;
  if (!supported || !absl::FormatUntyped(&text, absl::UntypedFormatSpec(format),
                                         {is_integer ? absl::FormatArg(integer) : absl::FormatArg(number)})) {
    Fail("unsupported format '%", spec.substr(0, 20), absl::ascii_isgraph(type) ? std::string(1, type) : "",
         "'");
  }
  return text;
}

// Removes and returns the text before the first of `delimiters`.
std::string_view PopUntil(std::string_view& text, std::string_view delimiters) {
  const std::string_view head = text.substr(0, text.find_first_of(delimiters));
  Budget::Spend(1 + head.size() / 4);
  text.remove_prefix(head.size());
  return head;
}

std::string_view PopSpec(std::string_view& text) {
  const std::string_view spec = text.substr(0, text.find_first_not_of("-+ #.0123456789"));
  text.remove_prefix(spec.size());
  return spec;
}

// `field` is what stands between the braces: name!conversion:spec, each part optional.
std::string FormatBracedField(std::string_view field, const Arguments& arguments, size_t& next_index) {
  const std::string_view name = PopUntil(field, "!:");
  size_t index = 0;
  const Value* value = nullptr;
  if (name.empty()) index = next_index++;
  if (!name.empty() && !absl::SimpleAtoi(name, &index)) {
    value = FindEntry(arguments.keywords, Value::String(name));
  } else if (index < arguments.positional.size()) {
    value = &arguments.positional[index];
  }
  if (value == nullptr) Fail("format() has no argument for '{", FirstCharacters(name, 80), "}'");
  if (field.empty() || field == "!s") return FormatField("", 's', *value);
  if (field == "!r") return FormatField("", 'r', *value);
  std::string_view rest = field.substr(1);
  const std::string_view spec = PopSpec(rest);
  if (field[0] != ':' || rest.size() != 1 || !value->is_number()) {
    Fail("unsupported format '{", FirstCharacters(field, 80), "}'");
  }
  return FormatField(spec, rest[0], *value);
}

}  // namespace

Value ToString(const Value& value) {
  if (value.is_string()) return value;
  return Value::String(value.is_undefined() ? "" : ToRepr(value));
}

std::string ToRepr(const Value& value) {
  TextBuilder out;
  WriteRepr(value, out);
  return out.Take();
}

Value Escape(const Value& value) {
  return value.is_markup() ? value : Value::Markup(EscapeHtml(ToString(value).text()));
}

std::string ToJson(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.Write(value);
  return writer.Take();
}

std::string FormatPercent(std::string_view pattern, const Value& operand) {
  std::span<const Value> values = operand.kind() == Kind::kTuple ? operand.items() : std::span(&operand, 1);
  TextBuilder out;
  for (out << PopUntil(pattern, "%"); absl::ConsumePrefix(&pattern, "%"); out << PopUntil(pattern, "%")) {
    if (absl::ConsumePrefix(&pattern, "%")) {
      out << "%";
      continue;
    }
    const Value* value = nullptr;
    if (absl::ConsumePrefix(&pattern, "(")) {
      value = operand.Find(Value::String(PopUntil(pattern, ")")));
      absl::ConsumePrefix(&pattern, ")");
    } else if (!values.empty()) {
      value = values.data();
      values = values.subspan(1);
    }
    const std::string_view spec = PopSpec(pattern);
    if (pattern.empty()) Fail("a format string ends inside a field");
    if (value == nullptr) Fail("a format string has a field without a value");
    out << FormatField(spec, pattern.front(), *value);
    pattern.remove_prefix(1);
  }
  if (!values.empty() && !operand.is_dict()) Fail("a format string has fewer fields than values");
  return out.Take();
}

std::string FormatBraces(std::string_view pattern, const Arguments& arguments) {
  TextBuilder out;
  size_t next_index = 0;
  for (out << PopUntil(pattern, "{}"); !pattern.empty(); out << PopUntil(pattern, "{}")) {
    if (pattern.starts_with("{{") || pattern.starts_with("}}")) {
      out << pattern.substr(0, 1);
      pattern.remove_prefix(2);
      continue;
    }
    const std::string_view field = PopUntil(pattern, "}");
    if (field.empty() || !absl::ConsumePrefix(&pattern, "}")) Fail("a format string has an unmatched brace");
    out << FormatBracedField(field.substr(1), arguments, next_index);
  }
  return out.Take();
}

}  // namespace baton::jinja
