// The scheduler's record of a request, and of each run of tokens that it computes for one.
#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/ids.h"
#include "engine/core/adapters.h"
#include "engine/core/drafter.h"
#include "engine/core/handoff_messages.h"
#include "engine/core/instant.h"
#include "engine/core/kv_cache.h"
#include "engine/core/logit_edits.h"
#include "engine/core/request.h"
#include "engine/core/step.h"
#include "engine/core/token_filter.h"

namespace baton {

// Where a request's prompt is computed, and for whom.
struct Route {
  std::optional<PeerId> prefill_peer;  // Send the prompt there.
  bool for_peer = false;               // Compute the prompt and first tokens only, for another worker.
};

// Lower goes first, and is preempted last.
struct Rank {
  int priority = 0;
  uint64_t arrival = 0;
  int choice = 0;

  auto operator<=>(const Rank&) const = default;
};

// What the sequences of one request share.
struct Job {
  RequestId id{};
  Request request;
  Route route;
  Rank rank;
  Instant arrived;
  int unfinished_choices = 0;
  AdapterLease adapter;  // Null for the base model.

  PromptReport report;
  bool admitted = false;        // So report.queue_seconds is known.
  bool prompt_started = false;  // On this worker, so report.cached_tokens is known.
  bool reported = false;
  int unreported_preemptions = 0;
  std::vector<SampledToken> first_tokens;  // With route.for_peer.
  TokenFilterFactory new_filter;           // Set once the request's constraint has been compiled.

  // A prompt is computed while its constraint compiles, all but its last position.
  bool can_draw() const { return request.constraint == nullptr || new_filter != nullptr; }
  int prompt_length() const { return static_cast<int>(request.prompt.size()); }
  bool wants_prompt_logprobs() const { return request.sampling.prompt_logprobs && !reported; }
  // A choice's last token is never computed.
  int max_positions() const {
    return prompt_length() + (route.for_peer ? 0 : request.sampling.max_tokens - 1);
  }
};

// A sequence has no phases: `scheduled` catches up with known_tokens(), and each time it does a token is
// drawn.
struct Sequence {
  // A choice that the sequence stands for.
  struct Branch {
    int choice = 0;
    std::optional<TokenId> first_token;  // Drawn by a prefill worker, whose KV has yet to arrive.
  };

  std::shared_ptr<Job> job;
  Rank rank;
  // Choices share one sequence until their first tokens are drawn; from then on there is one branch.
  std::vector<Branch> branches;
  std::vector<TokenId> tokens;  // The prompt, then the generated tokens that have reached the host.
  LogitEdits edits;
  HashChain hashes;
  std::shared_ptr<TokenFilter> filter;        // With a constraint, from its first draw on.
  int filtered = 0;                           // The generated tokens that the filter has been sent.
  std::unique_ptr<Drafter::Context> drafter;  // With speculation, from its first use on.
  int unguessed = 0;                          // Its tokens since the last that was guessed.
  int streak = 0;                             // And since the last that was not worth a draft.
  std::vector<Guess> guesses;                 // Of the tokens after `tokens`.
  int looked_up_at = 0;                       // How many tokens it had when `drafter` was last asked.
  int guessed = 0;                            // A model's guesses that have been launched for its next step.
  int guesses_in_flight = 0;

  std::optional<SequenceBlocks> blocks;  // Unset while it waits.
  std::optional<HandoffId> handoff;      // Set while a peer computes its prompt.
  int scheduled = 0;                     // Positions that are computed, or in a launched step.
  int announced = 0;                     // With route.for_peer: positions that the peer has been told of.
  // Like `scheduled`, this counts on every draft's standing until the draft has been judged.
  int draws_in_flight = 0;
  std::vector<TokenId> drafts;  // Of the step that drew last.
  int last_sample = 0;          // The place of its last draw or guess among that step's samples.
  // A step in flight keeps an ended sequence alive, and so its blocks leased.
  bool ended = false;

  int known_tokens() const { return static_cast<int>(tokens.size()) + draws_in_flight; }
  int generated_tokens() const { return known_tokens() - job->prompt_length(); }
  int known_positions() const { return std::min(known_tokens(), job->max_positions()); }
  int unscheduled() const { return handoff ? 0 : known_positions() - scheduled; }
  bool is_decoding() const { return scheduled >= job->prompt_length() && unscheduled() == 1; }

  // These two are for planning a step, when at most one other is in flight.
  std::span<const TokenId> drafts_in_flight() const {
    return draws_in_flight > 0 ? drafts : std::span<const TokenId>();
  }
  Guess GuessAt(int depth) const {
    return guesses_in_flight > 0 && depth + 1 == guessed ? Guess{PendingToken(last_sample)} : guesses[depth];
  }

  void Append(TokenId token) {
    tokens.push_back(token);
    edits.CountGenerated(token);
    // The guesses after a right one still stand.
    if (!guesses.empty())
      guesses.erase(guesses.begin(), guesses.front().token == token ? guesses.begin() + 1 : guesses.end());
  }
};

using SequencePtr = std::shared_ptr<Sequence>;

}  // namespace baton
