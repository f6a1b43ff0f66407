// The operations in which a model describes its forward pass.
#pragma once

#include <functional>
#include <optional>

#include "base/shard.h"
#include "engine/backend/operands.h"
#include "engine/backend/sparse_ops.h"  // IWYU pragma: export
#include "kernels/gating.h"
#include "kernels/routing.h"

namespace baton {

// One layer's attention, and its place in the cache. A block holds BackendOptions::kv_type, laid out as
// [kv head][layer of the group][key, value][tile of tokens_per_block x head_dim].
struct AttentionLayer {
  int num_heads = 0;
  int num_kv_heads = 0;
  int head_dim = 0;
  float scale = 0;  // Multiplies q . k.

  RopeTable rope;  // Rotates pairs (i, i + rotary_dim / 2).
  // Per-head RMSNorm of queries and keys before the rotation: both or neither.
  std::optional<Vector> query_norm;
  std::optional<Vector> key_norm;
  float norm_epsilon = 0;

  // A quantised cache holds keys and values divided by these. A bf16 one ignores them.
  float key_scale = 1;
  float value_scale = 1;

  int group = 0;  // Its CacheGroup gives the block size and the window.
  int layer_in_group = 0;
  int layers_in_group = 0;

  // One norm is over all of a row's queries, and one over all its keys, on whichever rank they are.
  bool norms_span_heads = false;
  std::optional<Vector> value_norm;   // For each head.
  int pair_distance = 0;              // If set, the rotated pairs are (i, i + pair_distance).
  std::optional<Vector> sinks;        // For each head, a score that joins the softmax and has no value.
  bool hides_first_position = false;  // From all later ones.
  float score_cap = 0;                // If set, a scaled score s becomes score_cap * tanh(s / score_cap).
};

// Multi-head latent attention. All heads share one cached row for each position: a latent vector of `rank`
// values, then the rotated part of the key. The layers form one cache group, whose blocks are laid out as
// [layer][position][rank + rotary_dim].
struct LatentLayer {
  int num_heads = 0;
  int rank = 0;
  float scale = 0;  // Multiplies q . k.

  RopeTable rope;
  bool pairs_are_neighbours = false;  // Rotates (2i, 2i + 1), and not (i, i + rotary_dim / 2).
  Vector norm;                        // Of the latent vector.
  float norm_epsilon = 0;

  // In bf16, head after head. A head's key is key_up^T x latent, and its value is value_up x latent.
  Matrix key_up;    // [num_heads * rank, the unrotated size of a key]
  Matrix value_up;  // [num_heads * the size of a value, rank]

  int group = 0;
  int layer = 0;
  int num_layers = 0;
  bool hides_first_position = false;  // From all later ones.
};

// A mixture of gated MLPs. Their matrices and biases are stacked by rows, expert after expert.
struct ExpertLayer {
  Routing routing;
  Matrix router;  // In bf16.
  std::optional<Vector> router_bias;
  // One value for each expert, as Routing uses them.
  std::optional<Vector> choice_bias;
  std::optional<Vector> expert_scales;
  std::optional<Vector> table;  // [token][routing.chosen]: its experts, whatever their scores.

  Gating gating;
  Matrix gate_up;  // For each expert, all of gate and then all of up.
  Matrix down;
  std::optional<Vector> gate_up_bias;
  std::optional<Vector> down_bias;

  std::optional<Interval> held;  // If the stacks have only some experts. The others then add nothing.
  bool reports_load = true;      // In StepResult::expert_rows.

  Interval Held() const { return held.value_or(Interval{0, routing.experts}); }
};

// The operations of a forward pass, each over all rows of the current step. They may only enqueue work, or be
// recorded into a graph, so a forward pass makes the same calls for every step. An embedding table and a head
// have the rank's Shard::Of the vocabulary, and their results are whole all the same.
class Ops : public SparseOps {
 public:
  // out = the table's row for each token.
  virtual void Embed(const Matrix& table, Activation out) = 0;
  // out = in / sqrt(mean(in^2) + epsilon) * weight.
  virtual void RmsNorm(Activation in, const Vector& weight, float epsilon, Activation out) = 0;
  // residual += update; out = RmsNorm(residual). `out` may be `update`.
  virtual void AddRmsNorm(Activation update, Activation residual, const Vector& weight, float epsilon,
                          Activation out) = 0;
  // out = in x weight^T + bias, plus what each row's adapter has at the weight's site. Destroys `in`.
  virtual void Linear(Activation in, const Matrix& weight, const std::optional<Vector>& bias,
                      Activation out) = 0;
  // out = silu(gate) * up, where a row of `gate_up` is all of gate, then all of up. Destroys `gate_up`.
  virtual void SiluMultiply(Activation gate_up, Activation out) = 0;
  // A row of `qkv` is all queries, then keys, then values. Normalises and rotates it (destroying it), stores
  // keys and values in the cache, and attends causally to the cache.
  virtual void Attention(const AttentionLayer& layer, Activation qkv, Activation out) = 0;
  // fp32 logits = in x head^T, for the plan's logit rows only. Nothing but CapLogits comes after it.
  virtual void Logits(Activation in, const Matrix& head) = 0;

  // values = the sum of every rank's, in the order of the ranks. With one rank there is nothing to do.
  virtual void SumOverRanks(Activation /*values*/) {}

  // sum += update.
  virtual void Add(Activation update, Activation sum) = 0;
  // values *= factor.
  virtual void Scale(Activation values, float factor) = 0;
  // out = as many columns of `in` as it holds.
  virtual void CopyColumns(Activation in, int first_column, Activation out) = 0;
  // The opposite of CopyColumns: `in` replaces as many columns of `out`.
  virtual void PasteColumns(Activation in, int first_column, Activation out) = 0;
  // SiluMultiply for any activation.
  virtual void Gate(const Gating& gating, Activation gate_up, Activation out) = 0;
  // out = the weighted sum, in the order of their ids, of what a row's experts make of `in`. The router
  // chooses them from `router_in`. Destroys neither.
  virtual void Experts(const ExpertLayer& layer, Activation router_in, Activation in, Activation out) = 0;
  // Like Attention. Each head of `queries`, and `latent`, ends in the values that are rotated. Destroys both.
  virtual void LatentAttention(const LatentLayer& layer, Activation queries, Activation latent,
                               Activation out) = 0;
  // logits = cap * tanh(logits / cap).
  virtual void CapLogits(float cap) = 0;

  // The rest is for drafting models.

  // What Attention and LatentAttention do to the cache, and no more.
  virtual void StoreKv(const AttentionLayer& layer, Activation qkv) = 0;
  virtual void StoreLatent(const LatentLayer& layer, Activation latent) = 0;
  // Stores each row at its position in a cache group whose blocks are [position][width], in bf16.
  virtual void StoreState(int group, Activation in) = 0;
  // out = what is stored there for the position before each row's. Before the first are zeros.
  virtual void ReadPreviousState(int group, Activation out) = 0;
  // Logits from a head that has rows for only some tokens, all on every rank. The others get -infinity.
  virtual void LogitsOfSome(Activation in, const Matrix& head, const Vector& tokens) = 0;

 protected:
  ~Ops() = default;
};

using ForwardPass = std::function<void(Ops&)>;

}  // namespace baton
