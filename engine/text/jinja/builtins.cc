// How a builtin is called, and the tests.
#include "engine/text/jinja/builtins.h"

#include <algorithm>
#include <utility>

#include "engine/text/jinja/budget.h"
#include "engine/text/jinja/error.h"
#include "engine/text/jinja/letter_case.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/printing.h"
#include "engine/text/jinja/unicode.h"

namespace baton::jinja {
namespace {

using Args = const BoundArguments&;

template <Kind kKind>
Value HasKind(const Value& value, Args /*args*/) {
  return Value::Bool(value.kind() == kKind);
}

template <bool kWanted>
Value IsConstant(const Value& value, Args /*args*/) {
  return Value::Bool(value.kind() == Kind::kBool && value.IsTrue() == kWanted);
}

template <Operator kOperator>
Value Compare(const Value& value, Args args) {
  return Apply(kOperator, value, args[0]);
}

Value HasRemainder(const Value& value, const Value& divisor, int remainder) {
  return Value::Bool(Equal(Apply(Operator::kModulo, value, divisor), Value::Int(remainder)));
}

// To Jinja, anything with a length and subscripts.
Value IsSequence(const Value& value, Args /*args*/) {
  return Value::Bool(value.is_undefined() || value.is_string() || value.is_list_or_tuple() ||
                     value.is_dict());
}

Value IsCallable(const Value& value, Args /*args*/) {
  if (value.kind() == Kind::kObject) return Value::Bool(value.object().is_callable());
  return Value::Bool(value.kind() == Kind::kMethod || value.is_undefined());
}

Value IsFilter(const Value& name, Args /*args*/) {
  CheckKey(name);
  return Value::Bool(name.is_string() && FindFilter(name.text()) != nullptr);
}

Value IsTest(const Value& name, Args args);

constexpr auto kTests = std::to_array<Builtin>({
    {"defined", [](const Value& value, Args) { return Value::Bool(!value.is_undefined()); }},
    {"undefined", HasKind<Kind::kUndefined>},
    {"none", HasKind<Kind::kNone>},
    {"string", HasKind<Kind::kString>},
    {"mapping", HasKind<Kind::kDict>},
    {"boolean", HasKind<Kind::kBool>},
    {"integer", HasKind<Kind::kInt>},
    {"float", HasKind<Kind::kFloat>},
    {"true", IsConstant<true>},
    {"false", IsConstant<false>},
    {"number", [](const Value& value, Args) { return Value::Bool(value.is_number()); }},
    {"iterable", [](const Value& value, Args) { return Value::Bool(IsIterable(value)); }},
    {"sequence", IsSequence},
    {"callable", IsCallable},
    {"sameas",
     [](const Value& value, Args args) { return Value::Bool(value.IsSameAs(args[0])); },
     1,
     {"other"}},
    {"escaped", [](const Value& value, Args) { return Value::Bool(value.is_markup()); }},
    {"filter", IsFilter},
    {"test", IsTest},
    {"lower", [](const Value& value, Args) { return Value::Bool(IsLowerCase(ToString(value).text())); }},
    {"upper", [](const Value& value, Args) { return Value::Bool(IsUpperCase(ToString(value).text())); }},
    {"odd", [](const Value& value, Args) { return HasRemainder(value, Value::Int(2), 1); }},
    {"even", [](const Value& value, Args) { return HasRemainder(value, Value::Int(2), 0); }},
    {"divisibleby",
     [](const Value& value, Args args) { return HasRemainder(value, args[0], 0); },
     1,
     {"num"}},
    {"in", Compare<Operator::kIn>, 1, {"seq"}},
    {"==", Compare<Operator::kEqual>, 1, {"other"}},
    {"eq", Compare<Operator::kEqual>, 1, {"other"}},
    {"equalto", Compare<Operator::kEqual>, 1, {"other"}},
    {"!=", Compare<Operator::kNotEqual>, 1, {"other"}},
    {"ne", Compare<Operator::kNotEqual>, 1, {"other"}},
    {"<", Compare<Operator::kLess>, 1, {"other"}},
    {"lt", Compare<Operator::kLess>, 1, {"other"}},
    {"lessthan", Compare<Operator::kLess>, 1, {"other"}},
    {"<=", Compare<Operator::kLessEqual>, 1, {"other"}},
    {"le", Compare<Operator::kLessEqual>, 1, {"other"}},
    {">", Compare<Operator::kGreater>, 1, {"other"}},
    {"gt", Compare<Operator::kGreater>, 1, {"other"}},
    {"greaterthan", Compare<Operator::kGreater>, 1, {"other"}},
    {">=", Compare<Operator::kGreaterEqual>, 1, {"other"}},
    {"ge", Compare<Operator::kGreaterEqual>, 1, {"other"}},
});

Value IsTest(const Value& name, Args /*args*/) {
  CheckKey(name);
  return Value::Bool(name.is_string() && FindBuiltin(kTests, name.text()) != nullptr);
}

}  // namespace

BoundArguments::BoundArguments(const Builtin& builtin, const Arguments& arguments) : unbound_(arguments) {
  if (builtin.required == Builtin::kVariadic) return;
  const auto& names = builtin.parameters;
  for (size_t i = 0; i < arguments.positional.size(); ++i) {
    if (i == kMaxParameters || names[i].empty()) Fail("'", builtin.name, "' takes at most ", i, " arguments");
    slots_[i] = &arguments.positional[i];
  }
  for (const auto& [name, value] : arguments.keywords) {
    const size_t i = std::ranges::find(names, name.text()) - names.begin();
    if (i == kMaxParameters) Fail("'", builtin.name, "' has no parameter '", name.text(), "'");
    if (slots_[i] != nullptr) Fail("'", builtin.name, "' is given '", name.text(), "' twice");
    slots_[i] = &value;
  }
  for (int i = 0; i < builtin.required; ++i) {
    if (slots_[i] == nullptr) Fail("'", builtin.name, "' needs the argument '", names[i], "'");
  }
}

const Value& BoundArguments::operator[](size_t index) const {
  static const Value kNone;
  return slots_[index] != nullptr ? *slots_[index] : kNone;
}

Value BoundArguments::ValueOr(size_t index, Value fallback) const {
  if (slots_[index] != nullptr) return *slots_[index];
  return fallback;
}

Value Builtin::Call(const Value& self, const Arguments& arguments) const {
  // The filter `map` can call itself.
  const RecursionGuard guard;
  return function(self, BoundArguments(*this, arguments));
}

const Builtin* FindBuiltin(std::span<const Builtin> table, std::string_view name) {
  const auto row = std::ranges::find(table, name, &Builtin::name);
  return row == table.end() ? nullptr : &*row;
}

const Builtin& GetTest(std::string_view name) {
  const Builtin* test = FindBuiltin(kTests, name);
  if (test == nullptr) Fail("unsupported test '", FirstCharacters(name, 80), "'");
  return *test;
}

}  // namespace baton::jinja
