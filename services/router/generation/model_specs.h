// Which models a router's flags ask for.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace baton::router {

struct ModelSpec {
  std::string source;  // A Hugging Face name or a folder, as the workers' --model.
  std::string revision = "main";
  std::vector<std::string> names;  // That clients use.
  std::optional<std::string> chat_template;

  bool operator==(const ModelSpec&) const = default;
};

// Each argument is [NAME=]SOURCE[@REVISION], where a folder that exists is never split. Arguments with one
// source are one model. `flags` holds --revision, --served-model-name and --chat-template, which are refused
// if there are several models. Every model of the result has a name, and none shares one.
absl::StatusOr<std::vector<ModelSpec>> ParseModelSpecs(std::span<const std::string> arguments,
                                                       const ModelSpec& flags);

}  // namespace baton::router
