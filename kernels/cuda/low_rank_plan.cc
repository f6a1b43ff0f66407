#include <algorithm>
#include <map>

#include "kernels/cuda/low_rank.h"

namespace baton::cuda {

std::vector<AdapterTile> PlanAdapterTiles(std::span<const int32_t> slots) {
  std::vector<AdapterTile> tiles;
  std::map<int32_t, size_t> open_tiles;
  for (int32_t row = 0; row < std::ssize(slots); ++row) {
    if (slots[row] < 0) continue;
    const auto [open, is_new] = open_tiles.try_emplace(slots[row], tiles.size());
    if (is_new) tiles.push_back({.slot = slots[row]});
    AdapterTile& tile = tiles[open->second];
    tile.rows[tile.size++] = row;
    if (tile.size == AdapterTile::kMaxRows) open_tiles.erase(open);
  }
  return tiles;
}

int MaxAdapterTiles(int rows, int slots) {
  const int firsts = std::min(rows, slots);
  return slots == 0 ? 0 : firsts + (rows - firsts) / AdapterTile::kMaxRows;
}

}  // namespace baton::cuda
