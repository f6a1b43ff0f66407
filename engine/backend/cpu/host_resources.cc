#include "engine/backend/cpu/host_resources.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

// Unset for the words that mean no limit: "max" and "-1".
std::optional<uint64_t> ParseNumber(std::string_view word) {
  uint64_t number = 0;
  return absl::SimpleAtoi(word, &number) ? std::optional(number) : std::nullopt;
}

std::optional<uint64_t> ReadNumber(const fs::path& path, int word_index = 0) {
  std::ifstream file(path);
  std::string word;
  for (int i = 0; i <= word_index; ++i) {
    if (!(file >> word)) return std::nullopt;
  }
  return ParseNumber(word);
}

std::optional<uint64_t> ReadNumberAfter(const fs::path& path, std::string_view key) {
  std::ifstream file(path);
  for (std::string word; file >> word;) {
    if (word == key && file >> word) return ParseNumber(word);
  }
  return std::nullopt;
}

// The folders of the process's cgroup and of its ancestors, in both versions' hierarchies. A container may
// see only the hierarchy's root, which is then its own cgroup.
std::vector<fs::path> CgroupFolders(const fs::path& root, std::string_view controller) {
  std::vector<fs::path> folders;
  std::ifstream file(root / "proc/self/cgroup");
  // Each line is "id:controllers:path", and version 2 lists no controllers.
  for (std::string id, controllers, path;
       std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, path);) {
    fs::path folder = root / "sys/fs/cgroup";
    if (!controllers.empty()) {
      if (!absl::StrContains(absl::StrCat(",", controllers, ","), absl::StrCat(",", controller, ",")))
        continue;
      folder /= controller;
    }
    folders.push_back(folder);
    for (const fs::path& name : fs::path(path).relative_path()) folders.push_back(folder /= name);
  }
  return folders;
}

std::optional<uint64_t> QuotaCores(const fs::path& cgroup) {
  std::optional<uint64_t> quota = ReadNumber(cgroup / "cpu.max");
  std::optional<uint64_t> period = ReadNumber(cgroup / "cpu.max", 1);
  if (!period) {
    quota = ReadNumber(cgroup / "cpu.cfs_quota_us");
    period = ReadNumber(cgroup / "cpu.cfs_period_us");
  }
  if (!quota || !period || *period == 0) return std::nullopt;
  return *quota / *period;
}

struct MemoryFileNames {
  std::string_view limit;
  std::string_view usage;
  std::string_view active_cache;
  std::string_view inactive_cache;
};

constexpr MemoryFileNames kMemoryFileNames[] = {
    {"memory.max", "memory.current", "active_file", "inactive_file"},
    {"memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file", "total_inactive_file"},
};

void ApplyMemoryLimit(const fs::path& cgroup, const MemoryFileNames& names, HostMemory& memory) {
  const std::optional<uint64_t> limit = ReadNumber(cgroup / names.limit);
  if (!limit) return;
  const uint64_t usage = ReadNumber(cgroup / names.usage).value_or(0);
  const uint64_t cache = ReadNumberAfter(cgroup / "memory.stat", names.active_cache).value_or(0) +
                         ReadNumberAfter(cgroup / "memory.stat", names.inactive_cache).value_or(0);
  const uint64_t held = usage - std::min(usage, cache);
  memory.total_bytes = std::min(memory.total_bytes, *limit);
  memory.available_bytes = std::min(memory.available_bytes, *limit - std::min(*limit, held));
}

}  // namespace

int UsableCores(const fs::path& root) {
  cpu_set_t mask;
  uint64_t cores =
      sched_getaffinity(0, sizeof(mask), &mask) == 0 ? CPU_COUNT(&mask) : std::thread::hardware_concurrency();
  for (const fs::path& cgroup : CgroupFolders(root, "cpu")) {
    cores = std::min(cores, QuotaCores(cgroup).value_or(cores));
  }
  return std::max(1, static_cast<int>(cores));
}

HostMemory ReadHostMemory(const fs::path& root) {
  constexpr uint64_t kKibibyte = 1024;
  const fs::path meminfo = root / "proc/meminfo";
  const uint64_t installed_kib = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / kKibibyte;
  const uint64_t total_kib = ReadNumberAfter(meminfo, "MemTotal:").value_or(installed_kib);
  const uint64_t available_kib = ReadNumberAfter(meminfo, "MemAvailable:").value_or(total_kib);

  HostMemory memory{.total_bytes = total_kib * kKibibyte, .available_bytes = available_kib * kKibibyte};
  for (const fs::path& cgroup : CgroupFolders(root, "memory")) {
    for (const MemoryFileNames& names : kMemoryFileNames) ApplyMemoryLimit(cgroup, names, memory);
  }
  return memory;
}

}  // namespace baton
