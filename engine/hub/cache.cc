#include "engine/hub/cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/file.h"
#include "base/numbers.h"
#include "base/status.h"

namespace baton::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMakeRoom = "free some space, or set HF_HOME to a folder on a larger disk";

absl::Status WriteError(const fs::path& path, int error = errno) {
  const bool is_full = error == ENOSPC || error == EDQUOT || error == EFBIG;
  return {is_full ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kFailedPrecondition,
          absl::StrCat("cannot write ", path.string(), ": ", std::generic_category().message(error), "; ",
                       is_full ? kMakeRoom : "set HF_HOME to a folder that this user can write")};
}

absl::Status CreateParent(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  return error ? WriteError(path.parent_path(), error.value()) : absl::OkStatus();
}

absl::StatusOr<Descriptor> OpenOrCreate(const fs::path& path, int flags) {
  ABSL_RETURN_IF_ERROR(CreateParent(path));
  Descriptor file(open(path.c_str(), flags | O_CREAT | O_CLOEXEC, 0666));
  if (file.get() < 0) return WriteError(path);
  return file;
}

absl::Status WriteAll(const Descriptor& file, std::string_view bytes, const fs::path& path) {
  while (!bytes.empty()) {
    const ssize_t count = write(file.get(), bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return WriteError(path);
    if (count > 0) bytes.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::Status Rename(const fs::path& from, const fs::path& to) {
  return std::rename(from.c_str(), to.c_str()) == 0 ? absl::OkStatus() : WriteError(to);
}

bool IsSameFile(const Descriptor& file, const fs::path& path) {
  struct stat held{};
  struct stat named{};
  return fstat(file.get(), &held) == 0 && stat(path.c_str(), &named) == 0 && held.st_ino == named.st_ino;
}

bool IsHex(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string FolderName(std::string_view repo) {
  return "models--" + absl::StrReplaceAll(repo, {{"/", "--"}});
}

}  // namespace

bool IsPlainRelativePath(std::string_view path) {
  for (const std::string_view part : absl::StrSplit(path, '/')) {
    if (part.empty() || part == "." || part == "..") return false;
  }
  return std::ranges::none_of(path, absl::ascii_iscntrl);
}

bool IsCommitHash(std::string_view text) { return text.size() == 40 && IsHex(text); }

bool IsSha256(std::string_view text) { return text.size() == 64 && IsHex(text); }

Descriptor::~Descriptor() {
  if (value_ >= 0) close(value_);
}

RepoCache::RepoCache(const fs::path& cache, std::string_view repo)
    : folder_(cache / FolderName(repo)), locks_(cache / ".locks" / FolderName(repo)) {}

bool RepoCache::AcceptsWrites() const { return access(folder_.c_str(), W_OK) == 0 || errno == ENOENT; }

std::optional<std::string> RepoCache::FindCommit(std::string_view revision) const {
  if (IsCommitHash(revision)) return std::string(revision);
  std::string commit = ReadTextFile(folder_ / "refs" / revision).value_or("");
  absl::StripAsciiWhitespace(&commit);
  return IsCommitHash(commit) ? std::optional(commit) : std::nullopt;
}

absl::Status RepoCache::RecordCommit(std::string_view revision, std::string_view commit) const {
  if (FindCommit(revision) == commit) return absl::OkStatus();
  const fs::path ref = folder_ / "refs" / revision;
  // Not named by the process id: containers that share a cache have equal ones.
  const fs::path draft = folder_ / "blobs" / absl::StrCat("ref-", std::random_device()(), ".incomplete");
  ABSL_ASSIGN_OR_RETURN(const Descriptor file, OpenOrCreate(draft, O_WRONLY | O_TRUNC));
  ABSL_RETURN_IF_ERROR(WriteAll(file, commit, draft));
  ABSL_RETURN_IF_ERROR(CreateParent(ref));
  return Rename(draft, ref);
}

bool RepoCache::Has(std::string_view commit, std::string_view file) const {
  return access((Snapshot(commit) / file).c_str(), F_OK) == 0;
}

bool RepoCache::IsKnownAbsent(std::string_view commit, std::string_view file) const {
  return access((folder_ / ".no_exist" / commit / file).c_str(), F_OK) == 0;
}

absl::Status RepoCache::RecordAbsent(std::string_view commit, std::string_view file) const {
  return OpenOrCreate(folder_ / ".no_exist" / commit / file, O_RDONLY).status();
}

absl::StatusOr<Descriptor> RepoCache::LockBlob(std::string_view etag,
                                               const std::function<void()>& on_wait) const {
  const fs::path path = locks_ / absl::StrCat(etag, ".lock");
  int mode = LOCK_EX | LOCK_NB;
  while (true) {
    ABSL_ASSIGN_OR_RETURN(Descriptor file, OpenOrCreate(path, O_RDWR));
    if (flock(file.get(), mode) == 0) {
      // Python's filelock may delete the file as it unlocks, and a lock on a deleted file excludes nobody.
      if (IsSameFile(file, path)) return file;
    } else if (errno == EWOULDBLOCK) {
      on_wait();
      mode = LOCK_EX;
    } else if (errno != EINTR) {
      const int error = errno;
      return absl::FailedPreconditionError(
          absl::StrCat("cannot lock ", path.string(), ": ", std::generic_category().message(error),
                       "; set HF_HOME to a folder on a file system with locks"));
    }
  }
}

absl::Status RepoCache::Link(std::string_view commit, std::string_view file, std::string_view etag) const {
  if (Has(commit, file)) return absl::OkStatus();
  const fs::path link = Snapshot(commit) / file;
  ABSL_RETURN_IF_ERROR(CreateParent(link));
  unlink(link.c_str());  // It may be there, and dangle.
  const fs::path target = Blob(etag).lexically_relative(link.parent_path());
  if (symlink(target.c_str(), link.c_str()) == 0 || errno == EEXIST) return absl::OkStatus();
  // Some network file systems have no links. There the snapshot holds the file itself.
  return Rename(Blob(etag), link);
}

PartialBlob::PartialBlob(const fs::path& blob) : blob_(blob), path_(blob.string() + ".incomplete") {}

absl::Status PartialBlob::Open(uint64_t full_size) {
  ABSL_ASSIGN_OR_RETURN(file_, OpenOrCreate(path_, O_RDWR | O_APPEND));
  std::vector<char> buffer(1 << 20);
  while (const ssize_t count = read(file_.get(), buffer.data(), buffer.size())) {
    if (count < 0) return WriteError(path_);
    hash_.Add({buffer.data(), static_cast<size_t>(count)});
    size_ += count;
  }
  if (size_ > full_size) {
    ABSL_RETURN_IF_ERROR(Clear());
  }

  // Some network file systems report no capacity at all.
  std::error_code error;
  const fs::space_info disk = fs::space(path_, error);
  if (error || disk.capacity == 0 || disk.available >= full_size - size_) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("it needs ", HumanBytes(full_size - size_), ", but ",
                                                   path_.parent_path().string(), " has ",
                                                   HumanBytes(disk.available), " free; ", kMakeRoom));
}

absl::Status PartialBlob::Append(std::string_view bytes) {
  ABSL_RETURN_IF_ERROR(WriteAll(file_, bytes, path_));
  hash_.Add(bytes);
  size_ += bytes.size();
  return absl::OkStatus();
}

absl::Status PartialBlob::Clear() {
  hash_.Finish();
  size_ = 0;
  return ftruncate(file_.get(), 0) == 0 ? absl::OkStatus() : WriteError(path_);
}

absl::Status PartialBlob::Publish() {
  // Nothing checks a blob again, so a crash must not leave its name without its bytes.
  if (fdatasync(file_.get()) != 0 && errno != EINVAL) return WriteError(path_);
  return Rename(path_, blob_);
}

}  // namespace baton::hub
