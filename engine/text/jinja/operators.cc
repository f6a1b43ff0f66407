#include "engine/text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>
#include <vector>

#include "engine/text/jinja/budget.h"
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/error.h"
#include "engine/text/jinja/formatting.h"
#include "engine/text/jinja/printing.h"
#include "engine/text/jinja/unicode.h"

namespace baton::jinja {
namespace {

void CheckOverflow(bool overflowed) {
  if (overflowed) Fail("an integer does not fit in 64 bits");
}

int64_t IntegerPower(int64_t base, int64_t exponent) {
  int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) CheckOverflow(__builtin_mul_overflow(result, base, &result));
    if (exponent > 1) CheckOverflow(__builtin_mul_overflow(base, base, &base));
  }
  return result;
}

int64_t IntegerArithmetic(Operator op, int64_t a, int64_t b) {
  int64_t result = 0;
  if (op == Operator::kAdd) {
    CheckOverflow(__builtin_add_overflow(a, b, &result));
  } else if (op == Operator::kSubtract) {
    CheckOverflow(__builtin_sub_overflow(a, b, &result));
  } else if (op == Operator::kMultiply) {
    CheckOverflow(__builtin_mul_overflow(a, b, &result));
  } else if (op == Operator::kPower) {
    result = IntegerPower(a, b);
  } else if (b == -1) {
    // The processor traps on the least integer divided by -1.
    if (op == Operator::kFloorDivide) CheckOverflow(__builtin_mul_overflow(a, b, &result));
  } else {
    // Python rounds a quotient down, where C++ rounds it towards zero.
    const int64_t borrow = a % b != 0 && (a < 0) != (b < 0) ? 1 : 0;
    result = op == Operator::kFloorDivide ? a / b - borrow : a % b + borrow * b;
  }
  return result;
}

double FloatArithmetic(Operator op, double a, double b) {
  if (op == Operator::kAdd) return a + b;
  if (op == Operator::kSubtract) return a - b;
  if (op == Operator::kMultiply) return a * b;
  if (op == Operator::kDivide) return a / b;
  if (op == Operator::kPower) return std::pow(a, b);
  double remainder = std::fmod(a, b);
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  return op == Operator::kModulo ? std::copysign(remainder, b) : std::round((a - remainder) / b);
}

Value Arithmetic(Operator op, const Value& a, const Value& b) {
  const double x = a.number();
  const double y = b.number();
  const bool divides = op == Operator::kDivide || op == Operator::kFloorDivide || op == Operator::kModulo;
  const bool inverts = op == Operator::kPower && y < 0;
  if ((divides && y == 0) || (inverts && x == 0)) Fail("division by zero");
  if (a.is_integral() && b.is_integral() && op != Operator::kDivide && !inverts) {
    return Value::Int(IntegerArithmetic(op, a.integer(), b.integer()));
  }
  return Value::Float(FloatArithmetic(op, x, y));
}

std::string Concatenate(std::string_view a, std::string_view b) {
  TextBuilder text;
  text << a << b;
  return text.Take();
}

Value Add(const Value& a, const Value& b) {
  if (a.is_number() && b.is_number()) return Arithmetic(Operator::kAdd, a, b);
  if (a.is_string() && b.is_string()) {
    if (!a.is_markup() && !b.is_markup()) return Value::String(Concatenate(a.text(), b.text()));
    return Value::String(Concatenate(Escape(a).text(), Escape(b).text())).As(Flavor::kMarkup);
  }
  if (!a.is_list_or_tuple() || a.kind() != b.kind()) Fail("cannot add ", a.Describe(), " and ", b.Describe());
  std::vector<Value> items(a.items().begin(), a.items().end());
  for (const Value& item : b.items()) items.push_back(item);
  return Value::Sequence(a.kind(), std::move(items));
}

Value Repeat(const Value& value, const Value& times) {
  const auto count = static_cast<size_t>(std::max<int64_t>(times.integer(), 0));
  if (value.is_string()) {
    TextBuilder text;
    text.Repeat(value.text(), count);
    return Value::String(text.Take()).As(value.flavor());
  }
  const size_t size = value.items().size() * std::min(count, kMaxItems + 1);
  Budget::CheckItems(size);
  std::vector<Value> items(size);
  for (size_t i = 0; i < size; ++i) items[i] = value.items()[i % value.items().size()];
  return Value::Sequence(value.kind(), std::move(items));
}

