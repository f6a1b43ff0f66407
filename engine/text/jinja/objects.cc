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

// Gives its items in turn, for ever.
class Cycler final : public Object {
 public:
  explicit Cycler(Value items) : items_(std::move(items)) {}

  std::string_view type_name() const override { return "cycler"; }

  Value GetAttribute(const Value& name) override {
    static constexpr Builtin kNext{"next", [](const Value& self, Args) { return Of(self).Next(); }};
    static constexpr Builtin kReset{"reset", [](const Value& self, Args) { return Of(self).Reset(); }};
    if (name.text() == "current") return items_.items()[position_];
    if (name.text() == kNext.name) return Value::Method(kNext, Reference());
    if (name.text() == kReset.name) return Value::Method(kReset, Reference());
    return Value::Undefined(name);
  }

 private:
  static Cycler& Of(const Value& self) { return static_cast<Cycler&>(self.object()); }

  Value Next() { return items_.items()[std::exchange(position_, (position_ + 1) % items_.items().size())]; }

  Value Reset() {
    position_ = 0;
    return {};
  }

  Value items_;
  size_t position_ = 0;
};

// Gives its separator on every call but the first.
class Joiner final : public Object {
 public:
  explicit Joiner(Value separator) : separator_(std::move(separator)) {}

  std::string_view type_name() const override { return "joiner"; }
  bool is_callable() const override { return true; }

  Value Call(const Arguments& arguments) override {
    if (!arguments.positional.empty() || !arguments.keywords.empty()) Fail("a joiner takes no arguments");
    return std::exchange(used_, true) ? separator_ : Value::String("");
  }

 private:
  Value separator_;
  bool used_ = false;
};

Value CyclerItems(const Value& /*self*/, Args args) {
  const auto& [positional, keywords] = args.unbound();
  if (positional.empty() || !keywords.empty()) Fail("'cycler' takes one or more unnamed arguments");
  return Value::Tuple(positional);
}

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

// The first three give what Function::Call makes their objects from.
constexpr auto kFunctions = std::to_array<Builtin>({
    {"namespace", Dict, Builtin::kVariadic},
    {"cycler", CyclerItems, Builtin::kVariadic},
    {"joiner", [](const Value&, Args args) { return args.ValueOr(0, Value::String(", ")); }, 0, {"sep"}},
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
    if (builtin_.name == "cycler") return globals_.Keep(std::make_unique<Cycler>(result));
    if (builtin_.name == "joiner") return globals_.Keep(std::make_unique<Joiner>(result));
    return result;
  }

 private:
  const Builtin& builtin_;
  Globals& globals_;
};

}  // namespace

Loop::Loop(Value list, std::function<bool(const Value&)> accept, std::function<Value(const Value&)> recurse,
           int depth0)
    : list_(std::move(list)), accept_(std::move(accept)), recurse_(std::move(recurse)), depth0_(depth0) {}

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
  if (key == "depth") return Value::Int(depth0_ + 1);
  if (key == "depth0") return Value::Int(depth0_);
  if (key == kCycle.name) return Value::Method(kCycle, Reference());
  if (key == kChanged.name) return Value::Method(kChanged, Reference());
  return Value::Undefined(name);
}

Value Loop::Call(const Arguments& arguments) {
  static constexpr Builtin kSignature{"loop", nullptr, 1, {"iterable"}};
  if (!recurse_) Fail("only a loop that is marked 'recursive' can be called");
  return recurse_(BoundArguments(kSignature, arguments)[0]);
}

Value Loop::Cycle(const Arguments& arguments) const {
  if (arguments.positional.empty()) Fail("'cycle' needs at least one argument");
  return arguments.positional[(index_ - 1) % arguments.positional.size()];
}

Value Loop::Changed(const Arguments& arguments) {
  const Value previous = std::exchange(last_changed_, Value::Tuple(arguments.positional));
  return Value::Bool(!Equal(previous, last_changed_));
}

bool IsObjectMethodName(std::string_view name) {
  return name == "cycle" || name == "changed" || name == "next" || name == "reset";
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
