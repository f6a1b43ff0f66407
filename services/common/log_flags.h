// The flags that every service has for its log.
#pragma once

#include "services/common/flags.h"

namespace baton {

// Adds --log-format and --log-level, in a section of their own. They take effect as they are parsed.
void AddLogFlags(FlagSet& flags);

}  // namespace baton
