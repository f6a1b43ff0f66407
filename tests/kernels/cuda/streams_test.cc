#include "kernels/cuda/streams.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <random>
#include <vector>

#include "tests/kernels/cuda/gpu_test.h"

namespace baton::cuda {
namespace {

constexpr StreamMixing kMixing{kStreams, 20, 1e-3F};
constexpr float kNormEpsilon = 1e-2F;

double Sigmoid(double logit) { return 1 / (1 + std::exp(-logit)); }

// [old][new]
std::array<double, 16> Sinkhorn(const double* logits) {
  std::array<double, 16> matrix{};
  const auto normalise = [&](int between_lines, int within_line, double epsilon) {
    for (int line = 0; line < kStreams; ++line) {
      double sum = epsilon;
      for (int i = 0; i < kStreams; ++i) sum += matrix[line * between_lines + i * within_line];
      for (int i = 0; i < kStreams; ++i) matrix[line * between_lines + i * within_line] /= sum;
    }
  };
  for (size_t i = 0; i < matrix.size(); ++i) matrix[i] = std::exp(logits[i]);
  normalise(kStreams, 1, 0);
  for (double& entry : matrix) entry += kMixing.epsilon;
  normalise(1, kStreams, kMixing.epsilon);
  for (int i = 1; i < kMixing.iterations; ++i) {
    normalise(kStreams, 1, kMixing.epsilon);
    normalise(1, kStreams, kMixing.epsilon);
  }
  return matrix;
}

// The parameter is a stream's width.
class StreamsTest : public GpuTest, public testing::WithParamInterface<size_t> {
 protected:
  static constexpr size_t kRows = 53;

  struct Result {
    std::vector<Bf16> input, streams;
  };

  void Prepare() {
    streams_ = RandomValues(kRows * columns_, 3);
    update_ = RandomValues(kRows * width_);
    matrix_ = RandomValues(kMixing.mixes() * columns_, 2 / std::sqrt(static_cast<float>(columns_)));
    norm_ = RandomValues(width_);
    for (float& bias : biases_) bias = std::normal_distribution<float>()(random());
  }

  Result Mix(size_t first_row, size_t rows, bool ends) {
    const auto first = [](const auto& values, size_t count) {
      return std::vector(values.data(), values.data() + count);
    };
    const size_t mixes = ends ? kStreams : kMixing.mixes();
    Bf16* streams = Upload(first(streams_, (first_row + rows) * columns_)) + first_row * columns_;
    const int width = static_cast<int>(width_);
    const GatherStreamsParams params{
        .streams = streams,
        .rows = static_cast<int>(rows),
        .width = width,
        .mixing = kMixing,
        .matrix = Upload(first(matrix_, mixes * columns_)),
        .scales = Upload(first(scales_, ends ? 1 : 3)),
        .biases = Upload(first(biases_, mixes)),
        .norm = Upload(norm_),
        .norm_epsilon = kNormEpsilon,
        .workspace = Upload(std::vector(rows * GatherWorkspaceFloats(width), NAN)),
        .out = Poisoned(rows * width_),
        .weights = ends ? nullptr : Upload(std::vector<ScatterWeights>(rows))};
    const Bf16* update = Upload(update_) + first_row * width_;
    EXPECT_EQ(LaunchGatherStreams(params, stream()), cudaSuccess);
    if (!ends) {
      EXPECT_EQ(LaunchScatterStreams({streams, params.weights, update, params.rows, width}, stream()),
                cudaSuccess);
    }
    return {Download(params.out, rows * width_), Download(streams, rows * columns_)};
  }

  std::vector<double> Logits(const Bf16* streams) const {
    double squares = 0;
    for (size_t i = 0; i < columns_; ++i) squares += std::pow(ToDouble(streams[i]), 2);
    const double norm = std::sqrt(squares / static_cast<double>(columns_) + kNormEpsilon);
    std::vector<double> logits;
    for (int mix = 0; mix < kMixing.mixes(); ++mix) {
      double sum = 0;
      for (size_t i = 0; i < columns_; ++i)
        sum += ToDouble(streams[i]) * ToDouble(matrix_[mix * columns_ + i]);
      logits.push_back(sum / norm * scales_[std::min(mix / kStreams, 2)] + biases_[mix]);
    }
    return logits;
  }

  size_t width_ = GetParam();
  size_t columns_ = kStreams * width_;
  std::vector<Bf16> streams_, update_, matrix_, norm_;
  std::vector<float> scales_ = {0.7F, 1.1F, 1.6F};
  std::vector<float> biases_ = std::vector<float>(kMixing.mixes());
};

TEST_P(StreamsTest, MatchesTheReference) {
  Prepare();
  const Result result = Mix(0, kRows, /*ends=*/false);
  for (size_t row = 0; row < kRows; row += 3) {
    const Bf16* streams = &streams_[row * columns_];
    const std::vector<double> logits = Logits(streams);
    std::vector<double> input(width_);
    for (size_t i = 0; i < columns_; ++i)
      input[i % width_] += ToDouble(streams[i]) * (Sigmoid(logits[i / width_]) + kMixing.epsilon);
    double squares = 0;
    for (const double value : input) squares += value * value;
    const double norm = std::sqrt(squares / static_cast<double>(width_) + kNormEpsilon);
    for (size_t i = 0; i < width_; ++i)
      ASSERT_TRUE(IsRounded(result.input[row * width_ + i], input[i] / norm * ToDouble(norm_[i])))
          << row << ", " << i;

    const auto between = Sinkhorn(&logits[size_t{2} * kStreams]);
    for (size_t i = 0; i < columns_; ++i) {
      const size_t k = i / width_;
      double sum = 2 * Sigmoid(logits[kStreams + k]) * ToDouble(update_[row * width_ + i % width_]);
      for (size_t j = 0; j < kStreams; ++j)
        sum += between[j * kStreams + k] * ToDouble(streams[j * width_ + i % width_]);
      ASSERT_TRUE(IsRounded(result.streams[row * columns_ + i], sum)) << row << ", " << i;
    }
  }
  EXPECT_TRUE(Mix(0, kRows, /*ends=*/true).input == result.input);
}

TEST_P(StreamsTest, GivesARowTheSameBitsInAnyBatch) {
  Prepare();
  const Result all = Mix(0, kRows, /*ends=*/false);
  UseMultiprocessors(1);
  std::fill_n(streams_.begin(), 5 * columns_, kNan);
  for (const size_t rows : {1, 16, 47}) {
    const Result some = Mix(5, rows, /*ends=*/false);
    EXPECT_TRUE(std::equal(some.input.begin(), some.input.end(), &all.input[5 * width_])) << rows;
    EXPECT_TRUE(std::equal(some.streams.begin(), some.streams.end(), &all.streams[5 * columns_])) << rows;
  }
  const Result beside_nan = Mix(4, 2, /*ends=*/false);
  EXPECT_TRUE(std::equal(&all.input[5 * width_], &all.input[6 * width_], &beside_nan.input[width_]));
}

INSTANTIATE_TEST_SUITE_P(Widths, StreamsTest, testing::Values(64, 1048, 4096, 7168));

}  // namespace
}  // namespace baton::cuda
