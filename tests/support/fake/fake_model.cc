#include "tests/support/fake/fake_model.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <random>
#include <set>
#include <utility>

#include "absl/log/check.h"
#include "engine/core/rollback.h"
#include "kernels/sampling_math.h"

namespace baton {
namespace {

constexpr int kWindowTokens = 11;
constexpr int kStateInterval = 8;
constexpr size_t kCellBytes = sizeof(uint64_t);

using Edits = std::array<LogitEdit, FakeModel::kVocabSize>;

// Computes one position over a store of cells, and returns what stands for its logits.
template <typename CellAt>
uint64_t Compute(TokenId token, int position, bool marked, const CellAt& cell) {
  const uint64_t state =
      RandomBits(position % kStateInterval == 0 ? 0 : cell(FakeModel::kState, position - 1), token);
  cell(FakeModel::kState, position) = state;
  cell(FakeModel::kFull, position) = RandomBits(state, 2 * position + (marked ? 1 : 0));
  uint64_t output = 0;
  for (int read = 0; read <= position; ++read) output = RandomBits(output, cell(FakeModel::kFull, read));
  cell(FakeModel::kWindow, position) = output;
  for (int read = std::max(0, position - kWindowTokens + 1); read <= position; ++read) {
    output = RandomBits(output, cell(FakeModel::kWindow, read));
  }
  return output;
}

Logprobs Score(uint64_t output, TokenId token) {
  return {.logprob = -static_cast<float>(RandomBits(output, token) % 100000)};
}

TokenId Draw(uint64_t output, uint64_t noise, const Edits& edits, Penalties penalties) {
  for (const LogitEdit& edit : edits) {
    const float edited = EditLogit(1, edit.bias, edit.in_prompt != 0, edit.times_generated, penalties);
    output = RandomBits(output, std::bit_cast<uint32_t>(edited));
  }
  auto token = static_cast<TokenId>(RandomBits(output, noise) % edits.size());
  while (std::isinf(edits[token].bias)) token = (token + 1) % FakeModel::kVocabSize;
  return token;
}

void CopyCells(const std::vector<uint64_t>& source, std::span<const ByteRange> ranges,
               std::vector<uint64_t>& destination) {
  for (const ByteRange& range : ranges) {
    for (uint64_t byte = 0; byte < range.bytes; byte += kCellBytes) {
      destination.at((range.destination_offset + byte) / kCellBytes) =
          source.at((range.source_offset + byte) / kCellBytes);
    }
  }
}

void SpoilCells(std::span<const ByteRange> ranges, std::vector<uint64_t>& destination) {
  for (const ByteRange& range : ranges) {
    std::fill_n(&destination.at(range.destination_offset / kCellBytes), range.bytes / kCellBytes, 0xbad);
  }
}

// The outputs of a sequence with a store of its own.
class PlainSequence {
 public:
  uint64_t Feed(TokenId token, bool marked) {
    for (std::vector<uint64_t>& group : cells_) group.push_back(0);
    const int position = static_cast<int>(cells_[0].size()) - 1;
    return Compute(token, position, marked,
                   [&](int group, int at) -> uint64_t& { return cells_[group][at]; });
  }

