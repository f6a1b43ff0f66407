#include "engine/text/jinja/printing.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <utility>
#include <vector>

#include "engine/text/jinja/budget.h"
#include "engine/text/jinja/error.h"
#include "engine/text/jinja/html.h"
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
  return HexEscape(code);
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

void WriteViewRepr(const Value& view, TextBuilder& out) {
  const Flavor flavor = view.flavor();
  out << (flavor == Flavor::kKeys     ? "dict_keys("
          : flavor == Flavor::kValues ? "dict_values("
                                      : "dict_items(");
  WriteSequenceRepr(view, out);
  out << ")";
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
      return WriteSequenceRepr(value, out);
    case Kind::kView:
      return WriteViewRepr(value, out);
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

std::string HexEscape(int32_t code) {
  if (code <= 0xFF) return absl::StrCat("\\x", absl::Hex(code, absl::kZeroPad2));
  if (code <= 0xFFFF) return absl::StrCat("\\u", absl::Hex(code, absl::kZeroPad4));
  return absl::StrCat("\\U", absl::Hex(code, absl::kZeroPad8));
}

Value Escape(const Value& value) {
  return value.is_markup() ? value : Value::String(EscapeHtml(ToString(value).text())).As(Flavor::kMarkup);
}

Value EscapeFor(const Value& text, const Value& piece) { return text.is_markup() ? Escape(piece) : piece; }

std::string ToJson(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.Write(value);
  return writer.Take();
}

}  // namespace baton::jinja
