// Carries out each step's MaskOrders.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/core/step.h"

namespace baton {

// For each step in turn: Write, if it has orders, and then Complete.
class MaskWriter {
 public:
  explicit MaskWriter(int vocab_size) : words_per_mask_(MaskWords(vocab_size)) {}

  // One mask after the other, valid until the next call. A dead end's allows every token, so that the step
  // can go on for the other requests.
  std::span<const uint32_t> Write(std::span<MaskOrder> orders);
  // Adds the dead ends, and remembers the tokens for the next step's orders.
  void Complete(StepResult& result);

 private:
  std::span<uint32_t> MaskAt(int32_t index) {
    return std::span(words_).subspan(index * words_per_mask_, words_per_mask_);
  }
  void Resolve(MaskOrder& order) const;
  // False at a dead end.
  bool Fill(int32_t index, const MaskOrder& order);

  size_t words_per_mask_;
  std::vector<uint32_t> words_;
  std::vector<int32_t> dead_ends_;
  std::vector<TokenId> last_tokens_;
};

}  // namespace baton
