// Made-up prompts. They are described by keys and spelled out only when sent, since a trace can hold hundreds
// of millions of tokens.
#pragma once

#include <cstdint>
#include <span>

#include "services/cli/bench_serve/client.h"

namespace baton::bench {

// A run of random tokens. Of two with the same key, the shorter is the start of the longer.
struct Segment {
  uint64_t key = 0;
  int tokens = 0;
};

// A key that depends on both arguments, and on their order.
uint64_t SubKey(uint64_t key, uint64_t index);

struct PromptStyle {
  // Text is made of words that common tokenizers keep whole, so its length in tokens is close but not exact.
  bool text = false;
  int vocab_size = 0;  // Ids are below this.
};

Message SpellOut(std::span<const Segment> segments, const PromptStyle& style);

}  // namespace baton::bench
