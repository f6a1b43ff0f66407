#include "engine/text/jinja/analysis.h"

#include <algorithm>
#include <map>
#include <optional>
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

// The names under which a macro or a function could be found: JSON holds neither, so all are in the template.
// Also the names that it calls with care, having tested that they are defined.
Names CallableNames(std::span<const Node* const> nodes) {
  Names names = {"caller"};
  for (const Node* node : nodes) {
    if (node->kind == NodeKind::kMacro || node->kind == NodeKind::kKeyword) names.insert(node->name());
    if (node->kind == NodeKind::kSet || node->kind == NodeKind::kFor)
      AddTargetNames(node->children[0], names);
    if (node->recursive) names.insert("loop");
    if (node->kind == NodeKind::kTest && node->name() == "defined") {
      const Node& tested = node->children[0];
      if (tested.kind == NodeKind::kName || tested.kind == NodeKind::kAttribute) names.insert(tested.name());
    }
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

void CheckCallee(const Node& callee, const Names& callable) {
  if (callee.kind != NodeKind::kName && callee.kind != NodeKind::kAttribute) return;
  const std::string_view name = callee.name();
  if (callable.contains(name)) return;
  if (callee.kind == NodeKind::kName) {
    if (!Globals::Has(name)) Fail("unsupported function '", name, "'");
    return;
  }
  // A template that calls a mutating method in a rare branch works in transformers until it gets there.
  if (!IsMethodName(name) && !IsObjectMethodName(name) && !IsMutatingMethodName(name)) {
    Fail("unsupported method '", name, "'");
  }
}

// Templates written for other engines parse a tool call's arguments with these, if they are a string.
bool IsForeignFilter(std::string_view name) { return name == "from_json" || name == "fromjson"; }

void CheckTree(const Node& node, const Names& callable, bool in_branch) {
  try {
    if (node.kind == NodeKind::kFilter && !(in_branch && IsForeignFilter(node.name()))) CheckFilter(node);
    if (node.kind == NodeKind::kTest) GetTest(node.name());
    if (node.kind == NodeKind::kCall) CheckCallee(node.children[0], callable);
  } catch (Error& error) {
    error.line = node.line;
    throw;
  }
  // As in Jinja, the branch must be inside the innermost loop or macro.
  if (node.kind == NodeKind::kFor || node.kind == NodeKind::kMacro) in_branch = false;
  if (node.kind == NodeKind::kIf || node.kind == NodeKind::kConditional) in_branch = true;
  for (const Node& child : node.children) CheckTree(child, callable, in_branch);
}

// Whether the first mention of `name` reads it, if there is one.
std::optional<bool> FirstMentionReads(const Node& node, std::string_view name, bool is_target) {
  if (node.kind == NodeKind::kName && node.name() == name) return !is_target;
  const bool assigns = node.kind == NodeKind::kSet || node.kind == NodeKind::kFor;
  for (size_t i = 0; i < node.children.size(); ++i) {
    const bool child_is_target = assigns ? i == 0 : is_target && node.kind == NodeKind::kTuple;
    if (const auto reads = FirstMentionReads(node.children[i], name, child_is_target)) return reads;
  }
  return std::nullopt;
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
  CheckTree(root, CallableNames(nodes), /*in_branch=*/false);
}

bool ReadsBeforeSetting(const Node& block, std::string_view name) {
  return FirstMentionReads(block, name, /*is_target=*/false).value_or(false);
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
