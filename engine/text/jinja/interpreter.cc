#include "engine/text/jinja/interpreter.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>

#include "engine/text/jinja/budget.h"
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/error.h"
#include "engine/text/jinja/objects.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/printing.h"
#include "engine/text/jinja/unicode.h"

namespace baton::jinja {
namespace {

// The template, a macro's call, one turn of a loop and a captured block each have a scope; an `if` has none.
// Assignment never reaches an outer scope, which is why templates keep their state in a namespace.
struct Scope {
  const Scope* parent = nullptr;
  std::vector<Entry> variables;
  std::vector<std::unique_ptr<Object>> macros;  // Those defined here, which refer back to this scope.
};

// How a statement ended.
enum class Flow : uint8_t { kNext, kBreak, kContinue };

std::span<const Node> Parameters(const Node& macro) { return std::span(macro.children).subspan(1); }

Value MacroAttribute(const Node& macro, const Value& name) {
  if (name.text() == "name") return macro.value;
  if (name.text() == "catch_varargs") return Value::Bool(macro.takes_varargs);
  if (name.text() == "catch_kwargs") return Value::Bool(macro.takes_kwargs);
  if (name.text() == "caller") return Value::Bool(macro.takes_caller);
  if (name.text() != "arguments") return Value::Undefined(name);
  std::vector<Value> names;
  for (const Node& parameter : Parameters(macro)) names.push_back(parameter.value);
  return Value::Tuple(std::move(names));
}

// The variables that a call gives to a macro. Parameters without an argument are left out.
std::vector<Entry> BindMacroArguments(const Node& macro, const Arguments& arguments) {
  const std::span<const Node> parameters = Parameters(macro);
  const std::span<const Value> positional = arguments.positional;
  const size_t named = std::min(positional.size(), parameters.size());
  std::vector<Entry> variables;
  for (size_t i = 0; i < named; ++i) SetEntry(variables, parameters[i].value, positional[i]);
  if (macro.takes_varargs) {
    variables.push_back(
        {Value::String("varargs"), Value::Tuple({positional.begin() + named, positional.end()})});
  } else if (named < positional.size()) {
    Fail("'", macro.name(), "' takes at most ", parameters.size(), " arguments");
  }
  if (macro.takes_caller) {
    const Value caller = Value::String("caller");
    variables.push_back({caller, Value::Undefined(caller)});
  }
  std::vector<Entry> others;
  for (const Entry& keyword : arguments.keywords) {
    const auto matches = [&](const Node& parameter) { return Equal(parameter.value, keyword.key); };
    if (std::ranges::any_of(parameters.subspan(named), matches) ||
        (macro.takes_caller && keyword.key.text() == "caller")) {
      SetEntry(variables, keyword.key, keyword.value);
    } else if (macro.takes_kwargs) {
      others.push_back(keyword);
    } else {
      Fail("'", macro.name(), "' is given '", FirstCharacters(keyword.key.text(), 80),
           "', an argument that is unknown or repeated");
    }
  }
  if (macro.takes_kwargs) variables.push_back({Value::String("kwargs"), Value::Dict(std::move(others))});
  return variables;
}

void AddKeyword(Arguments& arguments, const Value& name, const Value& value) {
  const std::string_view text = name.text();
  if (FindEntry(arguments.keywords, name) != nullptr) {
    Fail("the argument '", FirstCharacters(text, 80), "' is given twice");
  }
  arguments.keywords.push_back({name, value});
}

class Interpreter {
 public:
  std::string Run(const Node& root, std::vector<Entry> variables) {
    Scope scope{.variables = std::move(variables)};
    try {
      return Capture(root, scope);
    } catch (Error& error) {
      error.line = line_;
      throw;
    }
  }

 private:
  class Macro final : public Object {
   public:
    Macro(Interpreter& interpreter, const Node& node, const Scope& scope)
        : interpreter_(interpreter), node_(node), scope_(scope) {}

    std::string_view type_name() const override { return "macro"; }
    bool is_callable() const override { return true; }
    Value GetAttribute(const Value& name) override { return MacroAttribute(node_, name); }
    Value Call(const Arguments& arguments) override {
      return interpreter_.CallMacro(node_, scope_, arguments);
    }

   private:
    Interpreter& interpreter_;
    const Node& node_;
    const Scope& scope_;
  };

  std::string Capture(const Node& block, Scope& scope) {
    TextBuilder out;
    Execute(block, scope, out);
    return out.Take();
  }

