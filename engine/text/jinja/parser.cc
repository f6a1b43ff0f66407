#include "engine/text/jinja/parser.h"

#include <algorithm>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "engine/text/jinja/analysis.h"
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
    if (name == "with") return ParseWith();
    if (name == "macro") return ParseMacro();
    if (name == "call") return ParseCallBlock();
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
    node.recursive = Accept("recursive");
    const bool was_in_loop = std::exchange(in_loop_, true);
    Adopt(node, ParseBlock({"endfor", "else"}));
    // All of a recursive loop is run for its text.
    in_loop_ = was_in_loop && !node.recursive;
    Adopt(node, Wrap(NodeKind::kScope, Accept("else") ? ParseBlock({"endfor"}) : Leaf(NodeKind::kBlock)));
    in_loop_ = was_in_loop;
    Expect("endfor");
    return node;
  }

  Node ParseTargets(bool allow_attribute = false) {
    Node first = ParseTarget(allow_attribute);
    if (!At(",")) return first;
    Node tuple = Wrap(NodeKind::kTuple, std::move(first));
    while (Accept(",") && !At(")")) Adopt(tuple, ParseTarget(allow_attribute));
    return tuple;
  }

  Node ParseTarget(bool allow_attribute) {
    if (Accept("(")) {
      const Nested nested(*this);
      Node targets = ParseTargets();
      Expect(")");
      return targets;
    }
    Node name = Leaf(NodeKind::kName, ExpectName());
    if (!allow_attribute || !Accept(".")) return name;
    return Wrap(NodeKind::kAttribute, std::move(name), ExpectName());
  }

  // "with a = x, b = y" is a scope that starts with "set a, b = x, y".
  Node ParseWith() {
    Node targets = Leaf(NodeKind::kTuple);
    Node values = Leaf(NodeKind::kTuple);
    while (Peek().kind != TokenKind::kTagEnd) {
      if (!targets.children.empty()) Expect(",");
      Adopt(targets, ParseTargets());
      Expect("=");
      Adopt(values, ParseExpression());
    }
    Node block = Wrap(NodeKind::kBlock, Join(NodeKind::kSet, std::move(targets), std::move(values)));
    Adopt(block, ParseBlock({"endwith"}));
    Next();
    return Wrap(NodeKind::kScope, std::move(block));
  }

  Node ParseSet() {
    Node node = Wrap(NodeKind::kSet, ParseTargets(/*allow_attribute=*/true));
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
    return ParseMacroBody(std::move(name), ParseParameters(), "endmacro");
  }

  Node ParseCallBlock() {
    std::vector<Node> parameters = At("(") ? ParseParameters() : std::vector<Node>();
    Node call = ParseExpression();
    if (call.kind != NodeKind::kCall) FailAt(call.line, "'call' needs a call, as in {% call f() %}");
    Node caller = ParseMacroBody(Value::String("caller"), std::move(parameters), "endcall");
    return Join(NodeKind::kCallBlock, std::move(call), std::move(caller));
  }

  std::vector<Node> ParseParameters() {
    std::vector<Node> parameters;
    Expect("(");
    for (bool has_default = false; !At(")");) {
      Value name = ExpectName();
      has_default |= At("=");
      if (has_default) Expect("=");
      Node fallback = has_default ? ParseExpression() : Leaf(NodeKind::kLiteral, Value::Undefined(name));
      parameters.push_back(Wrap(NodeKind::kKeyword, std::move(fallback), std::move(name)));
      if (!Accept(",")) break;
    }
    Expect(")");
    return parameters;
  }

  Node ParseMacroBody(Value name, std::vector<Node> parameters, std::string_view end_tag) {
    Node node = Wrap(NodeKind::kMacro, ParseClosedBlock(end_tag), std::move(name));
    const auto takes = [&](std::string_view special) {
      return std::ranges::find(parameters, special, &Node::name) == parameters.end() &&
             ReadsBeforeSetting(node.children[0], special);
    };
    node.takes_varargs = takes("varargs");
    node.takes_kwargs = takes("kwargs");
    node.takes_caller = takes("caller");
    for (Node& parameter : parameters) Adopt(node, std::move(parameter));
    return node;
  }

  bool in_loop_ = false;
};

}  // namespace

Node Parse(std::string_view source) { return Parser(Tokenize(source)).ParseTemplate(); }

}  // namespace baton::jinja
