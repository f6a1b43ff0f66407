#include "services/common/tls_watcher.h"

#include <array>
#include <map>
#include <thread>

#include "absl/base/no_destructor.h"
#include "absl/log/log.h"
#include "absl/time/clock.h"
#include "base/status.h"

namespace baton {
namespace {

constexpr absl::Duration kPollInterval = absl::Seconds(1);

}  // namespace

absl::StatusOr<TlsWatcher*> TlsWatcher::For(const TlsFiles& files) {
  static absl::NoDestructor<std::mutex> mutex;
  static absl::NoDestructor<std::map<std::array<std::string, 3>, TlsWatcher*>> watchers;
  const std::scoped_lock lock(*mutex);
  TlsWatcher*& watcher = (*watchers)[{files.certificate, files.key, files.authorities}];
  if (watcher == nullptr) {
    ABSL_ASSIGN_OR_RETURN(TlsMaterial material, LoadTlsMaterial(files));
    watcher = new TlsWatcher(files, std::move(material));
    std::thread(&TlsWatcher::Run, watcher).detach();
  }
  return watcher;
}

std::shared_ptr<const TlsMaterial> TlsWatcher::Current() const {
  const std::scoped_lock lock(mutex_);
  return current_;
}

void TlsWatcher::Subscribe(Listener listener) {
  const std::scoped_lock lock(mutex_);
  listeners_.emplace_back(std::move(listener))(*current_);
}

// A problem is logged once, when it is seen twice in a row: the files may have been read halfway through
// their replacement.
void TlsWatcher::Run() {
  absl::Status previous;
  absl::Status logged;
  while (true) {
    absl::SleepFor(kPollInterval);
    const absl::Status status = Reload();
    if (std::exchange(previous, status) != status || std::exchange(logged, status) == status) continue;
    LOG_IF(WARNING, !status.ok()) << "keeping the TLS certificate in use, since " << status.message();
  }
}

absl::Status TlsWatcher::Reload() {
  ABSL_ASSIGN_OR_RETURN(const TlsPem pem, ReadTlsPem(files_));
  // Loading a certificate that has expired in use fails, and says so.
  if (const auto current = Current(); pem == current->pem && absl::Now() <= current->expiry) {
    return absl::OkStatus();
  }
  ABSL_ASSIGN_OR_RETURN(TlsMaterial material, LoadTlsMaterial(files_));
  if (material.pem != pem) return absl::OkStatus();  // They are still changing.

  const std::scoped_lock lock(mutex_);
  current_ = std::make_shared<TlsMaterial>(std::move(material));
  for (const Listener& listener : listeners_) listener(*current_);
  LOG(INFO) << "reloaded the TLS files of " << files_.certificate;
  return absl::OkStatus();
}

}  // namespace baton