Value Multiply(const Value& a, const Value& b) {
  if (a.is_string() || a.is_list_or_tuple()) return Repeat(a, b);
  if (b.is_string() || b.is_list_or_tuple()) return Repeat(b, a);
  return Arithmetic(Operator::kMultiply, a, b);
}

bool Contains(const Value& container, const Value& item) {
  if (container.is_string()) return Find(container.text(), item.text()) != std::string_view::npos;
  if (container.is_dict()) {
    CheckKey(item);
    return container.Find(item) != nullptr;
  }
  if (container.is_undefined()) return false;
  if (!container.has_items()) Fail("cannot look for an item in ", container.Describe());
  return std::ranges::any_of(container.items(), [&](const Value& candidate) {
    container.Consume(1);
    return Equal(candidate, item);
  });
}

// A list's, a tuple's or a string's element, counted from the end if `index` is negative.
Value GetElement(const Value& value, int64_t index) {
  if (index < 0) index += static_cast<int64_t>(Length(value));
  if (index < 0) return Value::Undefined();
  if (!value.is_string())
    return index < std::ssize(value.items()) ? value.items()[index] : Value::Undefined();
  std::string_view rest = SkipCharacters(value.text(), index);
  return rest.empty() ? Value::Undefined() : Value::String(PopCharacter(rest).bytes).As(value.flavor());
}

// The indices first, first + step, and so on.
struct Stride {
  int64_t first;
  int64_t step;
  int64_t count;
};

Stride ResolveSlice(int64_t length, const Value& start, const Value& stop, const Value& step_or_none) {
  const int64_t step =
      step_or_none.is_none() ? 1 : std::clamp(step_or_none.integer(), -length - 1, length + 1);
  if (step == 0) Fail("a slice's step cannot be zero");
  const int64_t lowest = step > 0 ? 0 : -1;
  const int64_t highest = lowest + length;
  const auto resolve = [&](const Value& bound, int64_t omitted) {
    if (bound.is_none()) return omitted;
    return std::clamp(bound.integer() + (bound.integer() < 0 ? length : 0), lowest, highest);
  };
  const int64_t first = resolve(start, step > 0 ? lowest : highest);
  const int64_t end = resolve(stop, step > 0 ? highest : lowest);
  return {first, step, std::max<int64_t>(0, (end - first + step + (step > 0 ? -1 : 1)) / step)};
}

// `stride` goes forwards.
Value SliceText(std::string_view text, const Stride& stride) {
  text = SkipCharacters(text, stride.first);
  if (stride.step == 1) return Value::String(FirstCharacters(text, stride.count));
  TextBuilder result;
  for (int64_t i = 0; i < stride.count; ++i) {
    result << FirstCharacters(text, 1);
    text = SkipCharacters(text, stride.step);
  }
  return Value::String(result.Take());
}

}  // namespace

Value Apply(Operator op, const Value& a, const Value& b) {
  switch (op) {
    case Operator::kAdd:
      return Add(a, b);
    case Operator::kMultiply:
      return Multiply(a, b);
    case Operator::kModulo:
      return a.is_string() ? FormatPercent(a, b) : Arithmetic(op, a, b);
    case Operator::kConcatenate:
      return Value::String(Concatenate(ToString(a).text(), ToString(b).text()));
    case Operator::kEqual:
    case Operator::kNotEqual:
      return Value::Bool(Equal(a, b) == (op == Operator::kEqual));
    case Operator::kLess:
    case Operator::kLessEqual:
      return Value::Bool(Less(a, b) || (op == Operator::kLessEqual && Equal(a, b)));
    case Operator::kGreater:
    case Operator::kGreaterEqual:
      return Value::Bool(Less(b, a) || (op == Operator::kGreaterEqual && Equal(a, b)));
    case Operator::kIn:
    case Operator::kNotIn:
      return Value::Bool(Contains(b, a) == (op == Operator::kIn));
    default:
      return Arithmetic(op, a, b);
  }
}

Value Negate(const Value& value) { return Arithmetic(Operator::kMultiply, value, Value::Int(-1)); }

