// The objects that the interpreter hands to a template: `loop`, the global functions and what they make.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "engine/text/jinja/budget.h"
#include "engine/text/jinja/value.h"

namespace baton::jinja {

// The state of one `for`, which its body sees as `loop`.
class Loop final : public Object {
 public:
  // `accept` is the loop's filter. As in Jinja it runs as late as it can, so it sees what the body has done
  // to a namespace; `loop.last` and `loop.length` make it run ahead.
  // `recurse` runs a recursive loop over other items, one level deeper, and is empty for any other loop.
  Loop(Value list, std::function<bool(const Value&)> accept, std::function<Value(const Value&)> recurse,
       int depth0);

  // The next item, or null at the end.
  const Value* Advance();

  std::string_view type_name() const override { return "loop"; }
  bool is_callable() const override { return true; }
  size_t Length() override { return Fetch(kMaxItems); }
  Value GetAttribute(const Value& name) override;
  Value Call(const Arguments& arguments) override;

 private:
  // Filters until `count` items are accepted or none is left, and returns how many are.
  size_t Fetch(size_t count);
  Value Cycle(const Arguments& arguments) const;
  Value Changed(const Arguments& arguments);

  Value list_;
  std::function<bool(const Value&)> accept_;
  std::function<Value(const Value&)> recurse_;
  int depth0_;
  std::vector<const Value*> accepted_;
  size_t examined_ = 0;
  size_t index_ = 0;  // Of the current item, from 1.
  Value last_changed_;
};

// Whether `loop` or a cycler has this method.
bool IsObjectMethodName(std::string_view name);

// The global functions of one render, and the objects that they make.
class Globals {
 public:
  static bool Has(std::string_view name);

  // The function with this name, or undefined.
  Value Get(const Value& name);

  // Keeps an object alive until the render ends.
  Value Keep(std::unique_ptr<Object> object);

 private:
  std::vector<Entry> functions_;
  std::vector<std::unique_ptr<Object>> objects_;
  Allocation allocation_;
};

}  // namespace baton::jinja
