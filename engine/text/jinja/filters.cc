// The filters.
#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "engine/text/jinja/budget.h"
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/error.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/printing.h"
#include "engine/text/jinja/unicode.h"

namespace baton::jinja {
namespace {

using Args = const BoundArguments&;

// Text.

template <std::string (*kConvert)(std::string_view)>
Value Convert(const Value& input, Args /*args*/) {
  return Value::String(kConvert(ToString(input).text()));
}

// The filter's idea of a word is not that of str.title(): "it's" stays one word.
std::string Title(std::string_view text) {
  return CapitalizeWords(text, [](int32_t code) {
    return !IsSpace(code) && code != '-' && code != '(' && code != '{' && code != '[' && code != '<';
  });
}

Value Trim(const Value& input, Args args) {
  const Value text = ToString(input);
  const std::optional<std::string_view> set = args[0].text_or_none();
  std::string trimmed(StripRight(StripLeft(text.text(), set), set));
  return text.is_markup() ? Value::Markup(std::move(trimmed)) : Value::String(std::move(trimmed));
}

Value ReplaceText(const Value& input, Args args) {
  const int64_t count = args[2].is_none() ? -1 : args[2].integer();
  return Value::String(
      Replace(ToString(input).text(), ToString(args[0]).text(), ToString(args[1]).text(), count));
}

// An indent is given as its text, or as a number of spaces.
std::string IndentText(const Value& width) {
  return std::string(
      (width.is_string() ? width : Apply(Operator::kMultiply, Value::String(" "), width)).text());
}

Value Indent(const Value& input, Args args) {
  const std::string indent = IndentText(args.ValueOr(0, Value::Int(4)));
  const std::string text = absl::StrCat(input.text(), "\n");
  const std::vector<std::string_view> lines = SplitLines(text, /*keep_ends=*/false);
  TextBuilder result;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) result << "\n";
    if (i == 0 ? args[1].IsTrue() : args[2].IsTrue() || !lines[i].empty()) result << indent;
    result << lines[i];
  }
  return Value::String(result.Take());
}

Value Format(const Value& input, Args args) {
  const auto& [positional, keywords] = args.unbound();
  if (!positional.empty() && !keywords.empty()) Fail("'format' takes named or unnamed arguments, not both");
  const Value operand = keywords.empty() ? Value::Tuple(positional) : Value::Dict(keywords);
  return Value::String(FormatPercent(ToString(input).text(), operand));
}