  Flow Execute(const Node& node, Scope& scope, TextBuilder& out) {
    line_ = node.line;
    const RecursionGuard guard;
    const std::vector<Node>& children = node.children;
    switch (node.kind) {
      case NodeKind::kBlock:
        for (const Node& child : children) {
          if (const Flow flow = Execute(child, scope, out); flow != Flow::kNext) return flow;
        }
        return Flow::kNext;
      case NodeKind::kScope: {
        Scope inner{.parent = &scope};
        return Execute(children[0], inner, out);
      }
      case NodeKind::kOutput:
        out << ToString(Evaluate(children[0], scope)).text();
        return Flow::kNext;
      case NodeKind::kIf:
        for (size_t i = 0; i < children.size(); i += 2) {
          if (Evaluate(children[i], scope).IsTrue()) return Execute(children[i + 1], scope, out);
        }
        return Flow::kNext;
      case NodeKind::kFor:
        return ExecuteFor(node, Evaluate(children[1], scope), /*depth0=*/0, scope, out);
      case NodeKind::kSet:
        Assign(children[0], Evaluate(children[1], scope), scope);
        return Flow::kNext;
      case NodeKind::kMacro:
        scope.macros.push_back(std::make_unique<Macro>(*this, node, scope));
        SetEntry(scope.variables, node.value, scope.macros.back()->Reference());
        return Flow::kNext;
      case NodeKind::kCallBlock: {
        const Macro caller(*this, children[1], scope);
        out << ToString(EvaluateCall(children[0], scope, &caller)).text();
        return Flow::kNext;
      }
      case NodeKind::kBreak:
        return Flow::kBreak;
      case NodeKind::kContinue:
        return Flow::kContinue;
      default:
        Fail("the parser gave an expression where a statement belongs");
    }
  }

  Flow ExecuteFor(const Node& node, const Value& iterable, int depth0, Scope& scope, TextBuilder& out) {
    const Node& target = node.children[0];
    const Node& filter = node.children[2];
    const auto accept = [&](const Value& item) {
      if (filter.kind == NodeKind::kLiteral) return Evaluate(filter, scope).IsTrue();
      Scope inner{.parent = &scope};
      Assign(target, item, inner);
      return Evaluate(filter, inner).IsTrue();
    };
    std::function<Value(const Value&)> recurse;
    if (node.recursive) {
      recurse = [&](const Value& items) {
        TextBuilder text;
        ExecuteFor(node, items, depth0 + 1, scope, text);
        return Value::String(text.Take());
      };
    }
    Loop loop(ToList(iterable), accept, std::move(recurse), depth0);
    // Jinja runs the `else` block unless some turn reaches the end of the body.
    bool completed_a_turn = false;
    while (const Value* item = loop.Advance()) {
      Scope inner{.parent = &scope};
      Assign(target, *item, inner);
      SetEntry(inner.variables, loop_name_, loop.Reference());
      const Flow flow = Execute(node.children[3], inner, out);
      if (flow == Flow::kBreak) break;
      completed_a_turn |= flow == Flow::kNext;
    }
    return completed_a_turn ? Flow::kNext : Execute(node.children[4], scope, out);
  }

  void Assign(const Node& target, const Value& value, Scope& scope) {
    if (target.kind == NodeKind::kName) return SetEntry(scope.variables, target.value, value);
    if (target.kind == NodeKind::kAttribute) {
      const Value owner = Evaluate(target.children[0], scope);
      if (owner.kind() != Kind::kObject) {
        Fail("cannot set '", target.name(), "' on ", owner.Describe(), "; only a namespace can change");
      }
      return owner.object().SetAttribute(target.value, value);
    }
    const Value list = ToList(value);
    if (list.items().size() != target.children.size()) {
      Fail("cannot unpack ", list.items().size(), " items into ", target.children.size(), " names");
    }
    for (size_t i = 0; i < target.children.size(); ++i) Assign(target.children[i], list.items()[i], scope);
  }

  Value CallMacro(const Node& macro, const Scope& defined_in, const Arguments& arguments) {
    Scope scope{.parent = &defined_in, .variables = BindMacroArguments(macro, arguments)};
    // A default sees every argument, and the defaults before it.
    for (const Node& parameter : Parameters(macro)) {
      if (FindEntry(scope.variables, parameter.value) != nullptr) continue;
      scope.variables.push_back({parameter.value, Evaluate(parameter.children[0], scope)});
    }
    return Value::String(Capture(macro.children[0], scope));
  }

