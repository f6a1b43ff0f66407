// Finds a model's chat templates and special tokens in its folder, as transformers does.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/text/jinja/value.h"

namespace baton::jinja {

struct TemplateSource {
  std::string name;    // Only "default" and "tool_use" are used.
  std::string origin;  // For error messages.
  std::string text;
};

struct ModelFiles {
  std::vector<TemplateSource> templates;  // May be empty.
  std::vector<Entry> special_tokens;      // Such as bos_token; one that is null is left out.
};

// An override (a path, or a template's text) becomes the only template.
// A missing file is no error, so the status is never NotFound. Throws Error on JSON too large for a Value.
absl::StatusOr<ModelFiles> ReadModelFiles(const std::filesystem::path& folder,
                                          std::optional<std::string_view> override_template);

}  // namespace baton::jinja
