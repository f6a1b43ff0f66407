// What a decode worker (D) and a prefill worker (P) say to each other, over one ordered stream per pair.
//
//   D: Start ................ Pull ............ Pull ... Release
//   P:        Blocks .............. Blocks, Done ............... Released
//
// D may send Cancel instead of Release at any time, and P may send Failed instead of its next message. Either
// side ignores messages about a hand-off that it has forgotten.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "base/byte_range.h"
#include "base/ids.h"
#include "engine/core/request.h"

namespace baton {

// Chosen by D, and never used twice by it.
enum class HandoffId : uint64_t {};

namespace handoff {

// D to P. P draws a first token for each of the request's choices. With none, D needs only the KV.
struct Start {
  Request request;
};

// D to P: D has begun to read these ranges.
struct Pull {
  PullId pull{};
  std::vector<ByteRange> ranges;
};

// D to P: every read has completed. The figures are for P's metrics.
struct Release {
  uint64_t bytes = 0;
  std::string path;
};

// D to P: stop computing and free the blocks.
struct Cancel {};

// From D while it waits for anything: renews the lease of every hand-off between the two. From P while it
// owes anything: shows that it lives, though not that it makes progress. Its id is unused.
struct Heartbeat {};

struct SourceBlock {
  int32_t group = 0;
  int32_t index = 0;    // In the sequence's block table.
  uint64_t offset = 0;  // In P's pool.
};

// P to D, after each chunk has finished on the device: these blocks are final, and are held until the
// release.
struct Blocks {
  std::vector<SourceBlock> blocks;
};

// P to D, after the last Blocks.
struct Done {
  PromptReport report;
  std::vector<SampledToken> first_tokens;  // In the order of the request's choices.
};

// P to D: whether the blocks were still held when the release came. If not, what D read may be anything.
struct Released {
  bool held = false;
};

// P to D: P holds nothing for this hand-off.
struct Failed {
  absl::Status status;
};

}  // namespace handoff

struct HandoffMessage {
  HandoffId id{};
  std::variant<handoff::Start, handoff::Pull, handoff::Release, handoff::Cancel, handoff::Heartbeat,
               handoff::Blocks, handoff::Done, handoff::Released, handoff::Failed>
      body;
};

}  // namespace baton