  Value Evaluate(const Node& node, const Scope& scope) {
    line_ = node.line;
    const RecursionGuard guard;
    const auto child = [&](size_t index) { return Evaluate(node.children[index], scope); };
    switch (node.kind) {
      case NodeKind::kLiteral:
        return node.value;
      case NodeKind::kName:
        return LookUp(node.value, scope);
      case NodeKind::kAttribute:
        return GetAttribute(child(0), node.value);
      case NodeKind::kNot:
        return Value::Bool(!child(0).IsTrue());
      case NodeKind::kNegate:
        return Negate(child(0));
      case NodeKind::kAnd:
      case NodeKind::kOr: {
        Value left = child(0);
        if (left.IsTrue() == (node.kind == NodeKind::kOr)) return left;
        return child(1);
      }
      case NodeKind::kConditional:
        return child(child(1).IsTrue() ? 0 : 2);
      case NodeKind::kComparison:
        return EvaluateComparison(node, scope);
      case NodeKind::kCall:
      case NodeKind::kFilter:
      case NodeKind::kTest:
        return EvaluateCall(node, scope);
      case NodeKind::kCapture: {
        Scope inner{.parent = &scope};
        return Value::String(Capture(node.children[0], inner));
      }
      default:
        return EvaluateEagerly(node, scope);
    }
  }

  // The nodes that evaluate all their children, from left to right.
  Value EvaluateEagerly(const Node& node, const Scope& scope) {
    std::vector<Value> values;
    values.reserve(node.children.size());
    for (const Node& child : node.children) values.push_back(Evaluate(child, scope));
    line_ = node.line;
    switch (node.kind) {
      case NodeKind::kBinary:
        return Apply(node.op, values[0], values[1]);
      case NodeKind::kItem:
        return GetItem(values[0], values[1]);
      case NodeKind::kSlice:
        return GetSlice(values[0], values[1], values[2], values[3]);
      case NodeKind::kList:
        return Value::List(std::move(values));
      case NodeKind::kTuple:
        return Value::Tuple(std::move(values));
      case NodeKind::kDict: {
        std::vector<Entry> entries;
        for (size_t i = 0; i < values.size(); i += 2) SetEntry(entries, values[i], values[i + 1]);
        return Value::Dict(std::move(entries));
      }
      default:
        Fail("the parser gave a statement where an expression belongs");
    }
  }

  Value LookUp(const Value& name, const Scope& innermost) {
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->parent) {
      if (const Value* value = FindEntry(scope->variables, name)) return *value;
    }
    return globals_.Get(name);
  }

  Value EvaluateComparison(const Node& node, const Scope& scope) {
    Value left = Evaluate(node.children[0], scope);
    for (const Node& link : std::span(node.children).subspan(1)) {
      Value right = Evaluate(link.children[0], scope);
      if (!Apply(link.op, left, right).IsTrue()) return Value::Bool(false);
      left = std::move(right);
    }
    return Value::Bool(true);
  }

  Arguments EvaluateArguments(const Node& node, const Scope& scope) {
    Arguments arguments;
    for (const Node& argument : std::span(node.children).subspan(1)) {
      if (argument.kind == NodeKind::kKeyword) {
        AddKeyword(arguments, argument.value, Evaluate(argument.children[0], scope));
      } else if (argument.kind == NodeKind::kSpreadDict) {
        const Value dict = Evaluate(argument.children[0], scope);
        for (const auto& [name, value] : dict.entries()) AddKeyword(arguments, name, value);
      } else if (argument.kind == NodeKind::kSpread) {
        const Value list = ToList(Evaluate(argument.children[0], scope));
        Budget::Spend(list.items().size());
        for (const Value& item : list.items()) arguments.positional.push_back(item);
        Budget::CheckItems(arguments.positional.size());
      } else {
        arguments.positional.push_back(Evaluate(argument, scope));
      }
    }
    return arguments;
  }

  Value EvaluateCall(const Node& node, const Scope& scope, const Macro* caller = nullptr) {
    const Value first = Evaluate(node.children[0], scope);
    Arguments arguments = EvaluateArguments(node, scope);
    line_ = node.line;
    if (caller != nullptr) AddKeyword(arguments, Value::String("caller"), caller->Reference());
    if (node.kind == NodeKind::kFilter) return GetFilter(node.name()).Call(first, arguments);
    if (node.kind == NodeKind::kTest) return GetTest(node.name()).Call(first, arguments);
    if (first.kind() == Kind::kMethod) return first.method().Call(first.receiver(), arguments);
    if (first.kind() == Kind::kObject) return first.object().Call(arguments);
    const Node& callee = node.children[0];
    if (callee.kind == NodeKind::kAttribute && IsMutatingMethodName(callee.name())) {
      Fail("cannot call '", callee.name(), "': a chat template may not change a list or a dict");
    }
    Fail("cannot call ", first.Describe());
  }

  Globals globals_;
  const Value loop_name_ = Value::String("loop");
  int line_ = 0;
};

}  // namespace

std::string Interpret(const Node& root, std::vector<Entry> variables) {
  return Interpreter().Run(root, std::move(variables));
}

}  // namespace baton::jinja
