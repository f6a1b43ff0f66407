// The filters for text. Most print any other value first.
#include <array>
#include <string>
#include <utility>
#include <vector>

#include "engine/text/jinja/budget.h"
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/error.h"
#include "engine/text/jinja/formatting.h"
#include "engine/text/jinja/html.h"
#include "engine/text/jinja/letter_case.h"
#include "engine/text/jinja/links.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/printing.h"
#include "engine/text/jinja/unicode.h"
#include "engine/text/jinja/word_wrap.h"

namespace baton::jinja {
namespace {

using Args = const BoundArguments&;

bool SeparatesWords(int32_t code) {
  return IsSpace(code) || code == '-' || code == '(' || code == '{' || code == '[' || code == '<';
}

// The filter's idea of a word is not that of str.title(): "it's" stays one word.
Value Title(const Value& input, Args /*args*/) {
  const Value text = ToString(input);
  TextBuilder result;
  for (std::string_view rest = text.text(); !rest.empty();) {
    result << PopRun(rest, SeparatesWords, true);
    const std::string_view word = PopRun(rest, SeparatesWords, false);
    result << ToUpper(FirstCharacters(word, 1)) << ToLower(SkipCharacters(word, 1));
  }
  return Value::String(result.Take());
}

Value Trim(const Value& input, Args args) { return CallMethod(ToString(input), "strip", {args[0]}); }

Value Center(const Value& input, Args args) {
  return CallMethod(ToString(input), "center", {args.ValueOr(0, Value::Int(80))});
}

Value ReplaceText(const Value& input, Args args) {
  const int64_t count = args[2].is_none() ? -1 : args[2].integer();
  return Value::String(
      Replace(ToString(input).text(), ToString(args[0]).text(), ToString(args[1]).text(), count));
}

Value Indent(const Value& input, Args args) {
  const Value width = args.ValueOr(0, Value::Int(4));
  const Value indent = width.is_string() ? width : Apply(Operator::kMultiply, Value::String(" "), width);
  const std::string text = absl::StrCat(input.text(), "\n");
  const std::vector<std::string_view> lines = SplitLines(text, /*keep_ends=*/false);
  TextBuilder result;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) result << "\n";
    if (i == 0 ? args[1].IsTrue() : args[2].IsTrue() || !lines[i].empty()) result << indent.text();
    result << lines[i];
  }
  return Value::String(result.Take()).As(input.flavor());
}

Value Format(const Value& input, Args args) {
  const auto& [positional, keywords] = args.unbound();
  if (!positional.empty() && !keywords.empty()) Fail("'format' takes named or unnamed arguments, not both");
  return FormatPercent(ToString(input), keywords.empty() ? Value::Tuple(positional) : Value::Dict(keywords));
}

Value Shorten(const Value& input, Args args) {
  const int64_t length = args.ValueOr(0, Value::Int(255)).integer();
  const Value end = args.ValueOr(2, Value::String("..."));
  const auto end_length = static_cast<int64_t>(Length(end));
  const int64_t leeway = args[3].is_none() ? 5 : args[3].integer();
  if (length < end_length) Fail("'truncate' needs a length of at least ", end_length, ", not ", length);
  if (leeway < 0) Fail("'truncate' needs a leeway of at least 0, not ", leeway);
  if (static_cast<int64_t>(Length(input)) - length <= leeway) return input;
  Value kept = GetSlice(input, {}, Value::Int(length - end_length), {});
  if (!args[1].IsTrue())
    kept = GetItem(CallMethod(kept, "rsplit", {Value::String(" "), Value::Int(1)}), Value::Int(0));
  return Apply(Operator::kAdd, kept, end);
}

Value Wrap(const Value& input, Args args) {
  const WrapStyle style{.width = args.ValueOr(0, Value::Int(79)).integer(),
                        .break_long_words = args.ValueOr(1, Value::Bool(true)).IsTrue(),
                        .break_on_hyphens = args.ValueOr(3, Value::Bool(true)).IsTrue(),
                        .newline = args[2].text_or_none().value_or("\n")};
  return Value::String(WrapWords(input.text(), style));
}

Value CountWords(const Value& input, Args /*args*/) {
  const Value text = ToString(input);
  size_t count = 0;
  for (std::string_view rest = text.text(); !rest.empty();) {
    PopRun(rest, IsWordCharacter, false);
    if (!PopRun(rest, IsWordCharacter, true).empty()) ++count;
  }
  return Value::Size(count);
}

