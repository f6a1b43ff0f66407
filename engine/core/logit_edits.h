// The tokens of one sequence whose logits are biased, penalised or forbidden.
//
// The host keeps them and sends them with every step. The device then holds no sampling state, so there is
// none to rebuild after a preemption, a hand-off or a resume.
#pragma once

#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/ids.h"
#include "engine/core/request.h"
#include "engine/core/step.h"

namespace baton {

class LogitEdits {
 public:
  LogitEdits(const SamplingParams& params, std::span<const TokenId> prompt);

  // Whether generated tokens change later logits.
  bool penalises() const { return penalises_; }
  int size() const { return static_cast<int>(edits_.size()); }

  void CountGenerated(TokenId token);
  // Appends size() edits.
  void AppendTo(std::vector<LogitEdit>& out, bool forbid_stop_tokens) const;

 private:
  LogitEdit& EditFor(TokenId token);

  bool penalises_;
  std::vector<LogitEdit> edits_;
  int stop_edits_ = 0;  // The first edits are those of stop tokens.
  absl::flat_hash_map<TokenId, int> index_of_;
};

}  // namespace baton
