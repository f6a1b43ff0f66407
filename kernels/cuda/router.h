// Chooses each row's experts as kernels/routing.h says, and sorts the choices by expert.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/cuda/types.h"
#include "kernels/routing.h"

namespace baton::cuda {

inline constexpr int kMaxExperts = 576;
inline constexpr int kMaxChosenExperts = 32;
inline constexpr int kMaxExpertGroups = 32;

struct ExpertChoice {
  int32_t expert;
  int32_t place;  // Among the sorted rows. Negative if the expert is not held.
  float weight;
};

// The sorted rows of a held expert. It appears once for each of its tiles.
struct alignas(16) ExpertRun {
  int32_t expert;  // Counted from the first that is held.
  int32_t first_tile;
  int32_t first_row;
  int32_t rows;  // Zero after the last tile.
};

// A sorted row is one choice of a held expert. Their order within an expert changes from run to run.
struct Dispatch {
  ExpertChoice* choices = nullptr;  // [row][chosen], by rising expert.
  int32_t* sources = nullptr;       // For each sorted row, the step's row.
  int32_t* starts = nullptr;        // [held + 1]: each expert's first sorted row.
  ExpertRun* tiles = nullptr;       // [max_tiles]
  int max_tiles = 0;
  int tile_rows = 0;         // The most in one tile.
  int32_t* turns = nullptr;  // Two zeros, with which each of two products deals out its tiles.
};

constexpr int MaxExpertTiles(int choices, int held, int tile_rows) {
  return std::min(choices, held + choices / tile_rows);
}

struct RouterParams {
  Routing routing;
  const float* logits = nullptr;  // [row][routing.experts]
  int rows = 0;
  // As in GatherRowsParams. Rows beyond the list choose nothing.
  const DeviceList<int32_t>* tokens = nullptr;
  const int32_t* pending_tokens = nullptr;

  // Each has a value for every expert, or is null.
  const float* choice_bias = nullptr;
  const float* expert_scales = nullptr;
  const float* table = nullptr;  // [token][chosen]: its experts, whatever their scores. May be null.

  int first_held = 0;
  int held = 0;
  Dispatch out;
  uint32_t* loads = nullptr;    // If set, gains the number of rows that chose each expert, held or not.
  int32_t* counters = nullptr;  // [kMaxExperts + 1] zeros, which are zeros again afterwards.
};

cudaError_t LaunchRouter(const RouterParams& params, Stream stream);

}  // namespace baton::cuda