Value UrlEncode(const Value& input, Args /*args*/) {
  if (input.is_string() || !IsIterable(input)) {
    return Value::String(QuoteUrl(ToString(input).text(), /*in_query=*/false));
  }
  const Value pairs = ToList(input.is_dict() ? CallMethod(input, "items") : input);
  TextBuilder query;
  std::string_view separator;
  for (const Value& item : pairs.items()) {
    const Value pair = ToList(item);
    if (pair.items().size() != 2) Fail("'urlencode' takes pairs, not ", pair.items().size(), " items");
    query << std::exchange(separator, "&") << QuoteUrl(ToString(pair.items()[0]).text(), /*in_query=*/true)
          << "=" << QuoteUrl(ToString(pair.items()[1]).text(), /*in_query=*/true);
  }
  return Value::String(query.Take());
}

Value Urlize(const Value& input, Args args) {
  // The link's `rel` is a sorted set of words.
  const Value words = Value::String(
      absl::StrCat("noopener ", args[1].IsTrue() ? "nofollow " : "", args[3].text_or_none().value_or("")));
  const Value unique = GetFilter("unique").Call(CallMethod(words, "split"), {{Value::Bool(true)}});
  const Value sorted = GetFilter("sort").Call(unique, {{Value::Bool(false), Value::Bool(true)}});
  LinkStyle style;
  absl::StrAppend(&style.attributes, " rel=\"",
                  Escape(CallMethod(Value::String(" "), "join", {sorted})).text(), "\"");
  if (args[2].IsTrue()) absl::StrAppend(&style.attributes, " target=\"", Escape(args[2]).text(), "\"");
  if (!args[0].is_none()) style.max_label = args[0].integer();
  const Value schemes = args[4].is_none() ? Value::List({}) : ToList(args[4]);
  for (const Value& scheme : schemes.items()) style.extra_schemes.push_back(scheme.text());
  return Value::String(LinkUrls(Escape(input).text(), style));
}

Value XmlAttributes(const Value& input, Args args) {
  TextBuilder text;
  std::string_view separator = args.ValueOr(0, Value::Bool(true)).IsTrue() ? " " : "";
  for (const auto& [name, value] : input.entries()) {
    Budget::Spend();
    if (value.is_none() || value.is_undefined()) continue;
    if (name.text().find_first_of(" \t\n\r\f\v/>=") != std::string_view::npos) {
      Fail("'", FirstCharacters(name.text(), 80), "' cannot name an XML attribute");
    }
    text << std::exchange(separator, " ") << Escape(name).text() << "=\"" << Escape(value).text() << "\"";
  }
  return Value::String(text.Take());
}

constexpr auto kFilters = std::to_array<Builtin>({
    {"trim", Trim, 0, {"chars"}},
    {"string", [](const Value& input, Args) { return ToString(input); }},
    {"upper", [](const Value& input, Args) { return CallMethod(ToString(input), "upper"); }},
    {"lower", [](const Value& input, Args) { return CallMethod(ToString(input), "lower"); }},
    {"capitalize", [](const Value& input, Args) { return CallMethod(ToString(input), "capitalize"); }},
    {"title", Title},
    {"replace", ReplaceText, 2, {"old", "new", "count"}},
    {"indent", Indent, 0, {"width", "first", "blank"}},
    {"center", Center, 0, {"width"}},
    {"format", Format, Builtin::kVariadic},
    {"truncate", Shorten, 0, {"length", "killwords", "end", "leeway"}},
    {"wordwrap", Wrap, 0, {"width", "break_long_words", "wrapstring", "break_on_hyphens"}},
    {"wordcount", CountWords},
    {"safe", [](const Value& input, Args) { return ToString(input).As(Flavor::kMarkup); }},
    {"escape", [](const Value& input, Args) { return Escape(input); }},
    {"e", [](const Value& input, Args) { return Escape(input); }},
    {"forceescape", [](const Value& input, Args) { return Escape(ToString(input).As(Flavor::kPlain)); }},
    {"striptags", [](const Value& input, Args) { return Value::String(StripTags(ToString(input).text())); }},
    {"urlencode", UrlEncode},
    {"urlize", Urlize, 0, {"trim_url_limit", "nofollow", "target", "rel", "extra_schemes"}},
    {"xmlattr", XmlAttributes, 0, {"autospace"}},
});

}  // namespace

std::span<const Builtin> TextFilters() { return kFilters; }

}  // namespace baton::jinja
