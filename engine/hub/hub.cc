#include "engine/hub/hub.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <system_error>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/log/log.h"
#include "absl/strings/ascii.h"
#include "base/status.h"
#include "engine/hub/cache.h"
#include "engine/hub/remote_repo.h"
#include "engine/hub/settings.h"

namespace baton {
namespace hub {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kConfig = "config.json";
constexpr std::string_view kTokenizer = "tokenizer.json";
constexpr std::string_view kSingleFile = "model.safetensors";
constexpr std::string_view kIndex = "model.safetensors.index.json";
constexpr std::string_view kAdapterConfig = "adapter_config.json";
constexpr std::string_view kAdapterWeights = "adapter_model.safetensors";

// The config comes last, so that an interrupted download never looks like a model that lacks the rest.
constexpr auto kMetadataFiles = std::to_array<std::string_view>(
    {"generation_config.json", "hf_quant_config.json", "tokenizer_config.json", "special_tokens_map.json",
     "chat_template.jinja", "chat_template.json", "additional_chat_templates/tool_use.jinja", kTokenizer,
     kConfig});

// What a revision means to this process.
struct Resolution {
  std::string commit;
  std::optional<Listing> listing;  // Unset if the cache must serve alone,
  absl::Status why_cache_only;     // and then this says why.
};

// "name" or "owner/name", by the hub's rules.
bool IsRepoName(std::string_view name) {
  const auto is_allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.' || c == '/';
  };
  return IsPlainRelativePath(name) && std::ranges::all_of(name, is_allowed) &&
         std::ranges::count(name, '/') <= 1 && !name.starts_with('.');
}

absl::Status ExplainBadName(std::string_view name) {
  if (name.empty()) return InvalidArgument("the model's name is empty; give a folder or a Hugging Face name");
  if (name.find("://") != std::string_view::npos) {
    return InvalidArgument("model ", name,
                           " is a URL; give a folder, or a Hugging Face name such as owner/model");
  }
  return absl::NotFoundError(absl::StrCat(
      "model folder ", name, " does not exist, and that is not a Hugging Face name such as owner/model"));
}

absl::Status ExplainNoSafetensors(const Listing& listing) {
  const auto other = std::ranges::find_if(listing.files, [](std::string_view name) {
    return name.starts_with("pytorch_model") || name.ends_with(".gguf") || name.ends_with(".safetensors");
  });
  return absl::NotFoundError(
      absl::StrCat("it has neither ", kSingleFile, " nor ", kIndex,
                   other == listing.files.end() ? "" : ", only files such as " + *other,
                   "; choose a copy of the model in transformers' safetensors format"));
}

class Fetcher {
 public:
  Fetcher(const Settings& settings, std::string_view repo, std::string_view revision)
      : settings_(settings),
        repo_(repo),
        revision_(revision),
        cache_(settings.cache, repo),
        remote_(settings, repo) {}

  absl::StatusOr<fs::path> Fetch(ModelFiles files) {
    if (files == ModelFiles::kAdapter) return FetchAdapter();
    ABSL_ASSIGN_OR_RETURN(resolution_, ResolveOncePerProcess());
    ABSL_RETURN_IF_ERROR(resolution_.listing ? DownloadMetadata(*resolution_.listing)
                                             : CheckCachedMetadata());
    if (files == ModelFiles::kWeights) {
      ABSL_RETURN_IF_ERROR(FetchWeights());
    }
    return cache_.Snapshot(resolution_.commit);
  }

 private:
  // Resolved each time, since a running worker may be told to load a newer commit.
  absl::StatusOr<fs::path> FetchAdapter() {
    ABSL_ASSIGN_OR_RETURN(resolution_, Resolve(kAdapterConfig));
    for (const std::string_view file : {kAdapterWeights, kAdapterConfig}) {
      if (resolution_.listing && !resolution_.listing->files.contains(file)) {
        return absl::NotFoundError(
            absl::StrCat("it has no ", file, "; choose a PEFT adapter in safetensors"));
      }
      ABSL_RETURN_IF_ERROR(Require(file));
    }
    if (resolution_.listing) RecordCommit();
    return cache_.Snapshot(resolution_.commit);
  }

  absl::StatusOr<Resolution> ResolveOncePerProcess() {
    static std::mutex mutex;
    static absl::NoDestructor<std::map<std::array<std::string, 3>, Resolution>> resolved;
    const std::scoped_lock lock(mutex);
    const std::array key = {settings_.cache.string(), repo_, revision_};
    if (const auto earlier = resolved->find(key); earlier != resolved->end()) return earlier->second;
    ABSL_ASSIGN_OR_RETURN(Resolution resolution, Resolve(kConfig));
    return (*resolved)[key] = std::move(resolution);
  }

