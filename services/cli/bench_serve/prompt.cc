#include "services/cli/bench_serve/prompt.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace baton::bench {
namespace {

constexpr std::string_view kWords =
    "the of and to in is that it for on with as was at by be this from or have an they which one you had not "
    "but what all were when we there can your more if out so said who about up into time only new some could "
    "them other than then now look come over think also back after use two how our work first well way even "
    "want because any these give day most us water long little very word called just where know get through "
    "much before go good write used me man too same right old tell does set three small end put home read "
    "hand large must big high such why ask men change light house world";

// Vocabularies tend to start with control tokens and raw bytes.
constexpr int kFirstOrdinaryId = 1000;

// SplitMix64's output function.
uint64_t Scramble(uint64_t value) {
  value = (value ^ (value >> 30U)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27U)) * 0x94d049bb133111eb;
  return value ^ (value >> 31U);
}

}  // namespace

uint64_t SubKey(uint64_t key, uint64_t index) {
  return Scramble(Scramble(key) + (index + 1) * 0x9e3779b97f4a7c15);
}

Message SpellOut(std::span<const Segment> segments, const PromptStyle& style) {
  static const auto* const words = new std::vector<std::string_view>(absl::StrSplit(kWords, ' '));
  const int first_id = std::min(kFirstOrdinaryId, style.vocab_size / 8);
  Message message;
  for (const Segment& segment : segments) {
    for (int i = 0; i < segment.tokens; ++i) {
      const uint64_t draw = SubKey(segment.key, i);
      if (style.text) {
        absl::StrAppend(&message.text, " ", (*words)[draw % words->size()]);
      } else {
        message.ids.push_back(first_id + static_cast<TokenId>(draw % (style.vocab_size - first_id)));
      }
    }
  }
  return message;
}

}  // namespace baton::bench
