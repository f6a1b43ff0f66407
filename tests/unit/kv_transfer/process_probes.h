// What the kernel says about a process of the test's own.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/types.h>
#include <sys/uio.h>

#include <cerrno>
#include <chrono>
#include <filesystem>
#include <iterator>
#include <string>
#include <thread>
#include <vector>

namespace baton {

inline std::filesystem::path ProcFolder(pid_t pid) { return "/proc/" + std::to_string(pid); }

inline int OpenDescriptors(pid_t pid) {
  return static_cast<int>(std::distance(std::filesystem::directory_iterator(ProcFolder(pid) / "fd"), {}));
}

// The addresses of this process's listening sockets, apart from Unix ones. Only IPv4 ones are whole.
inline std::vector<sockaddr_in> ListeningAddresses() {
  std::vector<sockaddr_in> addresses;
  for (int descriptor = 0; descriptor < 1024; ++descriptor) {
    int listening = 0;
    socklen_t size = sizeof(listening);
    if (getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listening, &size) != 0 || listening == 0) continue;
    sockaddr_in address{};
    size = sizeof(address);
    if (getsockname(descriptor, reinterpret_cast<sockaddr*>(&address), &size) != 0) continue;
    if (address.sin_family != AF_UNIX) addresses.push_back(address);
  }
  return addresses;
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
