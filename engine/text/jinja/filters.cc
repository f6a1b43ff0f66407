// The filters for numbers and for any value, and how a filter is found.
#include <array>
#include <cmath>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/error.h"
#include "engine/text/jinja/numerals.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/pretty_printing.h"
#include "engine/text/jinja/printing.h"
#include "engine/text/jinja/unicode.h"

namespace baton::jinja {
namespace {

using Args = const BoundArguments&;

Value Json(const Value& input, Args args) {
  JsonStyle style{.ensure_ascii = args[0].IsTrue(), .sort_keys = args[3].IsTrue()};
  if (!args[1].is_none()) {
    style.indent =
        (args[1].is_string() ? args[1] : Apply(Operator::kMultiply, Value::String(" "), args[1])).text();
    style.item_separator = ",";
  }
  if (!args[2].is_none()) {
    const Value separators = ToList(args[2]);
    if (separators.items().size() != 2) Fail("'tojson' needs two separators, as in (',', ':')");
    style.item_separator = separators.items()[0].text();
    style.key_separator = separators.items()[1].text();
  }
  return Value::String(ToJson(input, style));
}

// float(input), or nothing if the input does not spell a number.
std::optional<double> AsFloat(const Value& input) {
  if (input.Defined().is_number()) return input.number();
  if (double number = 0; input.is_string() && ParseFloat(input.text(), number)) return number;
  return std::nullopt;
}

Value Int(const Value& input, Args args) {
  if (input.is_integral()) return Value::Int(input.integer());
  const int64_t base = args.ValueOr(1, Value::Int(10)).integer();
  if (int64_t integer = 0; input.is_string() && ParseInteger(input.text(), base, integer)) {
    return Value::Int(integer);
  }
  const std::optional<double> number = AsFloat(input);
  if (!number || !std::isfinite(*number)) return args.ValueOr(0, Value::Int(0));
  return Value::Int(Truncate(Value::Float(*number)));
}

Value Float(const Value& input, Args args) {
  const std::optional<double> number = AsFloat(input);
  return number ? Value::Float(*number) : args.ValueOr(0, Value::Float(0));
}

Value Absolute(const Value& input, Args /*args*/) {
  if (std::signbit(input.number())) return Negate(input);
  return input.is_integral() ? Value::Int(input.integer()) : input;
}

Value Round(const Value& input, Args args) {
  constexpr int64_t kMaxDigits = 17;
  const int64_t digits = args.ValueOr(0, Value::Int(0)).integer();
  if (digits < -kMaxDigits || digits > kMaxDigits) {
    Fail("'round' takes -", kMaxDigits, " to ", kMaxDigits, " digits, not ", digits);
  }
  const std::string_view method = args[1].text_or_none().value_or("common");
  if (method == "ceil" || method == "floor") {
    const double scale = std::pow(10.0, digits);
    const double scaled = input.number() * scale;
    // Python goes through an integer, which has no negative zero.
    return Value::Float(((method == "ceil" ? std::ceil(scaled) : std::floor(scaled)) + 0.0) / scale);
  }
  if (method != "common") Fail("'round' takes the method 'common', 'ceil' or 'floor'");
  if (digits < 0) {
    const Value rounded =
        Value::Float(input.number() - std::remainder(input.number(), std::pow(10.0, -digits)));
    return input.is_integral() ? Value::Int(Truncate(rounded))
                               : Value::Float(std::copysign(rounded.number(), input.number()));
  }
  if (input.is_integral()) return Value::Int(input.integer());
  // Through decimal text, which rounds the exact value; scaling by a power of ten would round twice.
  return Value::Float(
      *AsFloat(Value::String(absl::StrFormat("%.*f", static_cast<int>(digits), input.number()))));
}

Value FileSize(const Value& input, Args args) {
  constexpr std::string_view kPrefixes = "KMGTPEZY";
  const std::optional<double> bytes = AsFloat(input);
  if (!bytes) Fail("'filesizeformat' needs a number but got ", input.Describe());
  const bool binary = args[0].IsTrue();
  const double base = binary ? 1024 : 1000;
  if (*bytes == 1) return Value::String("1 Byte");
  if (*bytes < base) return Value::String(absl::StrCat(Truncate(Value::Float(*bytes)), " Bytes"));
  size_t i = 0;
  while (i + 1 < kPrefixes.size() && *bytes >= std::pow(base, i + 2)) ++i;
  return Value::String(absl::StrFormat("%.1f %c%s", *bytes / std::pow(base, i + 1),
                                       i == 0 && !binary ? 'k' : kPrefixes[i], binary ? "iB" : "B"));
}

// Unlike `input.name`, this never finds a dict's key.
Value Attribute(const Value& input, Args args) {
  if (input.is_dict() && FindMethod(input, args[0].text()) == nullptr) return Value::Undefined(args[0]);
  return GetAttribute(input, args[0]);
}

Value Default(const Value& input, Args args) {
  const bool missing = input.is_undefined() || (args[1].IsTrue() && !input.IsTrue());
  return missing ? args.ValueOr(0, Value::String("")) : input;
}

Value Count(const Value& input, Args /*args*/) { return Value::Size(Length(input)); }

constexpr auto kFilters = std::to_array<Builtin>({
    {"length", Count},
    {"count", Count},
    {"default", Default, 0, {"default_value", "boolean"}},
    {"d", Default, 0, {"default_value", "boolean"}},
    {"tojson", Json, 0, {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"pprint", [](const Value& input, Args) { return Value::String(PrettyPrint(input)); }},
    {"attr", Attribute, 1, {"name"}},
    {"int", Int, 0, {"default", "base"}},
    {"float", Float, 0, {"default"}},
    {"abs", Absolute},
    {"round", Round, 0, {"precision", "method"}},
    {"filesizeformat", FileSize, 0, {"binary"}},
});

}  // namespace

const Builtin* FindFilter(std::string_view name) {
  for (const std::span<const Builtin> table :
       {std::span<const Builtin>(kFilters), TextFilters(), SequenceFilters()}) {
    if (const Builtin* filter = FindBuiltin(table, name)) return filter;
  }
  return nullptr;
}

const Builtin& GetFilter(std::string_view name) {
  const Builtin* filter = FindFilter(name);
  if (filter == nullptr) Fail("unsupported filter '", FirstCharacters(name, 80), "'");
  return *filter;
}

}  // namespace baton::jinja
