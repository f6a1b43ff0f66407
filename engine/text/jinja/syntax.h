// A template's syntax tree. All nodes have one type, so a pass that cares about few kinds can walk the rest.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/value.h"

namespace baton::jinja {

// After each kind: its `value`, if it has one, and its [children]. A target is a kName, a kTuple of
// targets or, in a kSet, a namespace's kAttribute.
enum class NodeKind : uint8_t {
  // Expressions.
  kLiteral,      // the constant
  kName,         // name
  kList,         // [item...]
  kTuple,        // [item...]
  kDict,         // [key, value, key, value...]
  kAttribute,    // name [object]
  kItem,         // [object, key]
  kSlice,        // [object, start, stop, step]
  kCall,         // [callee, argument...]
  kFilter,       // name [input, argument...]
  kTest,         // name [input, argument...]
  kKeyword,      // name [value]: an argument given by name
  kSpread,       // [list]: *list, whose items are arguments
  kSpreadDict,   // [dict]: **dict, whose entries are named arguments
  kNot,          // [operand]
  kNegate,       // [operand]
  kAnd,          // [left, right]
  kOr,           // [left, right]
  kBinary,       // [left, right], with `op`
  kComparison,   // [left, kLink...]: a < b <= c
  kLink,         // [right], with `op`
  kConditional,  // [then, condition, otherwise]
  kCapture,      // [kBlock]: the block's output, as a string

  // Statements.
  kBlock,      // [statement...]
  kScope,      // [kBlock], whose assignments end with it
  kOutput,     // [expression]
  kIf,         // [condition, kBlock, condition, kBlock...]; the condition of an `else` is true
  kFor,        // [target, iterable, filter, kBlock, kScope for an empty loop]
  kSet,        // [target, value]
  kMacro,      // name [kBlock, kKeyword...]: a parameter's value is its default
  kCallBlock,  // [kCall, kMacro]: the macro is passed as `caller`
  kBreak,      //
  kContinue,   //
};

struct Node {
  NodeKind kind;
  Operator op = Operator::kAdd;
  bool recursive = false;  // Of a kFor.
  // Of a kMacro: which of these its body reads, though they are not among its parameters.
  bool takes_varargs = false;
  bool takes_kwargs = false;
  bool takes_caller = false;
  int line = 0;
  int height = 1;  // Bounded by the parser, so any pass may recurse.
  Value value;
  std::vector<Node> children;

  std::string_view name() const { return value.text(); }
};

}  // namespace baton::jinja
