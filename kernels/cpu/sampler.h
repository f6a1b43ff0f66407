// Drawing and scoring one token from one row of logits, as kernels/sampling_math.h defines them.
#pragma once

#include <cstdint>
#include <span>

namespace baton::cpu {

// A token that may still be drawn.
struct Candidate {
  float logit = 0;
  int32_t token = 0;
  float weight = 0;  // What it counts towards the filter that is being applied.
};

struct DrawParams {
  std::span<const float> logits;  // Already edited.
  float temperature = 0;
  int top_k = 0;
  float top_p = 1;
  float min_p = 0;
  uint64_t noise_key = 0;
  Candidate* workspace = nullptr;  // Room for one for each logit.
};

int DrawToken(const DrawParams& params);

// The log-softmax of a row, which must outlive this.
class LogSoftmax {
 public:
  explicit LogSoftmax(std::span<const float> logits);

  float Of(int token) const;

 private:
  std::span<const float> logits_;
  float max_logit_ = 0;
  float log_sum_ = 0;
};

// The token's place among the logits, from 1.
int RankOf(std::span<const float> logits, int token);

// Fills `tokens`, which is short and no longer than `logits`, with the likeliest in order.
void FindLikeliest(std::span<const float> logits, std::span<int32_t> tokens);

}  // namespace baton::cpu
