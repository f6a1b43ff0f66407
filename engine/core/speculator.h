// Decides which of a drafter's guesses are worth a row of a step.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include "engine/core/drafter.h"
#include "engine/core/sequence.h"
#include "engine/core/step.h"

namespace baton {

// It checks guesses whether or not they were given a row, and so knows how often they are right. A Drafter's
// cost only the host's time. A model's take steps of their own. While neither pays, it makes only a few.
class Speculator {
 public:
  struct Options {
    std::shared_ptr<Drafter> drafter;  // Null if a model guesses, or nothing does.
    int max_tokens = 0;                // For one sequence in one step.
    bool adapts = true;                // Otherwise every guess gets a row, if there is room.
    // A step is taken to cost this many rows, for reading the weights, and then its own.
    double fixed_rows = 0;
    // Rows are computed in tiles of this many, so a draft that begins a tile costs all of it.
    int tile_rows = 1;
    // For benchmarks: the chance that a draft is taken, whatever the model drew. It makes the answers wrong.
    std::optional<double> synthetic_acceptance;
    // With a drafting model, what a step of its guesses costs, as a share of one of the target's.
    double model_cost = 0;
    // Whether the host may wait for a step's tokens, to guess better, before it plans the next step.
    bool may_wait = true;

    bool has_model() const { return model_cost > 0; }
    bool is_on() const { return drafter != nullptr || has_model(); }
  };

  // A step can draw from at most `most_rows` rows.
  Speculator(Options options, int most_rows);

  // False if no guess could pay among so many streams.
  bool MayDraft(int streams) const;
  // Whether the next step should wait until the tokens of so many streams are on the host, if one of them is
  // promising. Likewise for a model's guesses, whose confidence says whether to go deeper.
  bool AwaitsTokens(int streams) const;
  bool AwaitsGuesses() const { return options_.may_wait && options_.adapts; }
  // Whether all should wait for a stream that cannot go on without its tokens. If not, it sits a step out.
  bool AwaitsStraggler(int streams) const { return !options_.adapts || idle_share_.mean * streams < 1; }
  // After every step, with whether it waited.
  void NoteTimes(const StepResult& result, bool waited);
  // False if its guesses have lately been wrong or missing, which is counted only if it adapts.
  static bool IsPromising(const Sequence& sequence);

  // Those of the next step's streams for which the model should first make guess number `depth`, from 0.
  std::vector<Sequence*> ChooseToGuess(std::span<Sequence* const> streams, int depth);
  static Guess ToGuess(const SampledToken& drawn);

  // The drafts for each of the streams of one step.
  std::vector<std::vector<TokenId>> Choose(std::span<Sequence* const> streams);

  // How many of a stream's drafts a synthetic acceptance rate makes stand.
  int DrawForcedDrafts(int drafts);
  // Comes before `token` is appended.
  void Observe(Sequence& sequence, TokenId token, int streams);

 private:
  struct Average {
    double mean = 0;
    int weight = 0;

    void Add(double value);
  };

  // Guesses, and the chance that the tokens in flight are those which they are meant to follow.
  struct Proposal {
    std::vector<Guess> guesses;
    double chance = 1;
  };

  struct Candidate {
    double chance = 0;  // That it and those before it are right.
    size_t stream = 0;
    TokenId token = 0;
  };

  int MostDrafts(const Sequence& sequence) const;
  double HitRate(const Guess& guess) const;
  void LookUp(Sequence& sequence, int count);
  void ObserveLookup(Sequence& sequence, TokenId token, int streams);
  Proposal Propose(Sequence& sequence, int count);
  // The chance of being accepted that one more draft needs, in a step that is expected to give `tokens`.
  double Threshold(double tokens, double rows) const;
  // How many of the candidates, the likeliest first, should join a step of so many streams.
  int CountWorthARow(std::span<const Candidate> candidates, int streams) const;
  // What a step of guesses costs, in rows of the target.
  double GuessingRows(double streams) const { return options_.model_cost * (options_.fixed_rows + streams); }
  bool ShouldGuess(int streams) const;
  bool FirstGuessesPay(int streams) const;
  bool OwesProbe(int streams) const;

  Options options_;
  int most_rows_;
  std::array<Average, 8> records_;  // Hit rates, by support, in widening steps.
  Average any_guess_;
  Average waiting_gain_;          // The steps that a stream saves by waiting, for each that it takes.
  Average idle_share_;            // Of a step that waited.
  int64_t unguessed_tokens_ = 0;  // Of all streams, since the model last guessed.
  std::minstd_rand dice_;
};

}  // namespace baton
