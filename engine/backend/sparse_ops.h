// The operations of DeepSeek-V3.2 and V4.
#pragma once

#include <optional>

#include "engine/backend/cached_rows.h"
#include "engine/backend/operands.h"
#include "kernels/streams.h"

namespace baton {

// Rotary embedding of a part of each head.
struct Rotation {
  RopeTable rope;
  int head_dim = 0;
  int first_column = 0;               // Within a head.
  bool pairs_are_neighbours = false;  // Rotates (2i, 2i + 1), and not (i, i + rotary_dim / 2).
  bool is_inverse = false;
  int lag = 0;  // The angles are those of so many positions before the row's.
};

// Pools each run of `ratio` positions into a row. Each column is a mean of values, weighted by the softmax of
// their gates plus a bias for the place in the run.
struct Pooling {
  CachedRows parts;  // For each position, its values and then its gates.
  int ratio = 0;
  // Values, gates and biases are then twice as wide. A run pools its own second halves with the first halves
  // of the run before.
  bool overlaps = false;
  Vector bias;  // [place][column]
};

// Which of the rows up to its position a query attends to: the `top_k` with the highest sum over the heads of
// weight x max(0, query . key). Ties go to the earlier row.
struct Index {
  CachedRows keys;
  int top_k = 0;
  bool hides_first_position = false;  // From all later ones.
};

// One softmax over a window of `near` rows and over `far` ones. A row is the key, and its first `value_width`
// values are the value.
struct RowAttention {
  int width = 0;
  int value_width = 0;
  float scale = 0;              // Multiplies q . k.
  std::optional<Vector> sinks;  // For each head, a score that joins the softmax and has no value.
  std::optional<CachedRows> near;
  bool hides_first_position = false;  // Its near row, from all later ones.
  std::optional<CachedRows> far;
  std::optional<Activation> selection;  // Of the far rows, from SelectRows. Unset for all up to the position.
};

struct StreamMixer {
  StreamMixing mixing;
  Matrix weight;  // In bf16. The mixes are its product with the streams, normalised together without weights.
  Vector scales;  // As StreamMixing has them.
  Vector biases;
  Vector norm;             // For the RmsNorm of a block's input.
  float norm_epsilon = 0;  // Of both norms.
};

class SparseOps {
 public:
  // values = (values - mean) / sqrt(variance + epsilon) * weight + bias.
  virtual void LayerNorm(const Vector& weight, const Vector& bias, float epsilon, Activation values) = 0;
  // RmsNorm of each head, in place.
  virtual void NormaliseHeads(const Vector& weight, float epsilon, Activation values) = 0;
  virtual void Rotate(const Rotation& rotation, Activation values) = 0;
  // `in`, the rows of a bf16 `weight` and `out` each fall into `groups` equal parts. A part of `out` is the
  // product of the start of its part of `in`, followed by as much of that part's end as there is room for.
  virtual void GroupedLinear(Activation in, const Matrix& weight, int groups, Activation out) = 0;

  // Stores the rows whose positions end a run.
  virtual void StoreRows(const CachedRows& cache, Activation in) = 0;
  // From the stored parts. A row whose position ends no run gets zeros.
  virtual void Pool(const Pooling& pooling, Activation out) = 0;
  // selection = the numbers of the chosen rows, ascending, and then -1. It is `top_k` wide.
  virtual void SelectRows(const Index& index, Activation queries, Activation head_weights,
                          Activation selection) = 0;
  // Each head's output replaces the start of its query.
  virtual void AttendToRows(const RowAttention& attention, Activation queries) = 0;

  // Hyper-connections: a block's normalised input from the residual streams, and its output back into them.
  // `mixes` only carries the mixes from a gather to the next scatter, and a back end may keep them elsewhere.
  virtual void GatherStreams(const StreamMixer& mixer, Activation mixes, Activation streams,
                             Activation out) = 0;
  virtual void ScatterStreams(const StreamMixer& mixer, Activation mixes, Activation update,
                              Activation streams) = 0;

 protected:
  ~SparseOps() = default;
};

}  // namespace baton
