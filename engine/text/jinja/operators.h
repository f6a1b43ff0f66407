// Python's operators on values, and Jinja's rules for attributes, subscripts and iteration.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/text/jinja/value.h"

namespace baton::jinja {

enum class Operator : uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kPower,
  kConcatenate,
  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,
  kGreater,
  kGreaterEqual,
  kIn,
  kNotIn,
};

Value Apply(Operator op, const Value& a, const Value& b);
Value Negate(const Value& value);
// A number's integer part.
int64_t Truncate(const Value& number);

bool Less(const Value& a, const Value& b);
// The indices of `keys` in sorted order. Equal keys keep their order, even in reverse.
std::vector<size_t> SortedOrder(std::span<const Value> keys, bool reverse);

// `value.name` prefers a method to a key, and `value[key]` a key to a method. What is missing is undefined,
// but looking inside an undefined value is an error.
Value GetAttribute(const Value& value, const Value& name);
Value GetItem(const Value& value, const Value& key);
// An omitted bound is none.
Value GetSlice(const Value& value, const Value& start, const Value& stop, const Value& step);

size_t Length(const Value& value);
bool IsIterable(const Value& value);
// A list of what a loop over `value` visits: a string's characters, a dict's keys, nothing if undefined.
Value ToList(const Value& value);

}  // namespace baton::jinja
