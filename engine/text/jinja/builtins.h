// Filters, tests and methods. Each is one row in a table: in *filters.cc, builtins.cc and *methods.cc.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "engine/text/jinja/value.h"

namespace baton::jinja {

inline constexpr size_t kMaxParameters = 5;

// A call's arguments as the template wrote them.
struct Arguments {
  std::vector<Value> positional;
  std::vector<Entry> keywords;
};

// A call's arguments in the order of a builtin's parameters.
class BoundArguments {
 public:
  // Fails unless `arguments` fit the builtin's parameters.
  BoundArguments(const Builtin& builtin, const Arguments& arguments);

  // None, if the argument was omitted.
  const Value& operator[](size_t index) const;
  Value ValueOr(size_t index, Value fallback) const;
  // For a variadic builtin.
  const Arguments& unbound() const { return unbound_; }

 private:
  const Arguments& unbound_;
  std::array<const Value*, kMaxParameters> slots_{};
};

struct Builtin {
  static constexpr int kVariadic = -1;

  // `self` is a filter's or a test's input, or a method's receiver.
  Value Call(const Value& self, const Arguments& arguments) const;

  std::string_view name;
  Value (*function)(const Value& self, const BoundArguments& arguments);
  int required = 0;  // How many of the first parameters must be given, or kVariadic.
  std::array<std::string_view, kMaxParameters> parameters = {};
};

// The row with this name, or null.
const Builtin* FindBuiltin(std::span<const Builtin> table, std::string_view name);

// The tables that are kept apart from the functions that search them.
std::span<const Builtin> TextFilters();
std::span<const Builtin> SequenceFilters();
std::span<const Builtin> StringMethods();

// Null if there is none.
const Builtin* FindFilter(std::string_view name);
// These fail, with its name, on one that is not supported.
const Builtin& GetFilter(std::string_view name);
const Builtin& GetTest(std::string_view name);

// Null if values of the receiver's kind have no such method.
const Builtin* FindMethod(const Value& receiver, std::string_view name);
// receiver.name(arguments...), for a method that the receiver has.
Value CallMethod(const Value& receiver, std::string_view name, std::vector<Value> arguments = {});
// Whether any kind of value has this method.
bool IsMethodName(std::string_view name);
// Whether this is a method, such as append, that transformers' sandbox refuses when it is called.
bool IsMutatingMethodName(std::string_view name);

}  // namespace baton::jinja
