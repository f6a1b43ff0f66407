// The regular expressions by which configs name a model's modules.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "engine/model/json_field.h"

namespace baton {

// Like Python's re.match, it need only match the start of a name. A failure is recorded in `field`.
std::function<bool(const std::string& module)> ReadPattern(const JsonField& field, std::string_view pattern);

}  // namespace baton
