#include "services/bench_kernels/cuda/suites.h"

namespace baton::cuda {

absl::Status MeasureSparseAttention(Device& /*device*/, Report /*report*/) { return absl::OkStatus(); }

}  // namespace baton::cuda
