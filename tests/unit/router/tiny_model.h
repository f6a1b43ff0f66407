// A model of eight tokens, whose texts are easy to spell out.
#pragma once

#include "base/ids.h"
#include "engine/core/request.h"
#include "engine/text/tokenizer.h"
#include "services/router/generation/served_model.h"

namespace baton::router {

// kHalf1 and kHalf2 are the two bytes of "é".
enum TinyToken : TokenId { kA, kB, kC, kHalf1, kHalf2, kSpace, kAb, kEos };

inline constexpr RequestLimits kTinyLimits{.vocab_size = 8, .max_model_len = 32};

inline ServedModel TinyModel() {
  constexpr const char* kTokenizer = R"({
    "added_tokens": [{"id": 7, "content": "<eos>", "special": true, "single_word": false, "lstrip": false,
                      "rstrip": false, "normalized": false}],
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true},
    "decoder": {"type": "ByteLevel"},
    "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "c": 2, "Ã": 3, "©": 4, "Ġ": 5, "ab": 6},
              "merges": ["a b"]}})";
  return {.root = "tiny",
          .names = {"tiny"},
          .defaults = {.eos_token_ids = {kEos}},
          .tokenizer = Tokenizer::FromJson(kTokenizer).value()};
}

}  // namespace baton::router
