// For the few kernels that write what the next may read before it waits: see DeviceList.
#pragma once

#include "kernels/cuda/types.h"

namespace baton::cuda {

// No later kernel starts until all earlier ones have finished.
cudaError_t LaunchFence(Stream stream);

}  // namespace baton::cuda