 private:
  std::array<std::vector<uint64_t>, 3> cells_;
};

}  // namespace

Request MakeRequest(int prompt_tokens, int max_tokens, int family, int choices) {
  Request request = {.sampling = {.seed = 7, .max_tokens = max_tokens, .logprobs = 0}};
  std::mt19937 random(family);
  for (int i = 0; i < prompt_tokens; ++i) {
    request.prompt.push_back(static_cast<TokenId>(random() % FakeModel::kVocabSize));
  }
  for (int index = 0; index < choices; ++index) request.choices.push_back({index});
  return request;
}

KvLayout FakeModel::Layout(int tokens, int max_sequences, bool pages_state) {
  using Kind = CacheGroup::Kind;
  KvLayout unsized = {{{Kind::kFull, 8, 0, 8 * kCellBytes},
                       {Kind::kWindow, 4, kWindowTokens, 4 * kCellBytes},
                       {Kind::kState, kStateInterval, 0, kCellBytes}}};
  if (pages_state) unsized.groups[kState] = {Kind::kWindow, kStateInterval, 2, kStateInterval * kCellBytes};
  return unsized.SizedForTokens(tokens, max_sequences);
}

std::vector<SampledToken> FakeModel::Answer(const Request& request, int choice, bool generated_differs) {
  const SamplingParams& params = request.sampling;
  PlainSequence sequence;
  Edits counts{};
  uint64_t output = 0;
  for (const TokenId token : request.prompt) {
    output = sequence.Feed(token, false);
    counts[token].in_prompt = 1;
  }
  for (const auto& [token, bias] : params.logit_bias) counts[token].bias = bias;

  std::vector<SampledToken> answer;
  while (std::ssize(answer) < params.max_tokens) {
    Edits edits = counts;
    if (std::ssize(answer) < params.min_tokens) {
      for (const TokenId token : params.stop_token_ids) edits[token].bias = -INFINITY;
    }
    const auto position = static_cast<int>(request.prompt.size() + answer.size());
    const TokenId token =
        Draw(output, NoiseKey(params.seed, choice, position), edits,
             {params.repetition_penalty, params.frequency_penalty, params.presence_penalty});
    answer.push_back({token});
    if (params.logprobs) answer.back().logprobs = Score(output, token);
    if (std::ranges::count(params.stop_token_ids, token) > 0) break;
    ++counts[token].times_generated;
    output = sequence.Feed(token, generated_differs);
  }
  return answer;
}

std::vector<Logprobs> FakeModel::PromptLogprobs(const Request& request) {
  PlainSequence sequence;
  std::vector<Logprobs> logprobs;
  for (size_t i = 0; request.sampling.prompt_logprobs && i + 1 < request.prompt.size(); ++i) {
    logprobs.push_back(Score(sequence.Feed(request.prompt[i], false), request.prompt[i + 1]));
  }
  return logprobs;
}

FakeModel::FakeModel(KvLayout layout, StepLimits limits, bool generated_differs, int host_tokens)
    : layout_(std::move(layout)),
      limits_(limits),
      generated_differs_(generated_differs),
      pool_(layout_.TotalBytes() / kCellBytes, 0xdead),
      host_pool_(layout_.ForHostTier(host_tokens).TotalBytes() / kCellBytes, 0xdead) {}

StepResult FakeModel::Run(StepPlan plan, std::span<const uint32_t> masks) {
  CHECK_EQ(masks.size(), plan.masks.size() * MaskWords(kVocabSize));
  masks_ = masks;
  CheckShape(plan);
  Settle(plan, previous_);
  for (const BlockCopy& copy : plan.copies) {
    std::copy_n(&Cell(copy.group, copy.source, 0), layout_.groups[copy.group].bytes_per_block / kCellBytes,
                &Cell(copy.group, copy.destination, 0));
  }

  std::vector<uint64_t> outputs;
  for (int index = 0; index < std::ssize(plan.spans); ++index) {
    const Span& span = plan.spans[index];
    const auto cell = [&](int group, int position) -> uint64_t& {
      if (layout_.groups[group].kind == CacheGroup::Kind::kState) position = 0;
      const std::span<const int32_t> table = plan.tables[group].Of(index);
      const int tokens_per_block = layout_.groups[group].tokens_per_block;
      CHECK_LT(position / tokens_per_block, std::ssize(table));
      return Cell(group, table[position / tokens_per_block], position % tokens_per_block);
    };
    for (int row = 0; row < span.num_rows; ++row) {
      outputs.push_back(Compute(plan.tokens[span.first_row + row], span.first_position + row,
                                generated_differs_ && !span.is_prompt, cell));
    }
  }

  StepResult result = times_;
  for (const Sample& sample : plan.samples) {
    result.tokens.push_back(RunSample(plan, sample, outputs.at(plan.logit_rows.at(sample.logit_row))));
  }
  previous_.resize(result.tokens.size());
  std::ranges::transform(result.tokens, previous_.begin(), &SampledToken::token);
  return result;
}

SampledToken FakeModel::RunSample(const StepPlan& plan, const Sample& sample, uint64_t output) const {
  SampledToken sampled = {sample.forced_token};
  if (sampled.token < 0) {
    Edits edits{};
    for (const LogitEdit& edit : std::span(plan.edits).subspan(sample.first_edit, sample.num_edits)) {
      edits.at(edit.token) = edit;
    }
    if (sample.uncounted_token < 0)
      ++edits[previous_.at(PendingSample(sample.uncounted_token))].times_generated;
    for (TokenId token = 0; sample.mask >= 0 && token < kVocabSize; ++token) {
      const uint32_t word = masks_[sample.mask * MaskWords(kVocabSize) + token / 32];
      if ((word & MaskBit(token)) == 0) edits[token].bias = -INFINITY;
    }
    sampled.token = Draw(output, NoiseKey(sample.seed, sample.choice, sample.position), edits,
                         {sample.repetition_penalty, sample.frequency_penalty, sample.presence_penalty});
  }
  if (plan.is_guessing && miss_one_in_ > 0 && output % miss_one_in_ == 0)
    sampled.token = (sampled.token + 1) % kVocabSize;
  if (sample.top_logprobs >= 0) sampled.logprobs = Score(output, sampled.token);
  return sampled;
}

void FakeModel::CheckShape(const StepPlan& plan) const {
  CHECK(!plan.tokens.empty());
  CHECK_LE(std::ssize(plan.tokens), limits_.max_rows);
  CHECK_LE(std::ssize(plan.spans), limits_.max_spans);
  CHECK_LE(std::ssize(plan.samples), limits_.max_samples);
  CHECK_LE(std::ssize(plan.edits), limits_.max_edits);
  CHECK(std::ranges::is_sorted(plan.spans, {}, &Span::is_prompt));
  CHECK(std::ranges::is_sorted(plan.logit_rows));
  int rows = 0;
  for (const Span& span : plan.spans) {
    CHECK_EQ(span.first_row, std::exchange(rows, rows + span.num_rows));
    CHECK_LE(span.first_position + span.num_rows, limits_.max_positions);
  }
  CHECK_EQ(rows, std::ssize(plan.tokens));
}

uint64_t& FakeModel::Cell(int group, int32_t block, int index) {
  CHECK(block >= 0 && block < layout_.groups[group].num_blocks);
  return pool_[layout_.BlockOffset(group, block) / kCellBytes + index];
}

void FakeModel::CopyFrom(const FakeModel& source, std::span<const ByteRange> ranges) {
  CopyCells(source.pool_, ranges, pool_);
}

void FakeModel::BeginCopies(const HostCopies& copies) {
  std::set<uint64_t> destinations;
  for (const ByteRange& range : copies.ranges) CHECK(destinations.insert(range.destination_offset).second);
  CHECK(!destinations.empty());
  SpoilCells(copies.ranges, copies.direction == HostCopies::Direction::kOffload ? host_pool_ : pool_);
}

void FakeModel::EndCopies(const HostCopies& copies) {
  const bool offloads = copies.direction == HostCopies::Direction::kOffload;
  CopyCells(offloads ? pool_ : host_pool_, copies.ranges, offloads ? host_pool_ : pool_);
}

void FakeModel::Scribble(std::span<const ByteRange> ranges) { SpoilCells(ranges, pool_); }

}  // namespace baton
