// What the kernel says about a process of the test's own.
#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include <cerrno>
#include <chrono>
#include <filesystem>
#include <iterator>
#include <string>
#include <thread>

namespace baton {

inline std::filesystem::path ProcFolder(pid_t pid) { return "/proc/" + std::to_string(pid); }

inline int OpenDescriptors(pid_t pid) {
  return static_cast<int>(std::distance(std::filesystem::directory_iterator(ProcFolder(pid) / "fd"), {}));
}

// Whether CMA is allowed here: the kernel checks the permission before the address.
inline bool MayReadMemoryOf(pid_t pid) {
  char byte = 0;
  const iovec local{&byte, 1};
  const iovec remote{nullptr, 1};
  return process_vm_readv(pid, &local, 1, &remote, 1, 0) < 0 && errno == EFAULT;
}

template <typename Condition>
bool Eventually(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (std::chrono::steady_clock::now() < deadline) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return false;
}

}  // namespace baton
