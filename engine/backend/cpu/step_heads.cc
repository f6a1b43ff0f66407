// Operations on each head of a row, and on its residual streams.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <optional>
#include <span>
#include <vector>

#include "engine/backend/cpu/step_ops.h"
#include "kernels/cpu/stream_weights.h"

namespace baton::cpu {
namespace {

Mixes MixesOf(const StreamMixer& mixer, const float* values) {
  return {mixer.mixing, values, FloatsOf(mixer.scales), FloatsOf(mixer.biases)};
}

}  // namespace

void StepOps::LayerNorm(const Vector& weight, const Vector& bias, float epsilon, Activation values) {
  ForEachRow([&](int row) {
    const std::span<float> own(RowsOf(values)[row], values.width);
    const float mean = std::accumulate(own.begin(), own.end(), 0.0F) / static_cast<float>(values.width);
    for (float& value : own) value -= mean;
    Normalise(weight, epsilon, own.data(), own.data());
    kernels_.add(FloatsOf(bias), values.width, own.data());
  });
}

void StepOps::NormaliseHeads(const Vector& weight, float epsilon, Activation values) {
  ForEachRow([&](int row) {
    for (int column = 0; column < values.width; column += weight.size)
      Normalise(weight, epsilon, RowsOf(values)[row] + column, RowsOf(values)[row] + column);
  });
}

void StepOps::Rotate(const Rotation& rotation, Activation values) {
  const ptrdiff_t pairs = rotation.rope.rotary_dim / 2;
  const ptrdiff_t step = rotation.pairs_are_neighbours ? 2 : 1;
  const ptrdiff_t distance = rotation.pairs_are_neighbours ? 1 : pairs;
  ForEachRow([&](int row) {
    const float* cosines = static_cast<const float*>(rotation.rope.data) +
                           std::max(0, PositionOf(row) - rotation.lag) * 2 * pairs;
    for (int column = rotation.first_column; column < values.width; column += rotation.head_dim) {
      for (ptrdiff_t i = 0; i < pairs; ++i) {
        float* pair = RowsOf(values)[row] + column + i * step;
        const float sine = rotation.is_inverse ? -cosines[pairs + i] : cosines[pairs + i];
        const float first = pair[0];
        pair[0] = first * cosines[i] - pair[distance] * sine;
        pair[distance] = pair[distance] * cosines[i] + first * sine;
      }
    }
  });
}

void StepOps::GroupedLinear(Activation in, const Matrix& weight, int groups, Activation out) {
  const ptrdiff_t in_step = in.width / groups;
  const ptrdiff_t out_step = out.width / groups;
  products_.MultiplyByHeads(weight, groups, num_rows(), RowsOf(in), in_step, RowsOf(out), out_step);
  const ptrdiff_t rest = out_step - weight.rows / groups;
  ForEachRow([&](int row) {
    for (int end = 1; end <= groups; ++end)
      std::copy_n(RowsOf(in)[row] + end * in_step - rest, rest, RowsOf(out)[row] + end * out_step - rest);
  });
}

void StepOps::GatherStreams(const StreamMixer& mixer, Activation mixes, Activation streams, Activation out) {
  const std::vector<float> ones(streams.width, 1.0F);
  const Activation normalised{memory_.scratch, streams.width};
  RmsNorm(streams, {ones.data(), streams.width}, mixer.norm_epsilon, normalised);
  Linear(normalised, mixer.weight, std::nullopt, mixes);
  ForEachRow([&](int row) {
    const StreamWeights weights = MixesOf(mixer, RowsOf(mixes)[row]).OfInput();
    const Rows own{RowsOf(streams)[row], out.width};
    std::fill_n(RowsOf(out)[row], out.width, 0.0F);
    for (int j = 0; j < mixer.mixing.streams; ++j)
      kernels_.add_scaled(own[j], weights[j], out.width, RowsOf(out)[row]);
    Normalise(mixer.norm, mixer.norm_epsilon, RowsOf(out)[row], RowsOf(out)[row]);
  });
}

void StepOps::ScatterStreams(const StreamMixer& mixer, Activation mixes, Activation update,
                             Activation streams) {
  ForEachRow([&](int row) {
    const Mixes own = MixesOf(mixer, RowsOf(mixes)[row]);
    const StreamWeights of_output = own.OfOutput();
    const auto between = own.BetweenStreams();
    const Rows next{RowsOf(streams)[row], update.width};
    std::vector<float> copy(next.data, next.data + streams.width);
    const Rows old{copy.data(), update.width};
    std::fill_n(next.data, streams.width, 0.0F);
    for (int k = 0; k < mixer.mixing.streams; ++k) {
      for (int j = 0; j < mixer.mixing.streams; ++j)
        kernels_.add_scaled(old[j], between[j][k], update.width, next[k]);
      kernels_.add_scaled(RowsOf(update)[row], of_output[k], update.width, next[k]);
    }
  });
}

}  // namespace baton::cpu
