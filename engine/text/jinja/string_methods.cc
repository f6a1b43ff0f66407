// The methods of strings. Those that give text give markup for markup, as MarkupSafe does.
#include <algorithm>
#include <array>
#include <string>
#include <utility>
#include <vector>

#include "engine/text/jinja/budget.h"
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/error.h"
#include "engine/text/jinja/formatting.h"
#include "engine/text/jinja/letter_case.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/printing.h"
#include "engine/text/jinja/unicode.h"

namespace baton::jinja {
namespace {

using Args = const BoundArguments&;

constexpr size_t kNotFound = std::string_view::npos;

// Text that is made from `self`.
Value Like(const Value& self, std::string_view text) { return Value::String(text).As(self.flavor()); }

Value Pieces(const Value& self, const std::vector<std::string_view>& pieces) {
  std::vector<Value> items(pieces.size());
  for (size_t i = 0; i < pieces.size(); ++i) items[i] = Like(self, pieces[i]);
  return Value::List(std::move(items));
}

template <std::string (*kConvert)(std::string_view)>
Value Convert(const Value& self, Args /*args*/) {
  return Like(self, kConvert(self.text()));
}

template <bool kLeft, bool kRight>
Value Strip(const Value& self, Args args) {
  std::string_view text = self.text();
  if (kLeft) text = StripLeft(text, args[0].text_or_none());
  if (kRight) text = StripRight(text, args[0].text_or_none());
  return Like(self, text);
}

// self[start:end], for the methods whose second and third arguments those are. None if it would start after
// its end, where not even the empty string is found.
Value Window(const Value& self, Args args) {
  if (args[1].is_none() && args[2].is_none()) return self;
  const auto length = static_cast<int64_t>(Length(self));
  const auto resolve = [&](const Value& bound, int64_t omitted) {
    if (bound.is_none()) return omitted;
    return bound.integer() < 0 ? std::max<int64_t>(0, bound.integer() + length) : bound.integer();
  };
  if (resolve(args[1], 0) > std::min(length, resolve(args[2], length))) return {};
  return GetSlice(self, args[1], args[2], {});
}

template <bool kAtStart>
Value HasAffix(const Value& self, Args args) {
  const Value window = Window(self, args);
  if (window.is_none()) return Value::Bool(false);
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
  return self.text().starts_with(args[0].text()) ? Like(self, self.text().substr(args[0].text().size()))
                                                 : self;
}

Value RemoveSuffix(const Value& self, Args args) {
  Budget::SpendOnCopy(args[0].text().size());
  if (!self.text().ends_with(args[0].text())) return self;
  return Like(self, self.text().substr(0, self.text().size() - args[0].text().size()));
}

Value SplitFromLeft(const Value& self, Args args) {
  return Pieces(self, Split(self.text(), args[0].text_or_none(), args.ValueOr(1, Value::Int(-1)).integer()));
}

// The mirror image of splitting the mirror image.
Value SplitFromRight(const Value& self, Args args) {
  const std::string text = ReverseCharacters(self.text());
  const Value separator = args[0].is_none() ? Value() : Value::String(ReverseCharacters(args[0].text()));
  const auto pieces = Split(text, separator.text_or_none(), args.ValueOr(1, Value::Int(-1)).integer());
  std::vector<Value> items(pieces.size());
  for (size_t i = 0; i < pieces.size(); ++i) {
    items[pieces.size() - 1 - i] = Like(self, ReverseCharacters(pieces[i]));
  }
  return Value::List(std::move(items));
}

template <bool kFromRight>
Value Partition(const Value& self, Args args) {
  const Value separator = Like(self, args[0].text());
  const Value split = CallMethod(self, kFromRight ? "rsplit" : "split", {separator, Value::Int(1)});
  if (split.items().size() == 2) return Value::Tuple({split.items()[0], separator, split.items()[1]});
  const Value empty = Like(self, "");
  return kFromRight ? Value::Tuple({empty, empty, self}) : Value::Tuple({self, empty, empty});
}

Value ReplaceText(const Value& self, Args args) {
  const int64_t count = args.ValueOr(2, Value::Int(-1)).integer();
  return Like(self, Replace(self.text(), args[0].text(), EscapeFor(self, args[1]).text(), count));
}

size_t FindLast(std::string_view text, std::string_view needle) {
  const size_t offset = Find(ReverseCharacters(text), ReverseCharacters(needle));
  return offset == kNotFound ? kNotFound : text.size() - offset - needle.size();
}

template <size_t (*kFind)(std::string_view, std::string_view), bool kRequired>
Value Search(const Value& self, Args args) {
  const Value window = Window(self, args);
  const size_t offset = window.is_none() ? kNotFound : kFind(window.text(), args[0].text());
  if (offset == kNotFound && kRequired) Fail("'index' did not find the text");
  if (offset == kNotFound) return Value::Int(-1);
  const size_t skipped = args[1].is_none() ? 0 : Length(GetSlice(self, {}, args[1], {}));
  return Value::Size(skipped + CountCharacters(window.text().substr(0, offset)));
}

Value CountText(const Value& self, Args args) {
  const Value window = Window(self, args);
  if (window.is_none()) return Value::Int(0);
  if (args[0].text().empty()) return Value::Size(Length(window) + 1);
  return Value::Size(Split(window.text(), args[0].text(), -1).size() - 1);
}

Value JoinStrings(const Value& self, Args args) {
  const Value list = ToList(args[0]);
  TextBuilder text;
  std::string_view separator;
  for (const Value& item : list.items()) {
    text << std::exchange(separator, self.text()) << EscapeFor(self, item).text();
  }
  return Like(self, text.Take());
}

// `kHalves` is the share of the padding that goes before the text.
template <size_t kHalves>
Value Justify(const Value& self, Args args) {
  const Value fill = args.ValueOr(1, Value::String(" "));
  if (CountCharacters(fill.text()) != 1) Fail("the fill must be one character");
  const size_t padding = Shortfall(self.text(), args[0].integer());
  // Python centers with an odd character on the left only if the width is odd.
  const size_t before = (padding * kHalves + (args[0].integer() & 1)) / 2;
  return Like(self, Pad(self.text(), before, padding - before, fill.text()));
}

Value ZeroFill(const Value& self, Args args) {
  const std::string_view text = self.text();
  const size_t sign = text.starts_with('-') || text.starts_with('+') ? 1 : 0;
  const std::string digits = Pad(text.substr(sign), Shortfall(text, args[0].integer()), 0, "0");
  return Like(self, absl::StrCat(text.substr(0, sign), digits));
}

Value ExpandTabs(const Value& self, Args args) {
  const int64_t size = args.ValueOr(0, Value::Int(8)).integer();
  TextBuilder text;
  int64_t column = 0;
  for (std::string_view rest = self.text(); !rest.empty();) {
    const auto [code, bytes] = PopCharacter(rest);
    if (code != '\t') {
      text << bytes;
      column = code == '\n' || code == '\r' ? 0 : column + 1;
    } else if (size > 0) {
      text.Repeat(" ", size - column % size);
      column = 0;
    }
  }
  Budget::SpendOnScan(self.text().size());
  return Like(self, text.Take());
}

template <bool (*kTest)(int32_t), bool kIfEmpty = false>
Value ConsistsOf(const Value& self, Args /*args*/) {
  return Value::Bool(self.text().empty() ? kIfEmpty : AllCharacters(self.text(), kTest));
}

bool IsAscii(int32_t code) { return code >= 0 && code < 0x80; }

Value IsIdentifier(const Value& self, Args /*args*/) {
  const std::string_view first = FirstCharacters(self.text(), 1);
  return Value::Bool(!AllCharacters(first, IsNumeric) && AllCharacters(self.text(), IsWordCharacter));
}

template <bool (*kTest)(std::string_view)>
Value HasCase(const Value& self, Args /*args*/) {
  return Value::Bool(kTest(self.text()));
}

Value FormatMap(const Value& self, Args args) {
  Budget::Spend(args[0].entries().size());
  return FormatBraces(self, {.keywords = {args[0].entries().begin(), args[0].entries().end()}});
}

Value Lines(const Value& self, Args args) { return Pieces(self, SplitLines(self.text(), args[0].IsTrue())); }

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
    {"partition", Partition<false>, 1, {"sep"}},
    {"rpartition", Partition<true>, 1, {"sep"}},
    {"replace", ReplaceText, 2, {"old", "new", "count"}},
    {"find", Search<Find, false>, 1, {"sub", "start", "end"}},
    {"rfind", Search<FindLast, false>, 1, {"sub", "start", "end"}},
    {"index", Search<Find, true>, 1, {"sub", "start", "end"}},
    {"rindex", Search<FindLast, true>, 1, {"sub", "start", "end"}},
    {"count", CountText, 1, {"sub", "start", "end"}},
    {"join", JoinStrings, 1, {"iterable"}},
    {"format", [](const Value& self, Args args) { return FormatBraces(self, args.unbound()); },
     Builtin::kVariadic},
    {"format_map", FormatMap, 1, {"mapping"}},
    {"ljust", Justify<0>, 1, {"width", "fillchar"}},
    {"center", Justify<1>, 1, {"width", "fillchar"}},
    {"rjust", Justify<2>, 1, {"width", "fillchar"}},
    {"zfill", ZeroFill, 1, {"width"}},
    {"expandtabs", ExpandTabs, 0, {"tabsize"}},
    {"upper", Convert<ToUpper>},
    {"lower", Convert<ToLower>},
    {"capitalize", Convert<Capitalize>},
    {"title", Convert<ToTitle>},
    {"swapcase", Convert<SwapCase>},
    {"casefold", Convert<FoldCase>},
    {"islower", HasCase<IsLowerCase>},
    {"isupper", HasCase<IsUpperCase>},
    {"istitle", HasCase<IsTitleCase>},
    {"isspace", ConsistsOf<IsSpace>},
    {"isdecimal", ConsistsOf<IsDigit>},
    {"isdigit", ConsistsOf<IsDigit>},
    {"isnumeric", ConsistsOf<IsNumeric>},
    {"isalpha", ConsistsOf<IsLetter>},
    {"isalnum", ConsistsOf<IsAlphanumeric>},
    {"isascii", ConsistsOf<IsAscii, true>},
    {"isprintable", ConsistsOf<IsPrintable, true>},
    {"isidentifier", IsIdentifier},
});

}  // namespace

std::span<const Builtin> StringMethods() { return kStringMethods; }

}  // namespace baton::jinja
