// How much of this machine the process may use. In a container that is less than the machine has.
#pragma once

#include <cstdint>
#include <filesystem>

namespace baton {

// Both functions read /proc and /sys/fs/cgroup (v1 or v2) below `root`, and honour the limits of every
// enclosing cgroup. A file that is missing sets no limit.

// The cores in the affinity mask, but no more than the CPU quota, rounded down, pays for. At least 1.
int UsableCores(const std::filesystem::path& root = "/");

struct HostMemory {
  uint64_t total_bytes = 0;
  uint64_t available_bytes = 0;  // Counts the page cache, which the kernel can drop.
};

HostMemory ReadHostMemory(const std::filesystem::path& root = "/");

}  // namespace baton
