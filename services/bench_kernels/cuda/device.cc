#include "services/bench_kernels/cuda/device.h"

#include <algorithm>
#include <array>

#include "kernels/cuda/fill_random.h"

namespace baton::cuda {

absl::StatusOr<Bf16*> Device::RandomValues(int rows, int columns) {
  ABSL_ASSIGN_OR_RETURN(Bf16 * data, Allocate<Bf16>(int64_t{rows} * columns));
  ABSL_RETURN_IF_ERROR(Launched(LaunchFillRandom({data, rows, columns, 2, random_()}, stream_)));
  return data;
}

absl::StatusOr<double> Device::Time(int count, absl::FunctionRef<absl::Status(int)> launch) const {
  ABSL_ASSIGN_OR_RETURN(const OwnedGraph graph, CaptureGraph(stream_.handle, [&]() -> absl::Status {
                          for (int i = 0; i < count; ++i) ABSL_RETURN_IF_ERROR(launch(i));
                          return absl::OkStatus();
                        }));
  const auto replay = [&] { return Launched(cudaGraphLaunch(graph.get(), stream_.handle)); };
  std::array<float, 5> rounds{};
  for (float& ms : rounds) {
    // The first replay keeps the device busy while the host launches the second.
    ABSL_RETURN_IF_ERROR(replay());
    ABSL_ASSIGN_OR_RETURN(ms, TimeOnDevice(stream_.handle, replay));
  }
  std::ranges::sort(rounds);
  return rounds[rounds.size() / 2] / 1e3 / count;
}

}  // namespace baton::cuda
