#include "engine/text/jinja/analysis.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <string_view>
#include <vector>

#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/error.h"
#include "engine/text/jinja/objects.h"

namespace baton::jinja {
namespace {

using Names = std::set<std::string_view>;

// Every node, parents first.
void Flatten(const Node& node, std::vector<const Node*>& nodes) {
  nodes.push_back(&node);
  for (const Node& child : node.children) Flatten(child, nodes);
}

bool IsStringLiteral(const Node& node) { return node.kind == NodeKind::kLiteral && node.value.is_string(); }

void AddTargetNames(const Node& target, Names& names) {
  if (target.kind != NodeKind::kTuple) names.insert(target.name());
  for (const Node& child : target.children) AddTargetNames(child, names);
}

// The names under which a macro or a function could be found. JSON holds neither, so all are in the template.
Names BoundNames(std::span<const Node* const> nodes) {
  Names names;
  for (const Node* node : nodes) {
    if (node->kind == NodeKind::kMacro || node->kind == NodeKind::kKeyword) names.insert(node->name());
    if (node->kind == NodeKind::kSet || node->kind == NodeKind::kFor)
      AddTargetNames(node->children[0], names);
  }
  return names;
}

void CheckFilter(const Node& filter) {
  const std::string_view name = GetFilter(filter.name()).name;
  // Some filters take the name of another filter, or of a test.
  const size_t index = name == "selectattr" || name == "rejectattr" ? 2 : 1;
  if (index >= filter.children.size() || !IsStringLiteral(filter.children[index])) return;
  if (name == "map") GetFilter(filter.children[index].value.text());
  if (name.starts_with("select") || name.starts_with("reject")) GetTest(filter.children[index].value.text());
}

void CheckCallee(const Node& callee, const Names& bound) {
  if (callee.kind == NodeKind::kName && !Globals::Has(callee.name()) && !bound.contains(callee.name())) {
    Fail("unsupported function '", callee.name(), "'");
  }
  if (callee.kind != NodeKind::kAttribute) return;
  // A template that calls a mutating method in a rare branch works in transformers until it gets there.
  const std::string_view name = callee.name();
  if (!IsMethodName(name) && !Loop::IsMethodName(name) && !IsMutatingMethodName(name)) {
    Fail("unsupported method '", name, "'");
  }
}

void CheckNode(const Node& node, const Names& bound) {
  if (node.kind == NodeKind::kFilter) CheckFilter(node);
  if (node.kind == NodeKind::kTest) GetTest(node.name());
  if (node.kind == NodeKind::kCall) CheckCallee(node.children[0], bound);
  if (node.kind == NodeKind::kName && (node.name() == "varargs" || node.name() == "kwargs") &&
      !bound.contains(node.name())) {
    Fail("unsupported macro variable '", node.name(), "'");
  }
}

// Whether `node` is x.content, x['content'], x.get('content') or one of `aliases`, perhaps filtered or
// sliced.
bool IsContent(const Node& node, const Names& aliases) {
  const auto is_content_key = [](const Node& key) {
    return IsStringLiteral(key) && key.value.text() == "content";
  };
  const std::vector<Node>& children = node.children;
  switch (node.kind) {
    case NodeKind::kName:
      return aliases.contains(node.name());
    case NodeKind::kAttribute:
      return node.name() == "content";
    case NodeKind::kItem:
      return is_content_key(children[1]);
    case NodeKind::kCall:
      return children[0].kind == NodeKind::kAttribute && children[0].name() == "get" && children.size() > 1 &&
             is_content_key(children[1]);
    case NodeKind::kFilter:
    case NodeKind::kSlice:
    case NodeKind::kOr:
      return IsContent(children[0], aliases);
    default:
      return false;
  }
}

// The variables and macro parameters that are given a message's content, in any scope.
Names ContentAliases(std::span<const Node* const> nodes) {
  Names aliases;
  std::map<std::string_view, const Node*> macros;
  for (const Node* node : nodes) {
    const std::vector<Node>& children = node->children;
    if (node->kind == NodeKind::kMacro) macros[node->name()] = node;
    if (node->kind == NodeKind::kSet && children[0].kind == NodeKind::kName &&
        IsContent(children[1], aliases)) {
      aliases.insert(children[0].name());
    }
    if (node->kind != NodeKind::kCall || children[0].kind != NodeKind::kName) continue;
    const auto macro = macros.find(children[0].name());
    if (macro == macros.end()) continue;
    // A call's arguments and a macro's parameters both start at child 1.
    for (size_t i = 1; i < std::min(children.size(), macro->second->children.size()); ++i) {
      if (IsContent(children[i], aliases)) aliases.insert(macro->second->children[i].name());
    }
  }
  return aliases;
}

}  // namespace

void CheckSupported(const Node& root) {
  std::vector<const Node*> nodes;
  Flatten(root, nodes);
  const Names bound = BoundNames(nodes);
  for (const Node* node : nodes) {
    try {
      CheckNode(*node, bound);
    } catch (Error& error) {
      error.line = node->line;
      throw;
    }
  }
}

bool LoopsOverContent(const Node& root) {
  std::vector<const Node*> nodes;
  Flatten(root, nodes);
  const Names aliases = ContentAliases(nodes);
  return std::ranges::any_of(nodes, [&](const Node* node) {
    return node->kind == NodeKind::kFor && IsContent(node->children[1], aliases);
  });
}

}  // namespace baton::jinja
