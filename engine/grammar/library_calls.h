// XGrammar reports errors by throwing, and what it ignores by logging. Here both become a status.
#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"

namespace baton {

// InvalidArgument if `call` throws or warns. A warning means that part of a grammar would not be enforced.
// An ambiguous grammar can take any time to parse with, so the call's processor time is taken off
// `allowance`, and it fails when none is left. The objects that it was using are then of no further use.
absl::Status CallLibrary(absl::Duration& allowance, absl::FunctionRef<void()> call);

}  // namespace baton
