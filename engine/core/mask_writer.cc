#include "engine/core/mask_writer.h"

#include <algorithm>
#include <utility>

#include "engine/core/rollback.h"

namespace baton {

std::span<const uint32_t> MaskWriter::Write(std::span<MaskOrder> orders) {
  words_.resize(orders.size() * words_per_mask_);
  for (MaskOrder& order : orders) Resolve(order);
  for (int32_t index = 0; index < std::ssize(orders);) {
    TokenFilter& filter = *orders[index].filter;
    bool is_reached = Fill(index, orders[index]);
    ++index;
    if (index == std::ssize(orders) || !orders[index].is_draft) continue;

    filter.Mark();
    for (; index < std::ssize(orders) && orders[index].is_draft; ++index) {
      // What follows a forbidden draft is thrown away.
      const TokenId draft = orders[index].new_tokens.front();
      is_reached =
          is_reached && (MaskAt(index - 1)[draft / 32] & MaskBit(draft)) != 0 && Fill(index, orders[index]);
      if (!is_reached) std::ranges::fill(MaskAt(index), ~uint32_t{0});
    }
    filter.Rewind();
  }
  return words_;
}

void MaskWriter::Resolve(MaskOrder& order) const {
  std::vector<TokenId>& tokens = order.new_tokens;
  if (tokens.empty() || tokens.back() >= 0) return;
  const TokenId pending = tokens.back();
  tokens.pop_back();
  const int fallen = CountFallen(std::span(tokens).last(order.earlier_drafts), pending, last_tokens_);
  tokens.resize(tokens.size() - fallen);
  tokens.push_back(last_tokens_[PendingSample(pending) - fallen]);
}

bool MaskWriter::Fill(int32_t index, const MaskOrder& order) {
  if (order.filter->FillMask(order.new_tokens, MaskAt(index))) return true;
  std::ranges::fill(MaskAt(index), ~uint32_t{0});
  dead_ends_.push_back(index);
  return false;
}

void MaskWriter::Complete(StepResult& result) {
  result.dead_ends = std::exchange(dead_ends_, {});
  last_tokens_.resize(result.tokens.size());
  std::ranges::transform(result.tokens, last_tokens_.begin(), &SampledToken::token);
}

}  // namespace baton
