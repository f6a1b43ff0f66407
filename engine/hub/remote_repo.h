// One repository on the hub: what it holds, and how its files reach the cache.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "engine/hub/cache.h"
#include "engine/hub/http.h"
#include "engine/hub/settings.h"

namespace baton::hub {

struct Listing {
  std::string commit;
  std::set<std::string, std::less<>> files;
};

class RemoteRepo {
 public:
  // `settings` must outlive the object.
  RemoteRepo(const Settings& settings, std::string_view name);

  // One request, if all goes well. A caller that can do without the answer sets `brief`, for one short try.
  absl::StatusOr<Listing> List(std::string_view revision, bool brief);

  // Adds the file to the commit's snapshot. Transfers only bytes that no process has put in the cache before.
  absl::Status Download(std::string_view commit, std::string_view file, const RepoCache& cache);

 private:
  struct FileInfo {
    std::string url;
    std::string etag;  // The SHA-256 of a large file, and Git's id for a small one.
    uint64_t size = 0;
  };

  // Turns the hub's refusals into errors that say what to do.
  absl::StatusOr<HttpResponse> Send(const HttpRequest& request);
  absl::StatusOr<FileInfo> Describe(const std::string& url);
  absl::Status DownloadBlob(std::string_view file, const FileInfo& info, const RepoCache& cache);
  absl::Status ReceiveRest(std::string_view file, const FileInfo& info, PartialBlob& blob);

  const Settings& settings_;
  std::string name_;
  HttpClient http_;
};

// The files that a model.safetensors.index.json names.
absl::StatusOr<std::set<std::string>> ReadShardNames(const std::filesystem::path& index);

}  // namespace baton::hub
