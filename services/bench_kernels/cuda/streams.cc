#include "kernels/cuda/streams.h"

#include <cstdint>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/grouped_linear.h"
#include "services/bench_kernels/cuda/suites.h"

namespace baton::cuda {
namespace {

constexpr int kMaxRows = 4096;

// At DeepSeek-V4-Flash's width, for both sites of a layer. Every launch has its own matrix, and its own rows
// as far as they go.
absl::Status MeasureHyperConnections(Device& device, Report report) {
  constexpr int kAllRows = 2 * kMaxRows;
  constexpr int kSites = 96;
  constexpr int64_t kColumns = int64_t{kStreams} * kHidden;
  GatherStreamsParams gather{.width = kHidden, .mixing = {kStreams, 20, 1e-6F}, .norm_epsilon = 1e-6F};
  const int mixes = gather.mixing.mixes();
  ABSL_ASSIGN_OR_RETURN(Bf16 * streams, device.RandomValues(kAllRows, kColumns));
  ABSL_ASSIGN_OR_RETURN(Bf16 * hidden, device.RandomValues(kAllRows, kHidden));
  ABSL_ASSIGN_OR_RETURN(const Bf16* matrices, device.RandomValues(kSites * mixes, kColumns));
  ABSL_ASSIGN_OR_RETURN(gather.norm, device.RandomValues(1, kHidden));
  ABSL_ASSIGN_OR_RETURN(gather.scales, device.Upload(std::vector(3, 0.01F)));
  ABSL_ASSIGN_OR_RETURN(gather.biases, device.Upload(std::vector(mixes, 0.0F)));
  ABSL_ASSIGN_OR_RETURN(gather.workspace,
                        device.Allocate<float>(int64_t{kMaxRows} * GatherWorkspaceFloats(kHidden)));
  ABSL_ASSIGN_OR_RETURN(gather.weights, device.Allocate<ScatterWeights>(kMaxRows));

  for (const int rows : {1, 64, kMaxRows}) {
    const int launches = rows == kMaxRows ? 8 : kSites;
    ABSL_ASSIGN_OR_RETURN(const double gathering, device.Time(launches, [&](int launch) {
      const int64_t row = launch * rows % kAllRows;
      gather.streams = streams + row * kColumns;
      gather.rows = rows;
      gather.matrix = matrices + launch * kColumns * mixes;
      gather.out = hidden + row * kHidden;
      return Launched(LaunchGatherStreams(gather, device.stream()));
    }));
    ABSL_ASSIGN_OR_RETURN(const double scattering, device.Time(launches, [&](int launch) {
      const int64_t row = launch * rows % kAllRows;
      return Launched(LaunchScatterStreams(
          {streams + row * kColumns, gather.weights, hidden + row * kHidden, rows, kHidden},
          device.stream()));
    }));
    report({"gather streams, twice", absl::StrCat(rows), 2 * gathering,
            4.0 * (rows * (kColumns + kHidden) + mixes * kColumns)});
    report({"scatter streams, twice", absl::StrCat(rows), 2 * scattering,
            4.0 * rows * (2 * kColumns + kHidden)});
  }
  return absl::OkStatus();
}

// V4-Flash's grouped output projection, and the up-projections of V3's keys and values.
absl::Status MeasureGroupedProducts(Device& device, Report report) {
  constexpr int kMatrices = 8;
  constexpr int kMaxWidth = 128 * 512;
  ABSL_ASSIGN_OR_RETURN(const Bf16* in, device.RandomValues(kMaxRows, kMaxWidth));
  ABSL_ASSIGN_OR_RETURN(Bf16 * out, device.RandomValues(kMaxRows, kMaxWidth));
  ABSL_ASSIGN_OR_RETURN(const Bf16* weights, device.RandomValues(kMatrices * 8 * 1024, 4096));
  struct Shape {
    int groups, outputs, inputs;
  };
  for (const auto [groups, outputs, inputs] : {Shape{8, 1024, 4096}, {128, 512, 128}, {128, 128, 512}}) {
    const int values = groups * outputs * inputs;
    for (const int rows : {1, 64, 256, kMaxRows}) {
      ABSL_ASSIGN_OR_RETURN(const double seconds, device.Time(kMatrices, [&](int launch) {
        return Launched(LaunchGroupedLinear({in,
                                             {groups * inputs, inputs},
                                             weights + int64_t{launch} * values,
                                             out,
                                             {groups * outputs, outputs},
                                             rows,
                                             groups,
                                             inputs,
                                             outputs},
                                            device.stream()));
      }));
      report({absl::StrCat("grouped ", groups, " x ", outputs, " x ", inputs), absl::StrCat(rows), seconds,
              2.0 * values + 2.0 * rows * groups * (inputs + outputs), 2.0 * rows * values});
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status MeasureStreams(Device& device, Report report) {
  ABSL_RETURN_IF_ERROR(MeasureHyperConnections(device, report));
  return MeasureGroupedProducts(device, report);
}

}  // namespace baton::cuda
