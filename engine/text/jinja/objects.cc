#include "engine/text/jinja/objects.h"

#include <array>
#include <cstdint>
#include <ctime>
#include <string>
#include <utility>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/error.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/printing.h"

namespace baton::jinja {
namespace {

using Args = const BoundArguments&;

class Namespace final : public Object {
 public:
  explicit Namespace(const Value& dict)
      : members_(dict.entries().begin(), dict.entries().end()),
        allocation_(members_.size() * sizeof(Entry)) {}

  std::string_view type_name() const override { return "namespace"; }

  Value GetAttribute(const Value& name) override {
    const Value* member = FindEntry(members_, name);
    return member != nullptr ? *member : Value::Undefined(name);
  }

  void SetAttribute(const Value& name, const Value& value) override { SetEntry(members_, name, value); }

 private:
  std::vector<Entry> members_;
  Allocation allocation_;
};

Value Dict(const Value& /*self*/, Args args) {
  const auto& [positional, keywords] = args.unbound();
  if (positional.size() > 1) Fail("'dict' and 'namespace' take at most one unnamed argument");
  std::vector<Entry> entries;
  if (!positional.empty() && positional[0].Defined().is_dict()) {
    for (const Entry& entry : positional[0].entries()) entries.push_back(entry);
  } else if (!positional.empty()) {
    const Value pairs = ToList(positional[0]);
    for (const Value& pair : pairs.items()) {
      if (pair.items().size() != 2)
        Fail("a dict is made from pairs, not from ", pair.items().size(), " items");
      SetEntry(entries, pair.items()[0], pair.items()[1]);
    }
  }
  for (const auto& [name, value] : keywords) SetEntry(entries, name, value);
  return Value::Dict(std::move(entries));
}

Value Range(const Value& /*self*/, Args args) {
  constexpr size_t kMaxRange = 100'000;  // The limit of Jinja's sandbox.
  const bool has_start = args.unbound().positional.size() > 1;
  const int64_t stop = args[has_start ? 1 : 0].integer();
  const int64_t step = args.ValueOr(2, Value::Int(1)).integer();
  if (step == 0) Fail("a range's step cannot be zero");
  std::vector<Value> items;
  for (int64_t i = has_start ? args[0].integer() : 0; step > 0 ? i < stop : i > stop;) {
    if (items.size() == kMaxRange) Fail("a range has more than 100,000 items");
    items.push_back(Value::Int(i));
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return Value::List(std::move(items));
}

Value RaiseException(const Value& /*self*/, Args args) {
  throw Error{.message = std::string(ToString(args[0]).text()), .raised_by_template = true};
}

Value StrftimeNow(const Value& /*self*/, Args args) {
  const std::string format(args[0].text());
  const std::tm now = absl::ToTM(absl::Now(), absl::LocalTimeZone());
  std::array<char, 1024> buffer{};
  Budget::Spend(buffer.size() / 16 + format.size());
  const size_t size = std::strftime(buffer.data(), buffer.size(), format.c_str(), &now);
  if (size == 0 && !format.empty()) Fail("'strftime_now' would give more than ", buffer.size() - 1, " bytes");
  return Value::String(std::string_view(buffer.data(), size));
}

constexpr auto kFunctions = std::to_array<Builtin>({
    {"namespace", Dict, Builtin::kVariadic},  // Function::Call turns the dict into a namespace.
    {"dict", Dict, Builtin::kVariadic},
    {"range", Range, 1, {"start", "stop", "step"}},
    {"raise_exception", RaiseException, 1, {"message"}},
    {"strftime_now", StrftimeNow, 1, {"format"}},
});

class Function final : public Object {
 public:
  Function(const Builtin& builtin, Globals& globals) : builtin_(builtin), globals_(globals) {}

  std::string_view type_name() const override { return "function"; }
  bool is_callable() const override { return true; }

  Value Call(const Arguments& arguments) override {
    Value result = builtin_.Call({}, arguments);
    if (builtin_.name == "namespace") return globals_.Keep(std::make_unique<Namespace>(result));
    return result;
  }

 private:
  const Builtin& builtin_;
  Globals& globals_;
};

}  // namespace

Loop::Loop(Value list, std::function<bool(const Value&)> accept)
    : list_(std::move(list)), accept_(std::move(accept)) {}

size_t Loop::Fetch(size_t count) {
  while (accepted_.size() < count && examined_ < list_.items().size()) {
    const Value& item = list_.items()[examined_++];
    if (accept_(item)) accepted_.push_back(&item);
  }
  return accepted_.size();
}

const Value* Loop::Advance() { return Fetch(index_ + 1) > index_ ? accepted_[index_++] : nullptr; }

Value Loop::GetAttribute(const Value& name) {
  static constexpr Builtin kCycle{
      "cycle",
      [](const Value& self, Args args) { return static_cast<Loop&>(self.object()).Cycle(args.unbound()); },
      Builtin::kVariadic};
  static constexpr Builtin kChanged{
      "changed",
      [](const Value& self, Args args) { return static_cast<Loop&>(self.object()).Changed(args.unbound()); },
      Builtin::kVariadic};

  const std::string_view key = name.text();
  if (key == "index") return Value::Size(index_);
  if (key == "index0") return Value::Size(index_ - 1);
  if (key == "first") return Value::Bool(index_ == 1);
  if (key == "last") return Value::Bool(Fetch(index_ + 1) == index_);
  if (key == "length") return Value::Size(Fetch(kMaxItems));
  if (key == "revindex") return Value::Size(Fetch(kMaxItems) - index_ + 1);
  if (key == "revindex0") return Value::Size(Fetch(kMaxItems) - index_);
  if (key == "previtem" && index_ > 1) return *accepted_[index_ - 2];
  if (key == "nextitem" && Fetch(index_ + 1) > index_) return *accepted_[index_];
  // Only a recursive loop is ever deeper.
  if (key == "depth") return Value::Int(1);
  if (key == "depth0") return Value::Int(0);
  if (key == kCycle.name) return Value::Method(kCycle, Reference());
  if (key == kChanged.name) return Value::Method(kChanged, Reference());
  return Value::Undefined(name);
}

bool Loop::IsMethodName(std::string_view name) { return name == "cycle" || name == "changed"; }

Value Loop::Cycle(const Arguments& arguments) const {
  if (arguments.positional.empty()) Fail("'cycle' needs at least one argument");
  return arguments.positional[(index_ - 1) % arguments.positional.size()];
}

Value Loop::Changed(const Arguments& arguments) {
  const Value previous = std::exchange(last_changed_, Value::Tuple(arguments.positional));
  return Value::Bool(!Equal(previous, last_changed_));
}

bool Globals::Has(std::string_view name) { return FindBuiltin(kFunctions, name) != nullptr; }

Value Globals::Get(const Value& name) {
  const Builtin* builtin = FindBuiltin(kFunctions, name.text());
  if (builtin == nullptr) return Value::Undefined(name);
  if (const Value* function = FindEntry(functions_, name)) return *function;
  functions_.push_back({name, Keep(std::make_unique<Function>(*builtin, *this))});
  return functions_.back().value;
}

Value Globals::Keep(std::unique_ptr<Object> object) {
  constexpr size_t kObjectBytes = 160;  // Roughly, with its bookkeeping.
  allocation_.Grow(kObjectBytes);
  return objects_.emplace_back(std::move(object))->Reference();
}

}  // namespace baton::jinja
