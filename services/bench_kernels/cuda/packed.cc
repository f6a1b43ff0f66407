#include "services/bench_kernels/cuda/suites.h"

namespace baton::cuda {

absl::Status MeasurePackedProducts(Device& /*device*/, Report /*report*/) { return absl::OkStatus(); }

}  // namespace baton::cuda
