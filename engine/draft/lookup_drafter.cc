#include "engine/draft/lookup_drafter.h"

#include <algorithm>
#include <array>
#include <deque>
#include <utility>
#include <vector>

#include "engine/draft/match_index.h"

namespace baton {
namespace {

using Match = MatchIndex::Match;

// Outputs are kept in two generations, and the older is dropped whole. Each takes about 18 MiB.
constexpr int kGenerationTokens = 1 << 19;
constexpr int kMostExpectedOutputTokens = 1024;
// An output is remembered with the end of its prompt, so that its first tokens can be guessed too.
constexpr int kRememberedPromptTokens = 8;

// Follows the longest matches, and at each token those that most of them agree on. The latest wins a tie.
std::vector<Guess> Follow(std::vector<Match> matches, int count, int longest) {
  const int length = matches.empty() ? 0 : std::ranges::max(matches, {}, &Match::length).length;
  std::erase_if(matches, [&](const Match& match) { return match.length < length; });
  std::vector<Guess> guesses;
  for (int i = 0; i < count; ++i) {
    std::erase_if(matches, [&](const Match& match) {
      return i == std::ssize(match.sequel) || match.sequel[i] == MatchIndex::kSeparator;
    });
    if (matches.empty()) break;
    const auto next = [i](const Match& match) { return match.sequel[i]; };
    const auto votes = [&](const Match& match) { return std::ranges::count(matches, next(match), next); };
    // Counting for each match is quadratic, and seldom needed.
    const bool first_wins = 2 * votes(matches.front()) >= std::ssize(matches);
    const TokenId token = next(first_wins ? matches.front() : *std::ranges::max_element(matches, {}, votes));
    guesses.push_back({token, std::min(length + i, longest)});
    std::erase_if(matches, [&](const Match& match) { return next(match) != token; });
  }
  return guesses;
}

class Memory {
 public:
  explicit Memory(int requests) : requests_per_generation_((requests + 1) / 2) {}

  void Add(std::span<const TokenId> output) {
    output = output.first(std::min<size_t>(output.size(), kGenerationTokens - 1));
    if (generations_.empty() || requests_ == requests_per_generation_ ||
        generations_.front().size() + std::ssize(output) >= kGenerationTokens) {
      if (generations_.size() == 2) generations_.pop_back();
      generations_.emplace_front(kGenerationTokens);
      requests_ = 0;
    }
    generations_.front().Append(output);
    generations_.front().Append(std::array{MatchIndex::kSeparator});
    ++requests_;
  }

  const std::deque<MatchIndex>& generations() const { return generations_; }

 private:
  int requests_per_generation_;
  int requests_ = 0;                    // In the newer.
  std::deque<MatchIndex> generations_;  // The newer first.
};

class LookupContext final : public Drafter::Context {
 public:
  LookupContext(const LookupOptions& options, const Request& request, Memory* memory)
      : options_(options),
        prompt_length_(static_cast<int>(request.prompt.size())),
        memory_(memory),
        own_(prompt_length_ + std::min(request.sampling.max_tokens, kMostExpectedOutputTokens)) {}

  std::vector<Guess> Propose(std::span<const TokenId> tokens, int count) override {
    own_.Append(tokens.subspan(own_.size()));
    std::vector<Match> matches;
    own_.Find(tokens, options_.shortest_match, options_.longest_match, matches);
    if (memory_ != nullptr) {
      for (const MatchIndex& index : memory_->generations())
        index.Find(tokens, options_.shortest_match, options_.longest_match, matches);
    }
    return Follow(std::move(matches), count, options_.longest_match);
  }

  void Finish(std::span<const TokenId> tokens) override {
    if (memory_ != nullptr)
      memory_->Add(tokens.subspan(std::max(0, prompt_length_ - kRememberedPromptTokens)));
  }

 private:
  const LookupOptions& options_;
  int prompt_length_;
  Memory* memory_;
  MatchIndex own_;
};

class LookupDrafter final : public Drafter {
 public:
  explicit LookupDrafter(const LookupOptions& options)
      : options_(options), memory_(options.remembered_requests) {}

  std::unique_ptr<Context> Open(const Request& request, int /*choice*/) override {
    const bool shares = options_.remembered_requests > 0 && request.cache_salt.empty();
    return std::make_unique<LookupContext>(options_, request, shares ? &memory_ : nullptr);
  }

 private:
  LookupOptions options_;
  Memory memory_;
};

}  // namespace

std::shared_ptr<Drafter> MakeLookupDrafter(const LookupOptions& options) {
  return std::make_shared<LookupDrafter>(options);
}

}  // namespace baton