int64_t Truncate(const Value& number) {
  if (number.is_integral()) return number.integer();
  CheckOverflow(std::isnan(number.number()) || std::abs(number.number()) >= 0x1p63);
  return static_cast<int64_t>(number.number());
}

bool Less(const Value& a, const Value& b) {
  Budget::Spend();
  if (a.is_integral() && b.is_integral()) return a.integer() < b.integer();
  if (a.is_number() && b.is_number()) return a.number() < b.number();
  if (a.is_string() && b.is_string()) {
    Budget::SpendOnCopy(std::min(a.text().size(), b.text().size()));
    return a.text() < b.text();  // UTF-8 sorts as its code points do.
  }
  if (!a.is_list_or_tuple() || a.kind() != b.kind())
    Fail("cannot order ", a.Describe(), " and ", b.Describe());
  const auto [x, y] = std::ranges::mismatch(a.items(), b.items(), Equal);
  return y != b.items().end() && (x == a.items().end() || Less(*x, *y));
}

std::vector<size_t> SortedOrder(std::span<const Value> keys, bool reverse) {
  std::vector<size_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](size_t i, size_t j) {
    return reverse ? Less(keys[j], keys[i]) : Less(keys[i], keys[j]);
  });
  return order;
}

Value GetAttribute(const Value& value, const Value& name) {
  if (value.is_undefined())
    Fail("cannot read '", FirstCharacters(name.text(), 80), "' of ", value.Describe());
  if (const Builtin* method = FindMethod(value, name.text())) return Value::Method(*method, value);
  if (value.kind() == Kind::kObject) return value.object().GetAttribute(name);
  if (value.flavor() == Flavor::kGroup && name.text() == "grouper") return value.items()[0];
  if (value.flavor() == Flavor::kGroup && name.text() == "list") return value.items()[1];
  const Value* member = value.is_dict() ? value.Find(name) : nullptr;
  return member != nullptr ? *member : Value::Undefined(name);
}

Value GetItem(const Value& value, const Value& key) {
  if (const Value* member = value.is_dict() ? value.Find(key) : nullptr) return *member;
  if (key.is_string()) return GetAttribute(value, key);
  if (value.is_undefined()) Fail("cannot index ", value.Describe());
  const bool has_elements = value.is_string() || value.is_list_or_tuple();
  return has_elements && key.is_integral() ? GetElement(value, key.integer()) : Value::Undefined();
}

Value GetSlice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (!value.is_string() && !value.is_list_or_tuple()) Fail("cannot slice ", value.Describe());
  const auto length = static_cast<int64_t>(Length(value));
  const Stride stride = ResolveSlice(length, start, stop, step);
  if (value.is_string()) {
    if (stride.step > 0) return SliceText(value.text(), stride).As(value.flavor());
    return SliceText(ReverseCharacters(value.text()), {length - 1 - stride.first, -stride.step, stride.count})
        .As(value.flavor());
  }
  std::vector<Value> items(stride.count);
  for (int64_t i = 0; i < stride.count; ++i) items[i] = value.items()[stride.first + i * stride.step];
  return Value::Sequence(value.kind(), std::move(items));
}

size_t Length(const Value& value) {
  if (value.is_undefined()) return 0;
  if (value.is_string()) return CountCharacters(value.text());
  if (value.is_dict()) return value.entries().size();
  if (value.kind() == Kind::kObject) return value.object().Length();
  if (!value.has_items() || value.kind() == Kind::kGenerator) Fail(value.Describe(), " has no length");
  return value.items().size();
}

bool IsIterable(const Value& value) {
  return value.is_undefined() || value.is_string() || value.has_items() || value.is_dict();
}

Value ToList(const Value& value) {
  if (value.kind() == Kind::kList) return value;
  if (!IsIterable(value)) Fail("cannot loop over ", value.Describe());
  std::vector<Value> items;
  if (value.has_items()) {
    for (const Value& item : value.items()) items.push_back(item);
    value.Consume(items.size());
  } else if (value.is_dict()) {
    for (const Entry& entry : value.entries()) items.push_back(entry.key);
  } else if (value.is_string()) {
    Budget::CheckItems(Length(value));
    for (std::string_view rest = value.text(); !rest.empty();) {
      items.push_back(Value::String(PopCharacter(rest).bytes));
    }
  }
  return Value::List(std::move(items));
}

}  // namespace baton::jinja
