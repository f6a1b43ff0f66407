#include "engine/text/jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <string>

#include "absl/strings/numbers.h"
#include "engine/text/jinja/error.h"
#include "engine/text/jinja/numerals.h"

namespace baton::jinja {
namespace {

struct OperatorSyntax {
  std::string_view symbol;
  Operator op;
  int level;  // A higher level binds tighter.
};

constexpr int kComparisonLevel = 0;
constexpr int kTightestLevel = 4;
constexpr auto kOperators = std::to_array<OperatorSyntax>({
    {"==", Operator::kEqual, 0},
    {"!=", Operator::kNotEqual, 0},
    {"<", Operator::kLess, 0},
    {"<=", Operator::kLessEqual, 0},
    {">", Operator::kGreater, 0},
    {">=", Operator::kGreaterEqual, 0},
    {"in", Operator::kIn, 0},
    {"+", Operator::kAdd, 1},
    {"-", Operator::kSubtract, 1},
    {"~", Operator::kConcatenate, 2},
    {"*", Operator::kMultiply, 3},
    {"/", Operator::kDivide, 3},
    {"//", Operator::kFloorDivide, 3},
    {"%", Operator::kModulo, 3},
    {"**", Operator::kPower, 4},
});

}  // namespace

ExpressionParser::Nested::Nested(ExpressionParser& parser) : parser_(parser) {
  if (++parser.nesting_ > kMaxNesting) {
    FailAt(parser.Peek().line, "brackets and blocks are nested more than ", kMaxNesting, " levels deep");
  }
}

const Token& ExpressionParser::Peek(size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::Next() {
  const Token& token = Peek();
  if (token.kind != TokenKind::kEnd) ++position_;
  return token;
}

bool ExpressionParser::At(std::string_view word, size_t ahead) const {
  const Token& token = Peek(ahead);
  return (token.kind == TokenKind::kName || token.kind == TokenKind::kSymbol) && token.text == word;
}

bool ExpressionParser::Accept(std::string_view word) {
  if (!At(word)) return false;
  Next();
  return true;
}

void ExpressionParser::Expect(std::string_view word) {
  if (!Accept(word)) FailExpecting(absl::StrCat("'", word, "'"));
}

const Token& ExpressionParser::Expect(TokenKind kind, std::string_view description) {
  if (Peek().kind != kind) FailExpecting(description);
  return Next();
}

Value ExpressionParser::ExpectName() { return Value::String(Expect(TokenKind::kName, "a name").text); }

void ExpressionParser::FailExpecting(std::string_view description) const {
  const Token& token = Peek();
  const std::string found =
      token.kind == TokenKind::kString ? "a string" : absl::StrCat("'", token.text, "'");
  FailAt(token.line, "expected ", description, " but found ", found);
}

Node ExpressionParser::Leaf(NodeKind kind, Value value) const {
  return {.kind = kind, .line = tokens_[std::max<size_t>(position_, 1) - 1].line, .value = std::move(value)};
}

Node ExpressionParser::Wrap(NodeKind kind, Node child, Value value) const {
  Node node = Leaf(kind, std::move(value));
  Adopt(node, std::move(child));
  return node;
}

Node ExpressionParser::Join(NodeKind kind, Node left, Node right) const {
  Node node = Wrap(kind, std::move(left));
  Adopt(node, std::move(right));
  return node;
}

void ExpressionParser::Adopt(Node& parent, Node child) {
  parent.height = std::max(parent.height, child.height + 1);
  if (parent.height > kMaxTreeHeight) {
    FailAt(child.line, "an expression chains more than ", kMaxTreeHeight, " operations");
  }
  parent.children.push_back(std::move(child));
}

Node ExpressionParser::ParseTuple(bool conditional) {
  Node first = conditional ? ParseExpression() : ParseOr();
  if (!At(",")) return first;
  Node tuple = Wrap(NodeKind::kTuple, std::move(first));
  while (Accept(",") && !At(")") && Peek().kind != TokenKind::kTagEnd &&
         Peek().kind != TokenKind::kOutputEnd) {
    Adopt(tuple, conditional ? ParseExpression() : ParseOr());
  }
  return tuple;
}

Node ExpressionParser::ParseExpression() {
  const Nested nested(*this);
  Node node = ParseOr();
  while (Accept("if")) {
    node = Join(NodeKind::kConditional, std::move(node), ParseOr());
    Adopt(node, Accept("else") ? ParseExpression() : Leaf(NodeKind::kLiteral, Value::Undefined()));
  }
  return node;
}

Node ExpressionParser::ParseOr() {
  Node node = ParseAnd();
  while (Accept("or")) node = Join(NodeKind::kOr, std::move(node), ParseAnd());
  return node;
}

Node ExpressionParser::ParseAnd() {
  Node node = ParseNot();
  while (Accept("and")) node = Join(NodeKind::kAnd, std::move(node), ParseNot());
  return node;
}

Node ExpressionParser::ParseNot() {
  if (!Accept("not")) return ParseComparison();
  const Nested nested(*this);
  return Wrap(NodeKind::kNot, ParseNot());
}

Node ExpressionParser::ParseComparison() {
  Node left = ParseBinary(kComparisonLevel + 1);
  std::optional<Operator> op = AcceptOperator(kComparisonLevel);
  if (!op) return left;
  Node comparison = Wrap(NodeKind::kComparison, std::move(left));
  for (; op; op = AcceptOperator(kComparisonLevel)) {
    Node link = Wrap(NodeKind::kLink, ParseBinary(kComparisonLevel + 1));
    link.op = *op;
    Adopt(comparison, std::move(link));
  }
  return comparison;
}

std::optional<Operator> ExpressionParser::AcceptOperator(int level) {
  if (level == kComparisonLevel && At("not") && At("in", 1)) {
    position_ += 2;
    return Operator::kNotIn;
  }
  for (const OperatorSyntax& syntax : kOperators) {
    if (syntax.level == level && Accept(syntax.symbol)) return syntax.op;
  }
  return std::nullopt;
}

// Unlike Python's, Jinja's ** groups from the left, as the others do.
Node ExpressionParser::ParseBinary(int level) {
  if (level > kTightestLevel) return ParseFiltered();
  Node node = ParseBinary(level + 1);
  while (const std::optional<Operator> op = AcceptOperator(level)) {
    node = Join(NodeKind::kBinary, std::move(node), ParseBinary(level + 1));
    node.op = *op;
  }
  return node;
}

Node ExpressionParser::ParseFiltered() {
  Node node = ParseUnary();
  while (At("|") || At("is")) {
    node = Next().text == "|" ? ParseFilter(std::move(node)) : ParseTest(std::move(node));
  }
  return node;
}

Node ExpressionParser::ParseUnary() {
  if (!At("-") && !At("+")) return ParsePostfix(ParsePrimary());
  const Nested nested(*this);
  const bool is_minus = Next().text == "-";
  Node negated = Wrap(NodeKind::kNegate, ParseUnary());
  if (is_minus) return negated;
  return Wrap(NodeKind::kNegate, std::move(negated));
}

Node ExpressionParser::ParsePostfix(Node node) {
  while (true) {
    if (Accept(".")) {
      node = Peek().kind == TokenKind::kInteger ? Join(NodeKind::kItem, std::move(node), ParseNumber())
                                                : Wrap(NodeKind::kAttribute, std::move(node), ExpectName());
    } else if (Accept("[")) {
      node = ParseSubscript(std::move(node));
      Expect("]");
    } else if (Accept("(")) {
      node = Wrap(NodeKind::kCall, std::move(node));
      ParseArguments(node);
    } else {
      return node;
    }
  }
}

Node ExpressionParser::ParseSubscript(Node object) {
  const auto omitted = [&] { return Leaf(NodeKind::kLiteral); };
  Node first = At(":") ? omitted() : ParseExpression();
  if (!Accept(":")) return Join(NodeKind::kItem, std::move(object), std::move(first));
  Node slice = Join(NodeKind::kSlice, std::move(object), std::move(first));
  Adopt(slice, At(":") || At("]") ? omitted() : ParseExpression());
  Adopt(slice, Accept(":") && !At("]") ? ParseExpression() : omitted());
  return slice;
}

Node ExpressionParser::ParseFilter(Node input) {
  Node filter = Wrap(NodeKind::kFilter, std::move(input), ExpectName());
  if (Accept("(")) ParseArguments(filter);
  return filter;
}

Node ExpressionParser::ParseTest(Node input) {
  const bool negated = Accept("not");
  Node test = Wrap(NodeKind::kTest, std::move(input), ExpectName());
  // One argument needs no parentheses: "x is divisibleby 3".
  const bool at_operand = Peek().kind >= TokenKind::kName && Peek().kind <= TokenKind::kFloat;
  if (Accept("(")) {
    ParseArguments(test);
  } else if ((at_operand || At("[") || At("{")) && !At("else") && !At("or") && !At("and")) {
    Adopt(test, ParsePostfix(ParsePrimary()));
  }
  if (!negated) return test;
  return Wrap(NodeKind::kNot, std::move(test));
}

// Reads from after the "(".
void ExpressionParser::ParseArguments(Node& call) {
  while (!At(")")) {
    if (call.children.back().kind == NodeKind::kSpreadDict) FailExpecting("')' after a '**' argument");
    if (Accept("**")) {
      Adopt(call, Wrap(NodeKind::kSpreadDict, ParseExpression()));
    } else if (At("=", 1)) {
      Value name = ExpectName();
      Next();
      Adopt(call, Wrap(NodeKind::kKeyword, ParseExpression(), std::move(name)));
    } else if (Accept("*")) {
      Adopt(call, Wrap(NodeKind::kSpread, ParseExpression()));
    } else if (call.children.back().kind == NodeKind::kKeyword) {
      FailExpecting("a named argument after a named argument");
    } else {
      Adopt(call, ParseExpression());
    }
    if (!Accept(",")) break;
  }
  Expect(")");
}

Node ExpressionParser::ParsePrimary() {
  if (Peek().kind == TokenKind::kName) return ParseNameOrConstant();
  if (Peek().kind == TokenKind::kInteger || Peek().kind == TokenKind::kFloat) return ParseNumber();
  if (Peek().kind == TokenKind::kString) {
    std::string text;
    while (Peek().kind == TokenKind::kString) text += Next().text;
    return Leaf(NodeKind::kLiteral, Value::String(std::move(text)));
  }
  if (Accept("[")) return ParseCollection(NodeKind::kList, "]");
  if (Accept("{")) return ParseCollection(NodeKind::kDict, "}");
  if (!Accept("(")) FailExpecting("an expression");
  Node node = At(")") ? Leaf(NodeKind::kTuple) : ParseTuple();
  Expect(")");
  return node;
}

Node ExpressionParser::ParseNameOrConstant() {
  if (Accept("true") || Accept("True")) return Leaf(NodeKind::kLiteral, Value::Bool(true));
  if (Accept("false") || Accept("False")) return Leaf(NodeKind::kLiteral, Value::Bool(false));
  if (Accept("none") || Accept("None")) return Leaf(NodeKind::kLiteral);
  return Leaf(NodeKind::kName, ExpectName());
}

Node ExpressionParser::ParseNumber() {
  const Token& token = Next();
  if (int64_t integer = 0; token.kind == TokenKind::kInteger && ParseInteger(token.text, 0, integer)) {
    return Leaf(NodeKind::kLiteral, Value::Int(integer));
  }
  if (double number = 0; token.kind == TokenKind::kFloat && absl::SimpleAtod(token.text, &number)) {
    return Leaf(NodeKind::kLiteral, Value::Float(number));
  }
  FailAt(token.line, "the number ", token.text, " is malformed or does not fit in 64 bits");
}

Node ExpressionParser::ParseCollection(NodeKind kind, std::string_view closing) {
  Node node = Leaf(kind);
  while (!At(closing)) {
    Adopt(node, ParseExpression());
    if (kind == NodeKind::kDict) {
      Expect(":");
      Adopt(node, ParseExpression());
    }
    if (!Accept(",")) break;
  }
  Expect(closing);
  return node;
}

}  // namespace baton::jinja
