// The methods of strings, dicts and lists.
#include <algorithm>
#include <array>
#include <string>
#include <utility>
#include <vector>

#include "engine/text/jinja/budget.h"
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/error.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/printing.h"
#include "engine/text/jinja/unicode.h"

namespace baton::jinja {
namespace {

using Args = const BoundArguments&;

constexpr size_t kNotFound = std::string_view::npos;

Value StringList(const std::vector<std::string_view>& pieces) {
  std::vector<Value> items(pieces.size());
  for (size_t i = 0; i < pieces.size(); ++i) items[i] = Value::String(pieces[i]);
  return Value::List(std::move(items));
}

template <std::string (*kConvert)(std::string_view)>
Value Convert(const Value& self, Args /*args*/) {
  return Value::String(kConvert(self.text()));
}

template <bool kLeft, bool kRight>
Value Strip(const Value& self, Args args) {
  std::string_view text = self.text();
  if (kLeft) text = StripLeft(text, args[0].text_or_none());
  if (kRight) text = StripRight(text, args[0].text_or_none());
  return Value::String(text);
}

// self[start:end], for the methods whose second and third arguments those are.
Value Window(const Value& self, Args args) {
  return args[1].is_none() && args[2].is_none() ? self : GetSlice(self, args[1], args[2], {});
}

template <bool kAtStart>
Value HasAffix(const Value& self, Args args) {
  const Value window = Window(self, args);
  for (const Value& affix : args[0].kind() == Kind::kTuple ? args[0].items() : std::span(&args[0], 1)) {
    Budget::SpendOnCopy(affix.text().size());
    if (kAtStart ? window.text().starts_with(affix.text()) : window.text().ends_with(affix.text())) {
      return Value::Bool(true);
    }
  }
  return Value::Bool(false);
}

Value RemovePrefix(const Value& self, Args args) {
  Budget::SpendOnCopy(args[0].text().size());
  return self.text().starts_with(args[0].text()) ? Value::String(self.text().substr(args[0].text().size()))
                                                 : self;
}

Value RemoveSuffix(const Value& self, Args args) {
  Budget::SpendOnCopy(args[0].text().size());
  if (!self.text().ends_with(args[0].text())) return self;
  return Value::String(self.text().substr(0, self.text().size() - args[0].text().size()));
}

Value SplitFromLeft(const Value& self, Args args) {
  return StringList(Split(self.text(), args[0].text_or_none(), args.ValueOr(1, Value::Int(-1)).integer()));
}

// The mirror image of splitting the mirror image.
Value SplitFromRight(const Value& self, Args args) {
  const std::string text = ReverseCharacters(self.text());
  const Value separator = args[0].is_none() ? Value() : Value::String(ReverseCharacters(args[0].text()));
  const auto pieces = Split(text, separator.text_or_none(), args.ValueOr(1, Value::Int(-1)).integer());
  std::vector<Value> items(pieces.size());
  for (size_t i = 0; i < pieces.size(); ++i) {
    items[pieces.size() - 1 - i] = Value::String(ReverseCharacters(pieces[i]));
  }
  return Value::List(std::move(items));
}

Value Partition(const Value& self, Args args) {
  const std::vector<std::string_view> pieces = Split(self.text(), args[0].text(), 1);
  if (pieces.size() == 1) return Value::Tuple({self, Value::String(""), Value::String("")});
  return Value::Tuple({Value::String(pieces[0]), args[0], Value::String(pieces[1])});
}

Value ReplaceText(const Value& self, Args args) {
  const int64_t count = args.ValueOr(2, Value::Int(-1)).integer();
  return Value::String(Replace(self.text(), args[0].text(), args[1].text(), count));
}

Value FindFirst(const Value& self, Args args) {
  const Value window = Window(self, args);
  const size_t offset = Find(window.text(), args[0].text());
  if (offset == kNotFound) return Value::Int(-1);
  const size_t skipped = args[1].is_none() ? 0 : Length(GetSlice(self, {}, args[1], {}));
  return Value::Size(skipped + CountCharacters(window.text().substr(0, offset)));
}

Value FindLast(const Value& self, Args args) {
  const size_t offset = Find(ReverseCharacters(self.text()), ReverseCharacters(args[0].text()));
  if (offset == kNotFound) return Value::Int(-1);
  return Value::Size(
      CountCharacters(self.text().substr(0, self.text().size() - offset - args[0].text().size())));
}

Value IndexOfText(const Value& self, Args args) {
  Value index = FindFirst(self, args);
  if (index.integer() < 0) Fail("'index' did not find the text");
  return index;
}

Value CountText(const Value& self, Args args) {
  if (args[0].text().empty()) return Value::Size(Length(self) + 1);
  return Value::Size(Split(self.text(), args[0].text(), -1).size() - 1);
}

Value JoinStrings(const Value& self, Args args) {
  const Value list = ToList(args[0]);
  TextBuilder text;
  std::string_view separator;
  for (const Value& item : list.items()) text << std::exchange(separator, self.text()) << item.text();
  return Value::String(text.Take());
}

template <bool (*kTest)(int32_t)>
Value AllCharacters(const Value& self, Args /*args*/) {
  Budget::SpendOnScan(self.text().size());
  for (std::string_view rest = self.text(); !rest.empty();) {
    if (!kTest(PopCharacter(rest).code)) return Value::Bool(false);
  }
  return Value::Bool(!self.text().empty());
}

bool IsLetterOrDigit(int32_t code) { return IsLetter(code) || IsDigit(code); }

Value Format(const Value& self, Args args) {
  return Value::String(FormatBraces(self.text(), args.unbound()));
}

Value Lines(const Value& self, Args args) { return StringList(SplitLines(self.text(), args[0].IsTrue())); }

constexpr auto kStringMethods = std::to_array<Builtin>({
    {"strip", Strip<true, true>, 0, {"chars"}},
    {"lstrip", Strip<true, false>, 0, {"chars"}},
    {"rstrip", Strip<false, true>, 0, {"chars"}},
    {"startswith", HasAffix<true>, 1, {"prefix", "start", "end"}},
    {"endswith", HasAffix<false>, 1, {"suffix", "start", "end"}},
    {"removeprefix", RemovePrefix, 1, {"prefix"}},
    {"removesuffix", RemoveSuffix, 1, {"suffix"}},
    {"split", SplitFromLeft, 0, {"sep", "maxsplit"}},
    {"rsplit", SplitFromRight, 0, {"sep", "maxsplit"}},
    {"splitlines", Lines, 0, {"keepends"}},
    {"partition", Partition, 1, {"sep"}},
    {"replace", ReplaceText, 2, {"old", "new", "count"}},
    {"find", FindFirst, 1, {"sub", "start", "end"}},
    {"rfind", FindLast, 1, {"sub"}},
    {"index", IndexOfText, 1, {"sub", "start", "end"}},
    {"count", CountText, 1, {"sub"}},
    {"join", JoinStrings, 1, {"iterable"}},
    {"format", Format, Builtin::kVariadic},
    {"upper", Convert<ToUpper>},
    {"lower", Convert<ToLower>},
    {"capitalize", Convert<Capitalize>},
    {"title", [](const Value& self, Args) { return Value::String(CapitalizeWords(self.text(), IsLetter)); }},
    {"isspace", AllCharacters<IsSpace>},
    {"isdigit", AllCharacters<IsDigit>},
    {"isalpha", AllCharacters<IsLetter>},
    {"isalnum", AllCharacters<IsLetterOrDigit>},
    {"islower", [](const Value& self, Args) { return GetTest("lower").Call(self, {}); }},
    {"isupper", [](const Value& self, Args) { return GetTest("upper").Call(self, {}); }},
});

Value View(const Value& dict, Value (*project)(const Entry&)) {
  std::vector<Value> items;
  for (const Entry& entry : dict.entries()) items.push_back(project(entry));
  return Value::Sequence(Kind::kView, std::move(items));
}

Value KeyOf(const Entry& entry) { return entry.key; }
Value ValueOf(const Entry& entry) { return entry.value; }
Value PairOf(const Entry& entry) { return Value::Tuple({entry.key, entry.value}); }

Value Get(const Value& self, Args args) {
  const Value* value = self.Find(args[0]);
  return value != nullptr ? *value : args[1];
}

Value Copy(const Value& self, Args /*args*/) { return self; }

constexpr auto kDictMethods = std::to_array<Builtin>({
    {"get", Get, 1, {"key", "default"}},
    {"items", [](const Value& self, Args) { return View(self, PairOf); }},
    {"keys", [](const Value& self, Args) { return View(self, KeyOf); }},
    {"values", [](const Value& self, Args) { return View(self, ValueOf); }},
    {"copy", Copy},
});

Value IndexOfItem(const Value& self, Args args) {
  for (size_t i = 0; i < self.items().size(); ++i) {
    if (Equal(self.items()[i], args[0])) return Value::Size(i);
  }
  Fail("'index' did not find the item");
}

Value CountItems(const Value& self, Args args) {
  return Value::Int(
      std::ranges::count_if(self.items(), [&](const Value& item) { return Equal(item, args[0]); }));
}

constexpr auto kListMethods = std::to_array<Builtin>({
    {"index", IndexOfItem, 1, {"value"}},
    {"count", CountItems, 1, {"value"}},
    {"copy", Copy},
});

constexpr auto kMutatingMethods =
    std::to_array<std::string_view>({"append", "clear", "extend", "insert", "pop", "popitem", "remove",
                                     "reverse", "setdefault", "sort", "update"});

}  // namespace

const Builtin* FindMethod(const Value& receiver, std::string_view name) {
  if (receiver.is_string()) return FindBuiltin(kStringMethods, name);
  if (receiver.is_dict()) return FindBuiltin(kDictMethods, name);
  return receiver.is_list_or_tuple() ? FindBuiltin(kListMethods, name) : nullptr;
}

bool IsMethodName(std::string_view name) {
  return FindBuiltin(kStringMethods, name) != nullptr || FindBuiltin(kDictMethods, name) != nullptr ||
         FindBuiltin(kListMethods, name) != nullptr;
}

bool IsMutatingMethodName(std::string_view name) {
  return std::ranges::find(kMutatingMethods, name) != kMutatingMethods.end();
}

}  // namespace baton::jinja