Value Json(const Value& input, Args args) {
  JsonStyle style{.ensure_ascii = args[0].IsTrue(), .sort_keys = args[3].IsTrue()};
  if (!args[1].is_none()) {
    style.indent = IndentText(args[1]);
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

// Numbers.

// A number, or none if the input does not spell one.
Value ParseNumber(const Value& input) {
  if (!input.Defined().is_string()) return input.is_number() ? input : Value();
  Budget::SpendOnScan(input.text().size());
  if (int64_t integer = 0; absl::SimpleAtoi(input.text(), &integer)) return Value::Int(integer);
  double number = 0;
  const bool is_hex = input.text().find_first_of("xX") != std::string_view::npos;
  return !is_hex && absl::SimpleAtod(input.text(), &number) ? Value::Float(number) : Value();
}

Value Int(const Value& input, Args args) {
  const Value number = ParseNumber(input);
  if (number.is_none() || !std::isfinite(number.number())) return args.ValueOr(0, Value::Int(0));
  return Value::Int(Truncate(number));
}

Value Float(const Value& input, Args args) {
  const Value number = ParseNumber(input);
  return number.is_none() ? args.ValueOr(0, Value::Float(0)) : Value::Float(number.number());
}

Value Round(const Value& input, Args args) {
  constexpr int64_t kMaxDigits = 17;
  const int64_t digits = args.ValueOr(0, Value::Int(0)).integer();
  if (digits < 0 || digits > kMaxDigits) Fail("'round' takes 0 to ", kMaxDigits, " digits, not ", digits);
  const std::string_view method = args[1].text_or_none().value_or("common");
  if (method == "ceil" || method == "floor") {
    const double scale = std::pow(10.0, digits);
    const double scaled = input.number() * scale;
    return Value::Float((method == "ceil" ? std::ceil(scaled) : std::floor(scaled)) / scale);
  }
  if (method != "common") Fail("'round' takes the method 'common', 'ceil' or 'floor'");
  if (input.is_integral()) return Value::Int(input.integer());
  // Through decimal text, which rounds the exact value; scaling by a power of ten would round twice.
  const std::string text = absl::StrFormat("%.*f", static_cast<int>(digits), input.number());
  return Value::Float(ParseNumber(Value::String(text)).number());
}

// Sequences.

// Follows a path such as "function.name" or "0" from an item. None is the empty path.
Value Follow(Value item, const Value& path) {
  Budget::Spend();
  if (!path.is_string()) return path.is_none() ? item : GetItem(item, path);
  for (const std::string_view part : Split(path.text(), ".", -1)) {
    uint32_t index = 0;
    item = GetItem(item, absl::SimpleAtoi(part, &index) ? Value::Int(index) : Value::String(part));
  }
  return item;
}

// What the items of `list` are compared by.
std::vector<Value> Keys(const Value& list, const Value& path, const Value& case_sensitive) {
  std::vector<Value> keys;
  for (const Value& item : list.items()) {
    Value key = Follow(item, path);
    keys.push_back(key.is_string() && !case_sensitive.IsTrue() ? Value::String(ToLower(key.text())) : key);
  }
  return keys;
}

Value Sorted(const Value& list, const Value& path, const Value& case_sensitive, const Value& reverse) {
  std::vector<Value> keys = Keys(list, path, case_sensitive);
  // Jinja compares lists of keys, so equal keys need no order: none may be sorted with none.
  for (Value& key : keys) key = Value::List({key});
  std::vector<Value> items;
  for (const size_t i : SortedOrder(keys, reverse.IsTrue())) items.push_back(list.items()[i]);
  return Value::List(std::move(items));
}

Value Items(const Value& input, Args /*args*/) {
  std::vector<Value> pairs;
  if (!input.is_undefined()) {
    for (const Entry& entry : input.entries()) pairs.push_back(Value::Tuple({entry.key, entry.value}));
  }
  return Value::Sequence(Kind::kGenerator, std::move(pairs));
}

Value Sort(const Value& input, Args args) { return Sorted(ToList(input), args[2], args[1], args[0]); }

Value DictSort(const Value& input, Args args) {
  const std::string_view by = args[1].text_or_none().value_or("key");
  if (by != "key" && by != "value") Fail("'dictsort' sorts by 'key' or 'value'");
  return Sorted(ToList(Items(input.Defined(), args)), Value::Int(by == "key" ? 0 : 1), args[0], args[2]);
}

Value Unique(const Value& input, Args args) {
  const Value list = ToList(input);
  const std::vector<Value> keys = Keys(list, args[1], args[0]);
  std::vector<Entry> seen;
  std::vector<Value> items;
  for (size_t i = 0; i < keys.size(); ++i) {
    SetEntry(seen, keys[i], {});
    if (seen.size() > items.size()) items.push_back(list.items()[i]);
  }
  return Value::Sequence(Kind::kGenerator, std::move(items));
}

template <bool kLargest>
Value Extreme(const Value& input, Args args) {
  const Value list = ToList(input);
  const std::vector<Value> keys = Keys(list, args[1], args[0]);
  if (keys.empty()) return Value::Undefined();
  const auto best = kLargest ? std::ranges::max_element(keys, Less) : std::ranges::min_element(keys, Less);
  return list.items()[best - keys.begin()];
}

Value Sum(const Value& input, Args args) {
  const Value list = ToList(input);
  Value total = args.ValueOr(1, Value::Int(0));
  for (const Value& item : list.items()) total = Apply(Operator::kAdd, total, Follow(item, args[0]));
  return total;
}

Value Join(const Value& input, Args args) {
  const Value list = ToList(input);
  const Value separator = ToString(args.ValueOr(0, Value::Undefined()));
  TextBuilder text;
  std::string_view before;
  for (const Value& item : list.items()) {
    text << std::exchange(before, separator.text()) << ToString(Follow(item, args[1])).text();
  }
  return Value::String(text.Take());
}

Value First(const Value& input, Args /*args*/) {
  if (input.kind() != Kind::kGenerator)
    return GetItem(input.is_string() ? input : ToList(input), Value::Int(0));
  Value first = input.items().empty() ? Value::Undefined() : input.items().front();
  input.Consume(1);
  return first;
}

Value Last(const Value& input, Args /*args*/) {
  if (input.kind() == Kind::kGenerator) Fail("a generator has no last item; apply 'list' first");
  return GetItem(input.is_string() ? input : ToList(input), Value::Int(-1));
}

Value Reverse(const Value& input, Args /*args*/) {
  if (input.is_string()) return Value::String(ReverseCharacters(input.text()));
  const Value list = ToList(input);
  const Kind kind = input.kind() == Kind::kGenerator ? Kind::kList : Kind::kGenerator;
  return Value::Sequence(kind, {list.items().rbegin(), list.items().rend()});
}

// `map` and the selecting filters read anything false, even none, as an empty list.
Value ListOrEmpty(const Value& input) { return input.IsTrue() ? ToList(input) : Value::List({}); }

// What is passed on to the filter or test that the last of the first `count` arguments names.
Arguments After(const Arguments& arguments, size_t count) {
  const std::span<const Value> rest = std::span(arguments.positional).subspan(count);
  Budget::Spend(rest.size() + arguments.keywords.size());
  return {{rest.begin(), rest.end()}, arguments.keywords};
}

Value Attribute(const Value& item, Args args) {
  Value value = Follow(item, args[0]);
  return value.is_undefined() && !args[1].is_none() ? args[1] : value;
}

Value Map(const Value& input, Args args) {
  static constexpr Builtin kAttribute{"map", Attribute, 1, {"attribute", "default"}};
  const Arguments& given = args.unbound();
  const Builtin& filter = given.positional.empty() ? kAttribute : GetFilter(given.positional[0].text());
  const Arguments passed = After(given, given.positional.empty() ? 0 : 1);
  const Value list = ListOrEmpty(input);
  std::vector<Value> items;
  for (const Value& item : list.items()) items.push_back(filter.Call(item, passed));
  return Value::Sequence(Kind::kGenerator, std::move(items));
}

Value SelectItems(const Value& input, const Arguments& given, bool wanted, bool by_attribute) {
  if (by_attribute && given.positional.empty())
    Fail("'selectattr' and 'rejectattr' need an attribute's name");
  const Value path = by_attribute ? given.positional[0] : Value();
  const size_t test_index = by_attribute ? 1 : 0;
  const bool has_test = given.positional.size() > test_index;
  const Builtin* test = has_test ? &GetTest(given.positional[test_index].text()) : nullptr;
  const Arguments passed = After(given, test_index + (has_test ? 1 : 0));
  const Value list = ListOrEmpty(input);
  std::vector<Value> items;
  for (const Value& item : list.items()) {
    const Value subject = Follow(item, path);
    if ((has_test ? test->Call(subject, passed) : subject).IsTrue() == wanted) items.push_back(item);
  }
  return Value::Sequence(Kind::kGenerator, std::move(items));
}

template <bool kWanted, bool kByAttribute>
Value Select(const Value& input, Args args) {
  return SelectItems(input, args.unbound(), kWanted, kByAttribute);
}

// Any value.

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
    {"string", [](const Value& input, Args) { return ToString(input); }},
    {"safe", [](const Value& input, Args) { return Value::Markup(std::string(ToString(input).text())); }},
    {"escape", [](const Value& input, Args) { return Escape(input); }},
    {"e", [](const Value& input, Args) { return Escape(input); }},
    {"trim", Trim, 0, {"chars"}},
    {"upper", Convert<ToUpper>},
    {"lower", Convert<ToLower>},
    {"capitalize", Convert<Capitalize>},
    {"title", Convert<Title>},
    {"replace", ReplaceText, 2, {"old", "new", "count"}},
    {"indent", Indent, 0, {"width", "first", "blank"}},
    {"format", Format, Builtin::kVariadic},
    {"int", Int, 0, {"default"}},
    {"float", Float, 0, {"default"}},
    {"abs", [](const Value& input, Args) { return std::signbit(input.number()) ? Negate(input) : input; }},
    {"round", Round, 0, {"precision", "method"}},
    {"list", [](const Value& input, Args) { return ToList(input); }},
    {"items", Items},
    {"first", First},
    {"last", Last},
    {"reverse", Reverse},
    {"join", Join, 0, {"d", "attribute"}},
    {"sort", Sort, 0, {"reverse", "case_sensitive", "attribute"}},
    {"dictsort", DictSort, 0, {"case_sensitive", "by", "reverse"}},
    {"unique", Unique, 0, {"case_sensitive", "attribute"}},
    {"min", Extreme<false>, 0, {"case_sensitive", "attribute"}},
    {"max", Extreme<true>, 0, {"case_sensitive", "attribute"}},
    {"sum", Sum, 0, {"attribute", "start"}},
    {"map", Map, Builtin::kVariadic},
    {"select", Select<true, false>, Builtin::kVariadic},
    {"reject", Select<false, false>, Builtin::kVariadic},
    {"selectattr", Select<true, true>, Builtin::kVariadic},
    {"rejectattr", Select<false, true>, Builtin::kVariadic},
});

}  // namespace

const Builtin& GetFilter(std::string_view name) {
  const Builtin* filter = FindBuiltin(kFilters, name);
  if (filter == nullptr) Fail("unsupported filter '", FirstCharacters(name, 80), "'");
  return *filter;
}

}  // namespace baton::jinja
