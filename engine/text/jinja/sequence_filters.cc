// The filters for lists, and for anything else that a loop can visit.
#include <algorithm>
#include <array>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "engine/text/jinja/budget.h"
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/error.h"
#include "engine/text/jinja/letter_case.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/printing.h"
#include "engine/text/jinja/unicode.h"

namespace baton::jinja {
namespace {

using Args = const BoundArguments&;

// Follows a path such as "function.name" or "0" from an item. None is the empty path. A `fallback` other than
// none replaces what is undefined at each step.
Value Follow(Value item, const Value& path, const Value& fallback = {}) {
  Budget::Spend();
  const auto step = [&](const Value& key) {
    item = GetItem(item, key);
    if (item.is_undefined() && !fallback.is_none()) item = fallback;
  };
  if (path.is_string()) {
    for (const std::string_view part : Split(path.text(), ".", -1)) {
      uint32_t index = 0;
      step(absl::SimpleAtoi(part, &index) ? Value::Int(index) : Value::String(part));
    }
  } else if (!path.is_none()) {
    step(path);
  }
  return item;
}

Value Comparable(const Value& key, const Value& case_sensitive) {
  return key.is_string() && !case_sensitive.IsTrue() ? Value::String(ToLower(key.text())) : key;
}

// What the items of `list` are compared by.
std::vector<Value> Keys(const Value& list, const Value& path, const Value& case_sensitive,
                        const Value& fallback = {}) {
  std::vector<Value> keys;
  for (const Value& item : list.items())
    keys.push_back(Comparable(Follow(item, path, fallback), case_sensitive));
  return keys;
}

Value InOrder(const Value& list, std::span<const Value> keys, const Value& reverse) {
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

// Sorts by lists of keys, as for "age,name". So equal keys need no order: none may be sorted with none.
Value Sort(const Value& input, Args args) {
  const Value list = ToList(input);
  const Value paths =
      args[2].is_string() ? CallMethod(args[2], "split", {Value::String(",")}) : Value::List({args[2]});
  std::vector<Value> keys;
  for (const Value& item : list.items()) {
    std::vector<Value> key;
    for (const Value& path : paths.items()) key.push_back(Comparable(Follow(item, path), args[1]));
    keys.push_back(Value::List(std::move(key)));
  }
  return InOrder(list, keys, args[0]);
}

Value DictSort(const Value& input, Args args) {
  const std::string_view by = args[1].text_or_none().value_or("key");
  if (by != "key" && by != "value") Fail("'dictsort' sorts by 'key' or 'value'");
  const Value pairs = ToList(Items(input.Defined(), args));
  return InOrder(pairs, Keys(pairs, Value::Int(by == "key" ? 0 : 1), args[0]), args[2]);
}

Value GroupBy(const Value& input, Args args) {
  const Value list = ToList(input);
  const std::vector<Value> keys = Keys(list, args[0], args[2], args[1]);
  const std::vector<size_t> order = SortedOrder(keys, /*reverse=*/false);
  std::vector<Value> groups;
  for (size_t i = 0; i < order.size();) {
    const size_t first = order[i];
    std::vector<Value> members = {list.items()[first]};
    for (++i; i < order.size() && Equal(keys[order[i]], keys[first]); ++i) {
      members.push_back(list.items()[order[i]]);
    }
    const Value grouper = Follow(list.items()[first], args[0], args[1]);
    groups.push_back(Value::Tuple({grouper, Value::List(std::move(members))}).As(Flavor::kGroup));
  }
  return Value::List(std::move(groups));
}

// Lists of a given length.
Value Batch(const Value& input, Args args) {
  const Value list = ToList(input);
  const int64_t length = args[0].integer();
  std::vector<Value> batches;
  std::vector<Value> batch;
  for (const Value& item : list.items()) {
    if (std::ssize(batch) == length) batches.push_back(Value::List(std::exchange(batch, {})));
    batch.push_back(item);
  }
  if (!batch.empty() && !args[1].is_none() && std::ssize(batch) < length) {
    Budget::CheckItems(length);
    batch.resize(length, args[1]);
  }
  if (!batch.empty()) batches.push_back(Value::List(std::move(batch)));
  return Value::Sequence(Kind::kGenerator, std::move(batches));
}

// A given number of lists.
Value Slice(const Value& input, Args args) {
  const Value list = ToList(input);
  if (args[0].integer() == 0) Fail("'slice' cannot make zero slices");
  const size_t count = std::max<int64_t>(0, args[0].integer());
  Budget::CheckItems(count);
  std::span<const Value> rest = list.items();
  std::vector<Value> slices;
  for (size_t i = 0; i < count; ++i) {
    const bool is_long = i < list.items().size() % count;
    const std::span<const Value> taken = rest.first(list.items().size() / count + (is_long ? 1 : 0));
    rest = rest.subspan(taken.size());
    std::vector<Value> slice(taken.begin(), taken.end());
    if (!is_long && !args[1].is_none()) slice.push_back(args[1]);
    slices.push_back(Value::List(std::move(slice)));
  }
  return Value::Sequence(Kind::kGenerator, std::move(slices));
}

Value Random(const Value& input, Args /*args*/) {
  thread_local std::minstd_rand generator(std::random_device{}());
  const size_t length = Length(input);
  if (length == 0) return Value::Undefined();
  if (!input.is_string() && !input.is_list_or_tuple()) Fail("cannot pick an item of ", input.Describe());
  return GetItem(input, Value::Size(std::uniform_int_distribution<size_t>(0, length - 1)(generator)));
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
  if (total.is_string()) Fail("'sum' cannot add strings; use 'join'");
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
    return GetItem(input.is_string() ? input.As(Flavor::kPlain) : ToList(input), Value::Int(0));
  Value first = input.items().empty() ? Value::Undefined() : input.items().front();
  input.Consume(1);
  return first;
}

Value Last(const Value& input, Args /*args*/) {
  if (input.kind() == Kind::kGenerator) Fail("a generator has no last item; apply 'list' first");
  return GetItem(input.is_string() ? input : ToList(input), Value::Int(-1));
}

Value Reverse(const Value& input, Args /*args*/) {
  if (input.is_string()) return Value::String(ReverseCharacters(input.text())).As(input.flavor());
  const Value list = ToList(input);
  const Kind kind = input.kind() == Kind::kGenerator ? Kind::kList : Kind::kGenerator;
  return Value::Sequence(kind, {list.items().rbegin(), list.items().rend()});
}

// What is passed on to the filter or test that the last of the first `count` arguments names.
Arguments After(const Arguments& arguments, size_t count) {
  const std::span<const Value> rest = std::span(arguments.positional).subspan(count);
  Budget::Spend(rest.size() + arguments.keywords.size());
  return {{rest.begin(), rest.end()}, arguments.keywords};
}

Value Attribute(const Value& item, Args args) { return Follow(item, args[0], args[1]); }

// `map` and the selecting filters read anything false, even none, as an empty list.
Value Map(const Value& input, Args args) {
  static constexpr Builtin kAttribute{"map", Attribute, 1, {"attribute", "default"}};
  if (!input.IsTrue()) return Value::Sequence(Kind::kGenerator, {});
  const Arguments& given = args.unbound();
  const Builtin& filter = given.positional.empty() ? kAttribute : GetFilter(given.positional[0].text());
  const Arguments passed = After(given, given.positional.empty() ? 0 : 1);
  const Value list = ToList(input);
  std::vector<Value> items;
  for (const Value& item : list.items()) items.push_back(filter.Call(item, passed));
  return Value::Sequence(Kind::kGenerator, std::move(items));
}

Value SelectItems(const Value& input, const Arguments& given, bool wanted, bool by_attribute) {
  if (!input.IsTrue()) return Value::Sequence(Kind::kGenerator, {});
  if (by_attribute && given.positional.empty())
    Fail("'selectattr' and 'rejectattr' need an attribute's name");
  const Value path = by_attribute ? given.positional[0] : Value();
  const size_t test_index = by_attribute ? 1 : 0;
  const bool has_test = given.positional.size() > test_index;
  const Builtin* test = has_test ? &GetTest(given.positional[test_index].text()) : nullptr;
  const Arguments passed = After(given, test_index + (has_test ? 1 : 0));
  const Value list = ToList(input);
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

constexpr auto kFilters = std::to_array<Builtin>({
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
    {"groupby", GroupBy, 1, {"attribute", "default", "case_sensitive"}},
    {"batch", Batch, 1, {"linecount", "fill_with"}},
    {"slice", Slice, 1, {"slices", "fill_with"}},
    {"random", Random},
});

}  // namespace

std::span<const Builtin> SequenceFilters() { return kFilters; }

}  // namespace baton::jinja
