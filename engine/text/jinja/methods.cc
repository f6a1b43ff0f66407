// The methods of dicts and lists, and how any method is found.
#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/error.h"
#include "engine/text/jinja/operators.h"

namespace baton::jinja {
namespace {

using Args = const BoundArguments&;

Value View(const Value& dict, Flavor flavor, Value (*project)(const Entry&)) {
  std::vector<Value> items;
  for (const Entry& entry : dict.entries()) items.push_back(project(entry));
  return Value::Sequence(Kind::kView, std::move(items)).As(flavor);
}

Value KeyOf(const Entry& entry) { return entry.key; }
Value ValueOf(const Entry& entry) { return entry.value; }
Value PairOf(const Entry& entry) { return Value::Tuple({entry.key, entry.value}); }

Value Get(const Value& self, Args args) {
  CheckKey(args[0]);
  const Value* value = self.Find(args[0]);
  return value != nullptr ? *value : args[1];
}

Value Copy(const Value& self, Args /*args*/) { return self; }

constexpr auto kDictMethods = std::to_array<Builtin>({
    {"get", Get, 1, {"key", "default"}},
    {"items", [](const Value& self, Args) { return View(self, Flavor::kItems, PairOf); }},
    {"keys", [](const Value& self, Args) { return View(self, Flavor::kKeys, KeyOf); }},
    {"values", [](const Value& self, Args) { return View(self, Flavor::kValues, ValueOf); }},
    {"copy", Copy},
});

Value IndexOfItem(const Value& self, Args args) {
  const size_t first = args[1].is_none() ? 0 : Length(GetSlice(self, {}, args[1], {}));
  const size_t end = args[2].is_none() ? Length(self) : Length(GetSlice(self, {}, args[2], {}));
  for (size_t i = first; i < end; ++i) {
    if (Equal(self.items()[i], args[0])) return Value::Size(i);
  }
  Fail("'index' did not find the item");
}

Value CountItems(const Value& self, Args args) {
  return Value::Int(
      std::ranges::count_if(self.items(), [&](const Value& item) { return Equal(item, args[0]); }));
}

constexpr auto kListMethods = std::to_array<Builtin>({
    {"index", IndexOfItem, 1, {"value", "start", "stop"}},
    {"count", CountItems, 1, {"value"}},
    {"copy", Copy},
});

constexpr auto kMutatingMethods =
    std::to_array<std::string_view>({"append", "clear", "extend", "insert", "pop", "popitem", "remove",
                                     "reverse", "setdefault", "sort", "update"});

}  // namespace

const Builtin* FindMethod(const Value& receiver, std::string_view name) {
  if (receiver.is_string()) return FindBuiltin(StringMethods(), name);
  if (receiver.is_dict()) return FindBuiltin(kDictMethods, name);
  return receiver.is_list_or_tuple() ? FindBuiltin(kListMethods, name) : nullptr;
}

Value CallMethod(const Value& receiver, std::string_view name, std::vector<Value> arguments) {
  const Builtin* method = FindMethod(receiver, name);
  if (method == nullptr) Fail(receiver.Describe(), " has no method '", name, "'");
  return method->Call(receiver, {.positional = std::move(arguments)});
}

bool IsMethodName(std::string_view name) {
  return FindBuiltin(StringMethods(), name) != nullptr || FindBuiltin(kDictMethods, name) != nullptr ||
         FindBuiltin(kListMethods, name) != nullptr;
}

bool IsMutatingMethodName(std::string_view name) {
  return std::ranges::find(kMutatingMethods, name) != kMutatingMethods.end();
}

}  // namespace baton::jinja
