// Where LoRA adapters keep their weights. Each has a slot: an array of 16-bit values that is laid out alike
// for every adapter and on every back end, with one site for each matrix that can be adapted.
#pragma once

#include <array>
#include <cstdint>

#include "base/numbers.h"

namespace baton {

inline constexpr int kMaxAdapterRank = 512;
inline constexpr int kAdapterRankMultiple = 16;

// The outputs of a stacked matrix are in parts, such as queries, keys and values. Each has a rank of its own,
// and gains in x down^T x up. A site holds, with zeros beyond a part's rank:
//   ranks  [part]                     as integers; 0 leaves the part alone
//   down   [part][max_rank][inputs]   in bf16
//   up     [max_rank][outputs]        in bf16, with the adapter's scale multiplied in
struct AdapterSite {
  static constexpr int kMaxParts = 3;
  static constexpr int kAlignment = 8;

  int64_t offset = 0;
  int max_rank = 0;  // A multiple of kAdapterRankMultiple.
  int inputs = 0;
  int parts = 0;                                   // 0 if the matrix has no site.
  std::array<int, kMaxParts + 1> first_outputs{};  // Of each part, and then the end of the last.

  int outputs() const { return first_outputs[parts]; }
  int OutputsOf(int part) const { return first_outputs[part + 1] - first_outputs[part]; }

  // Places within a slot.
  int64_t Rank(int part) const { return offset + part; }
  int64_t Down(int part) const { return offset + kAlignment + int64_t{part} * max_rank * inputs; }
  int64_t Up(int part) const { return Down(parts) + first_outputs[part]; }
  int64_t End() const { return RoundUp<int64_t>(Up(0) + int64_t{max_rank} * outputs(), kAlignment); }
};

}  // namespace baton
