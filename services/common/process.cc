#include "services/common/process.h"

#include <fcntl.h>
#include <openssl/crypto.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "absl/log/check.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "services/common/log.h"

namespace baton {
namespace {

// A handler, not a blocked mask and sigwait, because a mask would be inherited by the programs that we start.
std::atomic<int> stop_event = -1;  // An eventfd that is never read, so that it stays readable.
std::atomic<bool> interrupted = false;

void OnStopSignal(int signal) {
  if (stop_event < 0) _exit(0);
  if (signal == SIGINT && interrupted.exchange(true)) _exit(128 + SIGINT);
  const int saved_errno = errno;
  const uint64_t one = 1;
  [[maybe_unused]] const ssize_t written = write(stop_event, &one, sizeof(one));
  errno = saved_errno;
}

void HandleSignal(int signal, void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(signal, &action, nullptr);
}

void RaiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  // Some containers allow a billion, and some libraries size a table by the limit.
  limit.rlim_cur = std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, 1 << 20));
  setrlimit(RLIMIT_NOFILE, &limit);
}

std::string DraftPath(const std::string& path) { return absl::StrCat(path, ".", getpid(), ".tmp"); }

absl::Status ReadyFileError(const std::string& path) {
  return InvalidArgument("cannot write --ready-file ", path, ": ", std::generic_category().message(errno));
}

absl::Status WriteDraft(const std::string& path, std::string_view text) {
  const int file = open(DraftPath(path).c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0644);
  if (file < 0) return ReadyFileError(path);
  const bool written = write(file, text.data(), text.size()) == static_cast<ssize_t>(text.size());
  const absl::Status status = written ? absl::OkStatus() : ReadyFileError(path);
  close(file);
  return status;
}

}  // namespace

std::string_view Version() { return BATON_VERSION; }

void InitProcess(std::string_view name) {
  HandleSignal(SIGPIPE, SIG_IGN);
  HandleSignal(SIGINT, OnStopSignal);
  HandleSignal(SIGTERM, OnStopSignal);
  RaiseDescriptorLimit();
  InitLog(name);
  // gRPC's threads outlive main, so OpenSSL must not free its state at exit. Only its first caller has a say.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
}

void CatchStopSignals() {
  if (stop_event >= 0) return;
  const int event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  PCHECK(event >= 0);
  stop_event = event;
}

bool WaitForStopSignal(absl::Duration timeout) {
  CHECK(stop_event >= 0) << "CatchStopSignals must come first";
  const absl::Time deadline = absl::Now() + timeout;
  pollfd event{.fd = stop_event, .events = POLLIN};
  do {
    const timespec left = absl::ToTimespec(std::clamp(deadline - absl::Now(), {}, absl::Hours(1)));
    if (ppoll(&event, 1, &left, nullptr) > 0) return true;
  } while (absl::Now() < deadline);
  return false;
}

void ExitWithError(const absl::Status& status) {
  LogExitError(status.message());
  std::fflush(stdout);
  std::_Exit(1);
}

absl::Status ClearReadyFile(const std::string& path) {
  if (path.empty()) return absl::OkStatus();
  std::error_code ignored;
  const std::filesystem::file_status existing = std::filesystem::symlink_status(path, ignored);
  if (exists(existing) && !is_regular_file(existing)) {
    return InvalidArgument("--ready-file ", path, " exists and is not a plain file; name a new file");
  }
  ABSL_RETURN_IF_ERROR(WriteDraft(path, ""));
  unlink(DraftPath(path).c_str());
  return unlink(path.c_str()) == 0 || errno == ENOENT ? absl::OkStatus() : ReadyFileError(path);
}

absl::Status WriteReadyFile(const std::string& path, const std::vector<std::pair<std::string, int>>& ports) {
  if (path.empty()) return absl::OkStatus();
  std::string json = absl::StrCat("{\"pid\": ", getpid());
  for (const auto& [name, port] : ports) absl::StrAppend(&json, ", \"", name, "\": ", port);
  ABSL_RETURN_IF_ERROR(WriteDraft(path, json + "}\n"));
  return std::rename(DraftPath(path).c_str(), path.c_str()) == 0 ? absl::OkStatus() : ReadyFileError(path);
}

}  // namespace baton
