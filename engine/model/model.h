// A model on a back end, and what can be known about it before it is loaded. Every `config` here came from
// LoadModelConfig, perhaps through ShardConfig: sizes and layouts are then those of one rank.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/backend/backend.h"
#include "engine/core/kv_layout.h"
#include "engine/model/adapter_layout.h"
#include "engine/model/checkpoint.h"
#include "engine/model/config.h"

namespace baton {

// Holds handles into its back end's memory, so it is of use only while that back end lives.
class Model {
 public:
  // Is shown the residual stream, or all of several, as it enters each layer and as it leaves the last.
  using Tap = absl::FunctionRef<void(int layer, Activation residual)>;
  static void NoTap(int /*layer*/, Activation /*residual*/) {}

  virtual ~Model() = default;

  // From the step's tokens to its logits: the ForwardPass for Backend::Start.
  void Forward(Ops& ops) const { Logits(ops, RunLayers(ops, NoTap)); }

  // Its two halves, and what else a drafting model shares. Between them lies the output of the final norm.
  virtual Activation RunLayers(Ops& ops, Tap tap) const = 0;
  virtual void Logits(Ops& ops, Activation hidden) const = 0;
  virtual const Matrix& Embedding() const = 0;
};

// One group for each kind of layer that the model has, the full one first, and one for the states that a
// drafter reads. `num_blocks` is left 0.
KvLayout MakeKvLayout(const ModelConfig& config, int block_size, DType kv_type = DType::kBf16);

// For each of those groups, in the whole model. A latent cache counts as one head, and so do states.
std::vector<int> CountKvHeads(const ModelConfig& config);

// What the weights take on a back end, scales included.
uint64_t WeightBytes(const ModelConfig& config);

// "none", or how many matrices are in each quantised format.
std::string DescribeQuantization(const ModelConfig& config);

// What can be refused before the weights are fetched: a cache type that the model lacks, or a cut among the
// ranks that a format cannot make.
absl::Status CheckSupported(const ModelConfig& config, DType kv_type = DType::kBf16);

AdapterLayout MakeAdapterLayout(const ModelConfig& config, int max_adapter_rank);

// Creates the weights, the activations and a RoPE table for `max_positions`. Checks every tensor before it
// loads any. A null `checkpoint` gives random weights, the same in every process. Neither `config` nor
// `checkpoint` need outlive the call. With `max_adapter_rank`, the matrices have the sites of
// MakeAdapterLayout.
absl::StatusOr<std::unique_ptr<Model>> LoadModel(const ModelConfig& config, const Checkpoint* checkpoint,
                                                 int max_positions, Backend& backend,
                                                 int max_adapter_rank = 0);

// The fields "weights", "tokenizer", "rope" and "shape", which are equal for workers that may exchange KV.
// They do not depend on the folder's path or on how the checkpoint is sharded. The weights are sampled, not
// read.
absl::StatusOr<std::map<std::string, std::string>> ModelFingerprint(const std::filesystem::path& folder,
                                                                    const ModelConfig& config,
                                                                    const Checkpoint* checkpoint);

}  // namespace baton
