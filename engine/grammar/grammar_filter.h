// The TokenFilter of a Constraint: any reasoning, then a text of the grammar, then a stop token.
#pragma once

#include <memory>
#include <vector>

#include "base/ids.h"
#include "engine/core/request.h"
#include "engine/core/token_filter.h"
#include "engine/grammar/grammar.h"

namespace baton {

// `grammar` is that of `constraint`, and every token is in its vocabulary.
TokenFilterFactory GrammarFilters(std::shared_ptr<const Grammar> grammar, const Constraint& constraint,
                                  std::vector<TokenId> stop_token_ids);

}  // namespace baton
