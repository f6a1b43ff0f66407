#include "engine/core/mask_writer.h"

#include <algorithm>
#include <utility>

namespace baton {

std::span<const uint32_t> MaskWriter::Write(std::span<MaskOrder> orders) {
  words_.resize(orders.size() * words_per_mask_);
  for (int32_t index = 0; index < std::ssize(orders); ++index) {
    std::vector<TokenId>& tokens = orders[index].new_tokens;
    if (!tokens.empty() && tokens.back() < 0) tokens.back() = last_tokens_.at(PendingSample(tokens.back()));
    const std::span<uint32_t> mask = std::span(words_).subspan(index * words_per_mask_, words_per_mask_);
    if (orders[index].filter->FillMask(tokens, mask)) continue;
    std::ranges::fill(mask, ~uint32_t{0});
    dead_ends_.push_back(index);
  }
  return words_;
}

void MaskWriter::Complete(StepResult& result) {
  result.dead_ends = std::exchange(dead_ends_, {});
  last_tokens_.resize(result.tokens.size());
  std::ranges::transform(result.tokens, last_tokens_.begin(), &SampledToken::token);
}

}  // namespace baton
