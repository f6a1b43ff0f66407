// Turns a StepPlan into the one buffer that is uploaded for it.
//
// The buffer starts with the lists of kernels/cuda/step_lists.h. The arrays that they point to follow with no
// gaps, so a small step is a small upload.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/kv_layout.h"
#include "engine/core/step.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/attention_plan.h"
#include "kernels/cuda/copy_blocks.h"
#include "kernels/cuda/roll_back.h"
#include "kernels/cuda/sampling.h"
#include "kernels/cuda/step_lists.h"
#include "kernels/cuda/types.h"

namespace baton::cuda {

inline const StepLists* StepListsIn(const std::byte* buffer) {
  return reinterpret_cast<const StepLists*>(buffer);
}

inline const GroupLists* GroupListsIn(const std::byte* buffer, int group) {
  return reinterpret_cast<const GroupLists*>(buffer + sizeof(StepLists)) + group;
}

// How the layers of one cache group attend.
struct GroupAttention {
  HeadShape heads;
  int window = kNoWindow;
  DecodeResources decode;
  int prompt_group_queries = 0;
};

// What decides the launches of a forward pass. One graph serves every step that its shape covers.
struct PassShape {
  int rows = 0;
  int logit_rows = 0;
  int generated_rows = 0;  // They come first.
  int end_position = 0;    // Every position is below it.
  int adapter_tiles = 0;
  std::vector<DeviceList<QueryGroup>>
      prompt_groups;  // For each cache group; empty if there is no prompt row.
};

struct PackedStep {
  size_t bytes = 0;
  PassShape shape;
  DeviceList<PoolCopy> copies;
  DeviceList<SampleSpec> samples;
  DeviceList<TokenEdit> edits;
  DeviceList<SpanRollback> rollbacks;
  DeviceList<int32_t> earlier_drafts;
};

class StepPacker {
 public:
  // Fills the lists of `groups`. `attention` has an entry for each of them whose attention is planned.
  StepPacker(const StepLimits& limits, KvLayout layout, std::set<int> groups,
             std::map<int, GroupAttention> attention, int adapter_slots = 0);

  // The most that a plan within the limits needs.
  size_t MaxBytes() const;

  // Fills `host`. The lists hold the addresses that the arrays have once it is copied to `device`.
  absl::StatusOr<PackedStep> Pack(const StepPlan& plan, std::span<std::byte> host,
                                  const std::byte* device) const;

  const KvLayout& layout() const { return layout_; }
  const GroupAttention& attention(int group) const { return attention_.at(group); }

 private:
  absl::Status CheckLimits(const StepPlan& plan) const;
  size_t HeaderBytes() const { return sizeof(StepLists) + layout_.groups.size() * sizeof(GroupLists); }

  StepLimits limits_;
  KvLayout layout_;
  std::set<int> groups_;
  std::map<int, GroupAttention> attention_;
  int adapter_slots_;
};

}  // namespace baton::cuda
