#include "services/router/generation/model_specs.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <string_view>
#include <system_error>
#include <utility>

#include "base/status.h"

namespace baton::router {
namespace {

bool IsFolder(std::string_view path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

absl::StatusOr<ModelSpec> ParseArgument(std::string_view argument, const ModelSpec& flags) {
  ModelSpec spec = flags;
  std::string_view rest = argument;
  if (const size_t equals = rest.find('='); equals != std::string_view::npos && !IsFolder(rest)) {
    spec.names.emplace(spec.names.begin(), rest.substr(0, equals));
    rest.remove_prefix(equals + 1);
  }
  if (const size_t at = rest.find('@'); at != std::string_view::npos && !IsFolder(rest)) {
    spec.revision = rest.substr(at + 1);
    rest = rest.substr(0, at);
  }
  spec.source = rest;
  if (spec.names.empty()) spec.names.push_back(spec.source);
  if (spec.source.empty() || spec.names.front().empty() || argument.ends_with('@')) {
    return InvalidArgument("--model is '", argument, "' but must be [NAME=]SOURCE[@REVISION]");
  }
  return spec;
}

absl::Status Merge(const ModelSpec& spec, ModelSpec& same_source) {
  if (spec.revision != same_source.revision) {
    return InvalidArgument("--model has ", spec.source, " at both ", same_source.revision, " and ",
                           spec.revision,
                           " but workers are told apart by their --model; give each revision its own router");
  }
  for (const std::string& name : spec.names) {
    if (std::ranges::count(same_source.names, name) == 0) same_source.names.push_back(name);
  }
  return absl::OkStatus();
}

absl::Status CheckSeveral(const std::vector<ModelSpec>& specs, const ModelSpec& flags) {
  const auto refuse = [&](std::string_view flag, std::string_view advice) {
    return InvalidArgument(flag, " is for one model but --model gives ", specs.size(), "; ", advice);
  };
  if (!flags.names.empty()) return refuse("--served-model-name", "write --model NAME=SOURCE");
  if (flags.revision != ModelSpec().revision) return refuse("--revision", "write --model SOURCE@REVISION");
  if (flags.chat_template) return refuse("--chat-template", "put chat_template.jinja in the model's folder");

  std::map<std::string_view, std::string_view> sources;
  for (const ModelSpec& spec : specs) {
    for (const std::string& name : spec.names) {
      const auto [entry, is_new] = sources.emplace(name, spec.source);
      if (is_new) continue;
      return InvalidArgument("--model names both ", entry->second, " and ", spec.source, " '", name,
                             "'; give each its own name");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<ModelSpec>> ParseModelSpecs(std::span<const std::string> arguments,
                                                       const ModelSpec& flags) {
  std::vector<ModelSpec> specs;
  for (const std::string& argument : arguments) {
    ABSL_ASSIGN_OR_RETURN(ModelSpec spec, ParseArgument(argument, flags));
    if (const auto same = std::ranges::find(specs, spec.source, &ModelSpec::source); same != specs.end()) {
      ABSL_RETURN_IF_ERROR(Merge(spec, *same));
    } else {
      specs.push_back(std::move(spec));
    }
  }
  if (specs.size() == 1) return specs;
  ABSL_RETURN_IF_ERROR(CheckSeveral(specs, flags));
  return specs;
}

}  // namespace baton::router
