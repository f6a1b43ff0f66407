// Templates for the models that are published without one.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace baton::jinja {

// `model_type` is that of config.json.
std::optional<std::string> BuiltInTemplate(std::string_view model_type);

}  // namespace baton::jinja