  // A cached snapshot counts only if it has `last_file`.
  absl::StatusOr<Resolution> Resolve(std::string_view last_file) {
    std::optional<std::string> cached = cache_.FindCommit(revision_);
    if (cached && !cache_.Has(*cached, last_file)) cached.reset();

    if (settings_.offline || (cached && !cache_.AcceptsWrites())) {
      const absl::Status why = absl::FailedPreconditionError(
          settings_.offline ? "HF_HUB_OFFLINE is set; unset it to download" : "the cache is read-only");
      if (!cached) return NotCached(absl::StrCat("revision ", revision_), why);
      return Resolution{.commit = *cached, .why_cache_only = why};
    }
    const absl::StatusOr<Listing> listing = remote_.List(revision_, /*brief=*/cached.has_value());
    if (listing.ok()) return Resolution{.commit = listing->commit, .listing = *listing};
    if (!cached) return listing.status();
    LOG(WARNING) << "using the cached copy of " << repo_ << ": " << listing.status().message();
    return Resolution{.commit = *cached, .why_cache_only = listing.status()};
  }

  absl::Status DownloadMetadata(const Listing& listing) {
    if (!listing.files.contains(kConfig)) {
      return absl::NotFoundError("it has no config.json; choose a copy of the model in transformers' format");
    }
    for (const std::string_view file : kMetadataFiles) {
      if (listing.files.contains(file)) {
        ABSL_RETURN_IF_ERROR(Require(file));
      } else {
        cache_.RecordAbsent(listing.commit, file).IgnoreError();
      }
    }
    RecordCommit();
    return absl::OkStatus();
  }

  // This run needs no record, and a cache that users share may refuse one.
  void RecordCommit() {
    const absl::Status recorded = cache_.RecordCommit(revision_, resolution_.commit);
    LOG_IF(WARNING, !recorded.ok()) << repo_ << " will not be found offline: " << recorded.message();
  }

  // Other tools fetch single files and mark no absences, so a missing optional file proves nothing.
  absl::Status CheckCachedMetadata() {
    return cache_.IsKnownAbsent(resolution_.commit, kTokenizer) ? absl::OkStatus() : Require(kTokenizer);
  }

  absl::Status FetchWeights() {
    const std::optional<Listing>& listing = resolution_.listing;
    const auto exists = [&](std::string_view file) {
      return listing ? listing->files.contains(file) : cache_.Has(resolution_.commit, file);
    };
    if (exists(kSingleFile)) return Require(kSingleFile);
    if (!exists(kIndex)) {
      return listing ? ExplainNoSafetensors(*listing) : NotCached("its weights", resolution_.why_cache_only);
    }
    ABSL_RETURN_IF_ERROR(Require(kIndex));
    ABSL_ASSIGN_OR_RETURN(const std::set<std::string> shards,
                          ReadShardNames(cache_.Snapshot(resolution_.commit) / kIndex));
    for (const std::string& shard : shards) ABSL_RETURN_IF_ERROR(Require(shard));
    return absl::OkStatus();
  }

  absl::Status Require(std::string_view file) {
    if (cache_.Has(resolution_.commit, file)) return absl::OkStatus();
    if (!resolution_.listing) return NotCached(file, resolution_.why_cache_only);
    return WithContext(remote_.Download(resolution_.commit, file, cache_),
                       absl::StrCat("cannot download ", file));
  }

  absl::Status NotCached(std::string_view what, const absl::Status& why) const {
    return {why.code(), absl::StrCat("the cache in ", settings_.cache.string(), " lacks ", what, ", and ",
                                     why.message())};
  }

  const Settings& settings_;
  const std::string repo_;
  const std::string revision_;
  const RepoCache cache_;
  RemoteRepo remote_;
  Resolution resolution_;
};

}  // namespace
}  // namespace hub

absl::StatusOr<std::filesystem::path> FetchModel(std::string_view name_or_folder, std::string_view revision,
                                                 ModelFiles files) {
  std::filesystem::path local = hub::ExpandHome(name_or_folder);
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(local, error);
  if (std::filesystem::is_directory(status)) return local;
  if (std::filesystem::exists(status)) {
    return InvalidArgument("model ", name_or_folder, " is a file; give the folder that holds ",
                           files == ModelFiles::kAdapter ? hub::kAdapterConfig : hub::kConfig);
  }
  if (!hub::IsRepoName(name_or_folder)) {
    if (std::filesystem::status_known(status)) return hub::ExplainBadName(name_or_folder);
    return absl::ErrnoToStatus(error.value(), absl::StrCat("cannot open model folder ", name_or_folder));
  }

  if (revision.empty()) revision = "main";
  if (!hub::IsPlainRelativePath(revision)) {
    return InvalidArgument("--revision is \"", revision, "\", but must be a branch, a tag or a commit");
  }
  ABSL_ASSIGN_OR_RETURN(const hub::Settings settings, hub::Settings::FromEnvironment());
  absl::StatusOr<std::filesystem::path> folder =
      hub::Fetcher(settings, name_or_folder, revision).Fetch(files);
  if (folder.ok()) return folder;
  const std::string at_revision = revision == "main" ? "" : absl::StrCat(" at ", revision);
  return WithContext(folder.status(), absl::StrCat("model ", name_or_folder, at_revision));
}

}  // namespace baton
