// The half of the parser that reads tokens and expressions. parser.cc adds the statements.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/text/jinja/lexer.h"
#include "engine/text/jinja/syntax.h"

namespace baton::jinja {

// Brackets and blocks inside one another.
inline constexpr int kMaxNesting = 100;
// The height of the tree, to which each link of a chain such as a + b + c adds one.
inline constexpr int kMaxTreeHeight = 500;

class ExpressionParser {
 protected:
  // Counts one level against kMaxNesting.
  class Nested {
   public:
    explicit Nested(ExpressionParser& parser);
    ~Nested() { --parser_.nesting_; }
    Nested(const Nested&) = delete;
    Nested& operator=(const Nested&) = delete;

   private:
    ExpressionParser& parser_;
  };

  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const Token& Peek(size_t ahead = 0) const;
  const Token& Next();
  // A `word` is a name or a symbol.
  bool At(std::string_view word, size_t ahead = 0) const;
  bool Accept(std::string_view word);
  void Expect(std::string_view word);
  const Token& Expect(TokenKind kind, std::string_view description);
  Value ExpectName();
  [[noreturn]] void FailExpecting(std::string_view description) const;

  // A node on the line of the last token read.
  Node Leaf(NodeKind kind, Value value = {}) const;
  Node Wrap(NodeKind kind, Node child, Value value = {}) const;
  Node Join(NodeKind kind, Node left, Node right) const;
  static void Adopt(Node& parent, Node child);

  // "a", or "a, b" without parentheses. Where an `if` may follow, `conditional` is false.
  Node ParseTuple(bool conditional = true);
  Node ParseExpression();
  // Reads "name(arguments)", the part after a "|".
  Node ParseFilter(Node input);

 private:
  Node ParseOr();
  Node ParseAnd();
  Node ParseNot();
  Node ParseComparison();
  std::optional<Operator> AcceptOperator(int level);
  Node ParseBinary(int level);
  Node ParseFiltered();
  Node ParseUnary();
  Node ParsePostfix(Node node);
  Node ParseSubscript(Node object);
  Node ParseTest(Node input);
  void ParseArguments(Node& call);
  Node ParsePrimary();
  Node ParseNameOrConstant();
  Node ParseNumber();
  Node ParseCollection(NodeKind kind, std::string_view closing);

  std::vector<Token> tokens_;
  size_t position_ = 0;
  int nesting_ = 0;
};

}  // namespace baton::jinja
