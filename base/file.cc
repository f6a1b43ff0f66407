#include "base/file.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "absl/cleanup/cleanup.h"

namespace baton {

absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& path) {
  const auto failure = [&] {
    const int error = errno;
    return absl::ErrnoToStatus(error, "cannot read " + path.string());
  };
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return failure();
  const absl::Cleanup closer = [descriptor] { close(descriptor); };

  std::string text;
  std::array<char, 1 << 16> buffer;
  while (const ssize_t count = read(descriptor, buffer.data(), buffer.size())) {
    if (count > 0) {
      text.append(buffer.data(), count);
    } else if (errno != EINTR) {
      return failure();
    }
  }
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return text;
}

}  // namespace baton
