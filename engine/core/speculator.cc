#include "engine/core/speculator.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <functional>
#include <utility>

namespace baton {
namespace {

// An average starts as if from this many values, and follows about the last so many.
constexpr int kPriorWeight = 4;
constexpr int kMostWeight = 64;
// A draft must pay by this factor, since the cost of a row is only estimated.
constexpr double kMargin = 1.05;
constexpr int kPatienceTokens = 8;
// The share of the time that a model may spend on guesses that are not expected to pay.
constexpr double kProbeShare = 0.01;
// For each step that does not wait, so that a cost which was measured in a crowd is tried again.
constexpr double kIdleFading = 0.9995;
// How many streams of a step are looked up only to see whether that would have paid.
constexpr double kProbedStreams = 8;
// Before any is checked, a guess is taken to be right with odds of its support to this.
constexpr double kEvenSupport = 3;

// 1 to 4 have a record each, and then 5 to 8, 9 to 16 and so on.
int RecordFor(int support) {
  return support <= 4 ? support - 1 : 1 + std::bit_width(static_cast<unsigned>(support - 1));
}

}  // namespace

void Speculator::Average::Add(double value) {
  weight = std::min(weight + 1, kMostWeight);
  mean += (value - mean) / weight;
}

Speculator::Speculator(Options options, int most_rows)
    : options_(std::move(options)),
      most_rows_(most_rows),
      any_guess_{0.7, kPriorWeight},
      waiting_gain_{0.25, kPriorWeight},
      idle_share_{0, kPriorWeight} {
  for (int support = kMaxSupport; support >= 1; --support)
    records_[RecordFor(support)] = {support / (support + kEvenSupport), kPriorWeight};
}

// Tokens a second are tokens / (fixed_rows + rows), which one more row raises only if it adds more than that.
double Speculator::Threshold(double tokens, double rows) const {
  return options_.adapts ? kMargin * tokens / (options_.fixed_rows + rows) : -1;
}

bool Speculator::MayDraft(int streams) const {
  return options_.is_on() && streams < most_rows_ &&
         std::ranges::max(records_, {}, &Average::mean).mean > Threshold(streams, streams);
}

bool Speculator::FirstGuessesPay(int streams) const {
  return streams * any_guess_.mean > Threshold(streams, streams) * (streams + GuessingRows(streams));
}

bool Speculator::OwesProbe(int streams) const {
  return static_cast<double>(unguessed_tokens_) * kProbeShare >= options_.model_cost * streams;
}

bool Speculator::ShouldGuess(int streams) const {
  return MayDraft(streams) && (FirstGuessesPay(streams) || OwesProbe(streams));
}

// A model reads its tokens on the device. A Drafter that has not seen the last ones must guess those too.
bool Speculator::AwaitsTokens(int streams) const {
  if (options_.has_model()) return AwaitsGuesses() && ShouldGuess(streams);
  const bool pays = (1 + waiting_gain_.mean) * (1 - idle_share_.mean) > 1;
  return options_.may_wait && MayDraft(streams) && (pays || !options_.adapts);
}

void Speculator::NoteTimes(const StepResult& result, bool waited) {
  if (!waited) {
    idle_share_.mean *= kIdleFading;
  } else if (result.busy.count() > 0) {
    idle_share_.Add(std::chrono::duration<double>(result.idle) / (result.idle + result.busy));
  }
}

bool Speculator::IsPromising(const Sequence& sequence) { return sequence.unguessed < kPatienceTokens; }

int Speculator::MostDrafts(const Sequence& sequence) const {
  return std::min(options_.max_tokens, sequence.job->max_positions() - sequence.known_tokens());
}

double Speculator::HitRate(const Guess& guess) const {
  return (guess.token < 0 ? any_guess_ : records_[RecordFor(guess.support)]).mean;
}

std::vector<Sequence*> Speculator::ChooseToGuess(std::span<Sequence* const> streams, int depth) {
  if (depth == 0 && !ShouldGuess(static_cast<int>(streams.size()))) return {};
  // What the step is expected to give and to cost with the guesses so far, and the chance of each next one.
  auto tokens = static_cast<double>(streams.size());
  double rows = tokens + depth * GuessingRows(tokens);
  std::vector<std::pair<Sequence*, double>> candidates;
  for (Sequence* const sequence : streams) {
    // The target has written over the KV that older guesses left.
    if (depth == 0) sequence->guessed = 0;
    double chance = 1;
    for (int i = 0; i < sequence->guessed; ++i) tokens += chance *= HitRate(sequence->GuessAt(i));
    rows += sequence->guessed;
    if (sequence->guessed == depth && depth < MostDrafts(*sequence))
      candidates.emplace_back(sequence, chance * any_guess_.mean);
  }

  const double price_of_row = Threshold(tokens, rows);
  double gain = -price_of_row * GuessingRows(0);
  std::vector<Sequence*> chosen;
  for (const auto& [sequence, chance] : candidates) {
    const double surplus = chance - price_of_row * (1 + options_.model_cost);
    if (depth > 0 && surplus <= 0) continue;
    gain += surplus;
    chosen.push_back(sequence);
  }
  if (depth > 0 && gain <= 0) return {};
  if (!chosen.empty()) unguessed_tokens_ = 0;
  return chosen;
}

Guess Speculator::ToGuess(const SampledToken& drawn) {
  const double probability = std::exp(drawn.logprobs.value_or(Logprobs{}).logprob);
  // Unlike std::clamp, these turn a NaN into a number.
  const double support = std::fmin(std::fmax(kEvenSupport * probability / (1 - probability), 1), kMaxSupport);
  return {drawn.token, static_cast<int>(support)};
}

void Speculator::LookUp(Sequence& sequence, int count) {
  if (sequence.drafter == nullptr)
    sequence.drafter = options_.drafter->Open(sequence.job->request, sequence.branches.front().choice);
  sequence.guesses = sequence.drafter->Propose(sequence.tokens, count);
  sequence.looked_up_at = static_cast<int>(sequence.tokens.size());
}

Speculator::Proposal Speculator::Propose(Sequence& sequence, int count) {
  Proposal proposal;
  std::vector<Guess>& guesses = proposal.guesses;
  if (options_.has_model()) {
    for (int i = 0; i < std::min(count, sequence.guessed); ++i) guesses.push_back(sequence.GuessAt(i));
    return proposal;
  }
  if (sequence.draws_in_flight > 0 && !IsPromising(sequence)) return proposal;
  LookUp(sequence, sequence.draws_in_flight + count);
  guesses = sequence.guesses;
  if (sequence.draws_in_flight == 0) return proposal;

  // If the guesses are right, the step in flight gives those that are its drafts, and one more.
  auto next = std::ranges::mismatch(guesses, sequence.drafts_in_flight(), {}, &Guess::token).in1;
  if (next != guesses.end()) ++next;
  for (const Guess& guess : std::span(guesses.begin(), next)) proposal.chance *= HitRate(guess);
  guesses.erase(guesses.begin(), next);
  guesses.resize(std::min<size_t>(guesses.size(), count));
  return proposal;
}

int Speculator::CountWorthARow(std::span<const Candidate> candidates, int streams) const {
  const int tile = options_.tile_rows;
  int rows = streams;
  double tokens = streams;
  // The last tile that a draft began, and the tokens that the step must give for it to pay.
  int tile_start = rows;
  double enough_tokens = 0;
  for (const Candidate& candidate : candidates) {
    const double price = Threshold(tokens, rows);
    if (candidate.chance <= price) break;
    if (rows % tile == 0) {
      tile_start = rows;
      enough_tokens = tokens + price * tile;
    }
    tokens += candidate.chance;
    ++rows;
  }
  return (tokens >= enough_tokens ? rows : tile_start) - streams;
}

std::vector<std::vector<TokenId>> Speculator::Choose(std::span<Sequence* const> streams) {
  std::vector<Candidate> candidates;
  for (size_t stream = 0; stream < streams.size(); ++stream) {
    Sequence& sequence = *streams[stream];
    const int count = MostDrafts(sequence);
    if (count <= 0) continue;
    auto [guesses, chance] = Propose(sequence, count);
    for (const Guess& guess : guesses) candidates.push_back({chance *= HitRate(guess), stream, guess.token});
  }
  // A stream's chances never rise, so its drafts stay in order.
  std::ranges::stable_sort(candidates, std::greater(), &Candidate::chance);

  candidates.resize(CountWorthARow(candidates, static_cast<int>(streams.size())));

  std::vector<std::vector<TokenId>> drafts(streams.size());
  for (const Candidate& candidate : candidates) drafts[candidate.stream].push_back(candidate.token);
  return drafts;
}

int Speculator::DrawForcedDrafts(int drafts) {
  if (!options_.synthetic_acceptance) return 0;
  std::bernoulli_distribution stands(*options_.synthetic_acceptance);
  int forced = 0;
  while (forced < drafts && stands(dice_)) ++forced;
  return forced;
}

// Asks the Drafter if it has not been asked, in a crowd only now and then, and notes what waiting would gain.
void Speculator::ObserveLookup(Sequence& sequence, TokenId token, int streams) {
  const std::vector<Guess>& guesses = sequence.guesses;
  if (guesses.empty() && sequence.looked_up_at != std::ssize(sequence.tokens)) {
    if (!std::bernoulli_distribution(std::min(1.0, kProbedStreams / streams))(dice_))
      return waiting_gain_.Add(0);
    LookUp(sequence, 1);
  }
  ++sequence.unguessed;
  const bool hit = !guesses.empty() && guesses.front().token == token;
  const bool was_worth_a_row = hit && HitRate(guesses.front()) > Threshold(streams, streams);
  const int earlier = std::exchange(sequence.streak, was_worth_a_row ? sequence.streak + 1 : 0);
  // Had the host waited, a step would have ended with this token, unless that was a draft which stood.
  const int drafts = std::clamp(most_rows_ / streams - 1, 0, options_.max_tokens);
  if (was_worth_a_row && earlier % (drafts + 1) < drafts) return;
  // Looking ahead loses the first step of each run of right guesses, and no more.
  waiting_gain_.Add(earlier > 0 && earlier <= drafts ? 1 : 0);
}

void Speculator::Observe(Sequence& sequence, TokenId token, int streams) {
  if (!options_.is_on() || !options_.adapts) return;
  if (options_.has_model()) {
    ++unguessed_tokens_;
  } else {
    ObserveLookup(sequence, token, streams);
  }
  if (sequence.guesses.empty()) return;
  const Guess& guess = sequence.guesses.front();
  const bool hit = guess.token == token;
  if (hit) sequence.unguessed = 0;
  records_[RecordFor(guess.support)].Add(hit ? 1 : 0);
  any_guess_.Add(hit ? 1 : 0);
}

}  // namespace baton
