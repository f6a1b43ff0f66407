#include "services/bench_kernels/cuda/suites.h"

namespace baton::cuda {

absl::Status MeasureExperts(Device& /*device*/, Report /*report*/) { return absl::OkStatus(); }

}  // namespace baton::cuda
