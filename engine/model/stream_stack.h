// DeepSeek-V4's layers, from its residual streams to its final norm.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "engine/model/blocks.h"
#include "engine/model/model.h"

namespace baton {

class StreamStack {
 public:
  // Refers to `config`, which is a V4's.
  explicit StreamStack(const ModelConfig& config);

  // A layer's names begin with `layers` and its number, and the others with `ends`.
  void AddWeights(WeightTable& table, const std::string& layers, const std::string& ends);
  absl::Status Allocate(SharedBuffers& shared);

  // Side by side. The caller fills them.
  Activation streams() const { return streams_; }
  // Returns the output of the final norm.
  Activation Run(Ops& ops, Model::Tap tap) const;
  // Only fills the first layer's cache.
  void StoreFirstLayer(Ops& ops) const;

 private:
  // From the streams to what reads them, normalised.
  struct Gate {
    StreamMixer mixer;
    Activation mixes;
  };

  struct Layer {
    Gate before_attention, before_experts;
    std::unique_ptr<AttentionBlock> attention;
    std::unique_ptr<Block> experts;
  };

  void AddGate(LayerWeights& weights, Gate& gate, const std::string& name, bool is_last) const;
  void Gather(Ops& ops, const Gate& gate) const;
  void RunBlock(Ops& ops, const Gate& gate, const Block& block) const;

  const ModelConfig& config_;
  ExpertConfig hashed_experts_;
  std::vector<Layer> layers_;
  Gate last_gate_;
  Activation hidden_, streams_;
};

}  // namespace baton
