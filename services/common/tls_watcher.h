// Keeps TLS material up to date with its files.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "services/common/tls_files.h"
#include "services/common/tls_material.h"

namespace baton {

// Reads the files every second and compares their text, which works however they are replaced: in place, by
// a rename, or behind a symbolic link. Files that cannot be used are logged, and change nothing. Thread-safe.
class TlsWatcher {
 public:
  using Listener = std::function<void(const TlsMaterial&)>;

  // Servers and channels with the same files share a watcher, so that a channel that is opened while the
  // files are bad gets the last good ones. It lasts as long as the process. Fails if there never were any.
  static absl::StatusOr<TlsWatcher*> For(const TlsFiles& files);

  std::shared_ptr<const TlsMaterial> Current() const;

  // Calls `listener` now, and after each change for ever. It must not call the watcher.
  void Subscribe(Listener listener);

 private:
  TlsWatcher(TlsFiles files, TlsMaterial material)
      : files_(std::move(files)), current_(std::make_shared<TlsMaterial>(std::move(material))) {}

  [[noreturn]] void Run();
  absl::Status Reload();

  const TlsFiles files_;
  mutable std::mutex mutex_;
  std::shared_ptr<const TlsMaterial> current_;
  std::vector<Listener> listeners_;
};

}  // namespace baton
