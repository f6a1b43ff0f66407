#include "engine/text/jinja/parser.h"

#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "engine/text/jinja/error.h"
#include "engine/text/jinja/expression_parser.h"
#include "engine/text/jinja/lexer.h"

namespace baton::jinja {
namespace {

// A statement's parser starts after the tag's name and stops before the "%}" of its last tag.
class Parser : ExpressionParser {
 public:
  explicit Parser(std::vector<Token> tokens) : ExpressionParser(std::move(tokens)) {}

  Node ParseTemplate() {
    Node block = Leaf(NodeKind::kBlock);
    while (Peek().kind != TokenKind::kEnd) Adopt(block, ParseStatement());
    return block;
  }

 private:
  // Reads from the "%}" that opens a block up to the name of one of the tags that can end it.
  Node ParseBlock(std::initializer_list<std::string_view> end_tags) {
    const Nested nested(*this);
    Accept(":");
    Expect(TokenKind::kTagEnd, "'%}'");
    Node block = Leaf(NodeKind::kBlock);
    while (!AtTag(end_tags)) {
      if (Peek().kind == TokenKind::kEnd) FailAt(block.line, "this block has no '", *end_tags.begin(), "'");
      Adopt(block, ParseStatement());
    }
    Next();
    return block;
  }

  bool AtTag(std::initializer_list<std::string_view> names) const {
    for (const std::string_view name : names) {
      if (Peek().kind == TokenKind::kTagBegin && At(name, 1)) return true;
    }
    return false;
  }

  // A block that is run for its text, which `break` and `continue` cannot leave.
  Node ParseClosedBlock(std::string_view end_tag) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    Node block = ParseBlock({end_tag});
    in_loop_ = was_in_loop;
    Next();
    return block;
  }

  Node ParseStatement() {
    const Token& first = Next();
    if (first.kind == TokenKind::kText) {
      return Wrap(NodeKind::kOutput, Leaf(NodeKind::kLiteral, Value::String(first.text)));
    }
    const bool is_output = first.kind == TokenKind::kOutputBegin;
    Node statement = is_output ? Wrap(NodeKind::kOutput, ParseTuple()) : ParseTag();
    Expect(is_output ? TokenKind::kOutputEnd : TokenKind::kTagEnd, is_output ? "'}}'" : "'%}'");
    statement.line = first.line;
    return statement;
  }

  Node ParseTag() {
    const Token& tag = Expect(TokenKind::kName, "a tag's name");
    const std::string& name = tag.text;
    if (name == "if") return ParseIf();
    if (name == "for") return ParseFor();
    if (name == "set") return ParseSet();
    if (name == "macro") return ParseMacro();
    if (name == "filter") return Wrap(NodeKind::kOutput, ParseCapture(/*has_filter=*/true, "endfilter"));
    // This marks the assistant's text for training, and changes no output.
    if (name == "generation") return Wrap(NodeKind::kScope, ParseClosedBlock("endgeneration"));
    if (name == "break" || name == "continue") {
      if (!in_loop_) FailAt(tag.line, "'", name, "' is not directly inside a loop");
      return Leaf(name == "break" ? NodeKind::kBreak : NodeKind::kContinue);
    }
    const bool misplaced = name.starts_with("end") || name == "else" || name == "elif";
    FailAt(tag.line, misplaced ? "unexpected" : "unsupported", " tag '", name, "'");
  }

  Node ParseIf() {
    Node node = Leaf(NodeKind::kIf);
    do {
      Adopt(node, ParseTuple(/*conditional=*/false));
      Adopt(node, ParseBlock({"endif", "elif", "else"}));
    } while (Accept("elif"));
    if (Accept("else")) {
      Adopt(node, Leaf(NodeKind::kLiteral, Value::Bool(true)));
      Adopt(node, ParseBlock({"endif"}));
    }
    Expect("endif");
    return node;
  }

  Node ParseFor() {
    Node node = Wrap(NodeKind::kFor, ParseTargets());
    Expect("in");
    Adopt(node, ParseTuple(/*conditional=*/false));
    Adopt(node, Accept("if") ? ParseExpression() : Leaf(NodeKind::kLiteral, Value::Bool(true)));
    if (At("recursive")) FailAt(Peek().line, "unsupported loop modifier 'recursive'");
    const bool was_in_loop = std::exchange(in_loop_, true);
    Adopt(node, ParseBlock({"endfor", "else"}));
    in_loop_ = was_in_loop;
    Adopt(node, Wrap(NodeKind::kScope, Accept("else") ? ParseBlock({"endfor"}) : Leaf(NodeKind::kBlock)));
    Expect("endfor");
    return node;
  }

  Node ParseTargets() {
    Node first = ParseTarget();
    if (!At(",")) return first;
    Node tuple = Wrap(NodeKind::kTuple, std::move(first));
    while (Accept(",") && !At(")")) Adopt(tuple, ParseTarget());
    return tuple;
  }

  Node ParseTarget() {
    if (!Accept("(")) return Leaf(NodeKind::kName, ExpectName());
    const Nested nested(*this);
    Node targets = ParseTargets();
    Expect(")");
    return targets;
  }

  Node ParseSet() {
    Node target = ParseTargets();
    if (target.kind == NodeKind::kName && Accept(".")) {
      target = Wrap(NodeKind::kAttribute, std::move(target), ExpectName());
    }
    Node node = Wrap(NodeKind::kSet, std::move(target));
    Adopt(node, Accept("=") ? ParseTuple() : ParseCapture(Accept("|"), "endset"));
    return node;
  }

  // "f | g %}body{% end" becomes the expression "body | f | g".
  Node ParseCapture(bool has_filter, std::string_view end_tag) {
    std::vector<Node> filters;
    for (; has_filter; has_filter = Accept("|")) filters.push_back(ParseFilter(Leaf(NodeKind::kLiteral)));
    Node node = Wrap(NodeKind::kCapture, ParseClosedBlock(end_tag));
    for (Node& filter : filters) {
      Adopt(filter, std::move(node));
      std::swap(filter.children.front(), filter.children.back());
      filter.children.pop_back();
      node = std::move(filter);
    }
    return node;
  }

  Node ParseMacro() {
    Value name = ExpectName();
    std::vector<Node> parameters;
    Expect("(");
    while (!At(")")) {
      Value parameter = ExpectName();
      Node fallback = Accept("=") ? ParseExpression() : Leaf(NodeKind::kLiteral, Value::Undefined(parameter));
      parameters.push_back(Wrap(NodeKind::kKeyword, std::move(fallback), std::move(parameter)));
      if (!Accept(",")) break;
    }
    Expect(")");
    Node node = Wrap(NodeKind::kMacro, ParseClosedBlock("endmacro"), std::move(name));
    for (Node& parameter : parameters) Adopt(node, std::move(parameter));
    return node;
  }

  bool in_loop_ = false;
};

}  // namespace

Node Parse(std::string_view source) { return Parser(Tokenize(source)).ParseTemplate(); }

}  // namespace baton::jinja
