// One repository's part of the Hugging Face cache, laid out as huggingface_hub lays it out:
//
//   models--OWNER--NAME/blobs/ETAG                 a file's bytes; ETAG.incomplete while they arrive
//   models--OWNER--NAME/snapshots/COMMIT/FILE      a relative link to its blob
//   models--OWNER--NAME/refs/REVISION              the commit that a branch or tag last meant
//   models--OWNER--NAME/.no_exist/COMMIT/FILE      marks a file that the commit lacks
//   .locks/models--OWNER--NAME/ETAG.lock           held by whoever writes that blob
//
// Every change is a rename or a new link, so that readers take no lock.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "base/sha256.h"

namespace baton::hub {

// Whether a name from a user or a server stays within the folder that it is joined to.
bool IsPlainRelativePath(std::string_view path);
bool IsCommitHash(std::string_view text);
bool IsSha256(std::string_view text);

// An open file, closed on destruction.
class Descriptor {
 public:
  explicit Descriptor(int value = -1) : value_(value) {}
  Descriptor(Descriptor&& other) noexcept : value_(std::exchange(other.value_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(value_, other.value_);
    return *this;
  }
  ~Descriptor();

  int get() const { return value_; }

 private:
  int value_;
};

class RepoCache {
 public:
  RepoCache(const std::filesystem::path& cache, std::string_view repo);

  std::filesystem::path Snapshot(std::string_view commit) const { return folder_ / "snapshots" / commit; }
  std::filesystem::path Blob(std::string_view etag) const { return folder_ / "blobs" / etag; }

  // False if the repository is there and this process may not add to it.
  bool AcceptsWrites() const;

  std::optional<std::string> FindCommit(std::string_view revision) const;
  absl::Status RecordCommit(std::string_view revision, std::string_view commit) const;

  bool Has(std::string_view commit, std::string_view file) const;
  bool IsKnownAbsent(std::string_view commit, std::string_view file) const;
  absl::Status RecordAbsent(std::string_view commit, std::string_view file) const;

  // Holds the lock until the descriptor closes, or its process dies. Calls `on_wait` first if it must wait.
  absl::StatusOr<Descriptor> LockBlob(std::string_view etag, const std::function<void()>& on_wait) const;
  // Makes a blob appear as a snapshot's file. The caller holds its lock.
  absl::Status Link(std::string_view commit, std::string_view file, std::string_view etag) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

// A blob that is being written, under its lock. What has been appended outlives the process, for the next to
// resume.
class PartialBlob {
 public:
  explicit PartialBlob(const std::filesystem::path& blob);

  // Takes up what an earlier process left. Fails if the disk cannot hold the rest of `full_size`.
  absl::Status Open(uint64_t full_size);
  absl::Status Append(std::string_view bytes);
  absl::Status Clear();

  uint64_t size() const { return size_; }
  // Of all the bytes so far. Only Clear or Publish may follow.
  std::string FinishSha256() { return hash_.FinishHex(); }
  absl::Status Publish();

 private:
  std::filesystem::path blob_;
  std::filesystem::path path_;
  Descriptor file_;
  uint64_t size_ = 0;
  Sha256 hash_;
};

}  // namespace baton::hub
