#include "engine/hub/remote_repo.h"

#include <algorithm>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <system_error>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "base/json.h"
#include "base/numbers.h"
#include "base/status.h"
#include "engine/hub/progress.h"

namespace baton::hub {
namespace {

constexpr int kMaxTries = 5;
constexpr absl::Duration kFirstPause = absl::Milliseconds(250);
constexpr int kBriefTimeoutSeconds = 3;
constexpr size_t kMaxListingBytes = 64 << 20;

// Repeats `attempt` while it is Unavailable, with pauses that double. A try that `made_progress` starts the
// count again, so that a large file arrives over a link that breaks often.
absl::Status Retry(const std::function<absl::Status()>& attempt,
                   const std::function<bool()>& made_progress = {}) {
  for (int tries = 1;; ++tries) {
    absl::Status status = attempt();
    if (!absl::IsUnavailable(status)) return status;
    if (made_progress && made_progress()) tries = 1;
    if (tries == kMaxTries) {
      return absl::UnavailableError(
          absl::StrCat(status.message(), "; gave up after ", kMaxTries,
                       " tries; check the network, HF_ENDPOINT and the proxy variables"));
    }
    absl::SleepFor(kFirstPause * (1 << (tries - 1)));
  }
}

absl::Status ExplainRefusal(const HttpResponse& response, const Settings& settings, std::string_view repo) {
  const std::string_view host = HostOf(settings.endpoint);
  const std::string_view reason = response.Header("x-error-code");
  const std::string answer = absl::StrCat(host, " answered HTTP ", response.code);
  const std::string_view use_token = settings.token.empty() ? "set HF_TOKEN to a token that may read it"
                                                            : "check that your token may read it";
  if (reason == "GatedRepo") {
    return absl::PermissionDeniedError(
        absl::StrCat("the model is gated; ask for access at https://", host, "/", repo, ", and ", use_token));
  }
  if (reason == "RevisionNotFound") return absl::NotFoundError("it has no such revision; check --revision");
  if (reason == "EntryNotFound") return absl::NotFoundError("the repository has no such file");
  // The hub answers alike for what is absent and what is private.
  if (response.code == 401 || response.code == 403 || response.code == 404) {
    return absl::NotFoundError(absl::StrCat("there is no such folder here, and ", answer,
                                            "; check the spelling, and if the model is private, ",
                                            use_token));
  }
  if (response.code == 408 || response.code == 429 || response.code >= 500)
    return absl::UnavailableError(answer);
  return absl::FailedPreconditionError(answer);
}

// Null unless `object` is an object with such a member.
const Json& Member(const Json& object, std::string_view key) {
  static const Json* const kNull = new Json;
  const auto member = object.find(key);
  return member == object.end() ? *kNull : *member;
}

std::string TextOf(const Json& value) { return value.is_string() ? value.get<std::string>() : ""; }

absl::StatusOr<Listing> ParseListing(std::string_view text, std::string_view host) {
  const Json json = ParseJson(text).value_or(Json());
  Listing listing{.commit = TextOf(Member(json, "sha"))};
  const Json& files = Member(json, "siblings");
  if (!IsCommitHash(listing.commit) || !files.is_array()) {
    return absl::FailedPreconditionError(absl::StrCat(
        host, " did not answer as a Hugging Face hub does; check HF_ENDPOINT and the proxy variables"));
  }
  for (const Json& file : files) listing.files.insert(TextOf(Member(file, "rfilename")));
  return listing;
}

// An ETag is quoted, and may be marked weak. It becomes a file's name.
std::string PlainEtag(std::string_view header) {
  const std::string etag = absl::StrReplaceAll(header, {{"W/", ""}, {"\"", ""}});
  return IsPlainRelativePath(etag) && etag.find('/') == std::string::npos ? etag : "";
}

}  // namespace

RemoteRepo::RemoteRepo(const Settings& settings, std::string_view name)
    : settings_(settings), name_(name), http_(settings) {}

absl::StatusOr<HttpResponse> RemoteRepo::Send(const HttpRequest& request) {
  ABSL_ASSIGN_OR_RETURN(HttpResponse response, http_.Send(request));
  if (response.code >= 400) return ExplainRefusal(response, settings_, name_);
  return response;
}

absl::StatusOr<Listing> RemoteRepo::List(std::string_view revision, bool brief) {
  std::string body;
  const int timeout = settings_.metadata_timeout_seconds;
  const HttpRequest request{
      .url = absl::StrCat(settings_.endpoint, "/api/models/", name_, "/revision/", EscapeUrl(revision)),
      .timeout_seconds = brief ? std::min(timeout, kBriefTimeoutSeconds) : timeout,
      .receive = [&](const HttpResponse& /*response*/, std::string_view bytes) {
        body += bytes;
        return body.size() <= kMaxListingBytes
                   ? absl::OkStatus()
                   : absl::OutOfRangeError("its list of files is over " + HumanBytes(kMaxListingBytes));
      }};
  const auto attempt = [&] {
    body.clear();
    return Send(request).status();
  };
  ABSL_RETURN_IF_ERROR(brief ? attempt() : Retry(attempt));
  return ParseListing(body, HostOf(settings_.endpoint));
}

// The hub describes a large file in its redirect, since the store behind it has ETags of its own.
absl::StatusOr<RemoteRepo::FileInfo> RemoteRepo::Describe(const std::string& url) {
  std::string etag;
  std::string size;
  const auto take_linked = [&](const HttpResponse& response) {
    if (etag.empty()) etag = response.Header("x-linked-etag");
    if (size.empty()) size = response.Header("x-linked-size");
    return etag.empty() || size.empty();
  };
  const HttpRequest request{
      .url = url, .timeout_seconds = settings_.metadata_timeout_seconds, .follow = take_linked};
  ABSL_RETURN_IF_ERROR(Retry([&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const HttpResponse response, Send(request));
    take_linked(response);
    if (etag.empty()) etag = response.Header("etag");
    if (size.empty()) size = response.Header("content-length");
    return absl::OkStatus();
  }));

  FileInfo info{.url = url, .etag = PlainEtag(etag)};
  if (info.etag.empty() || !absl::SimpleAtoi(size, &info.size)) {
    return absl::FailedPreconditionError(absl::StrCat(
        HostOf(url), " gave no usable ETag and size; check HF_ENDPOINT and the proxy variables"));
  }
  return info;
}

absl::Status RemoteRepo::Download(std::string_view commit, std::string_view file, const RepoCache& cache) {
  ABSL_ASSIGN_OR_RETURN(
      const FileInfo info,
      Describe(absl::StrCat(settings_.endpoint, "/", name_, "/resolve/", commit, "/", EscapeUrl(file, "/"))));
  const auto announce_wait = [&] {
    if (!settings_.show_progress || info.size < Progress::kSmallestShownBytes) return;
    absl::FPrintF(stderr, "Waiting for another process to download %s\n", file);
  };
  ABSL_ASSIGN_OR_RETURN(const Descriptor lock, cache.LockBlob(info.etag, announce_wait));
  if (cache.Has(commit, file)) return absl::OkStatus();
  std::error_code absent;
  if (std::filesystem::file_size(cache.Blob(info.etag), absent) != info.size) {
    ABSL_RETURN_IF_ERROR(DownloadBlob(file, info, cache));
  }
  return cache.Link(commit, file, info.etag);
}

absl::Status RemoteRepo::DownloadBlob(std::string_view file, const FileInfo& info, const RepoCache& cache) {
  PartialBlob blob(cache.Blob(info.etag));
  ABSL_RETURN_IF_ERROR(blob.Open(info.size));
  // The bad bytes may be those that an earlier process left, so one mismatch earns one download from the
  // start.
  for (bool is_last_try = false;; is_last_try = true) {
    ABSL_RETURN_IF_ERROR(ReceiveRest(file, info, blob));
    const std::string digest = blob.FinishSha256();
    if (!IsSha256(info.etag) || digest == info.etag) return blob.Publish();
    ABSL_RETURN_IF_ERROR(blob.Clear());
    if (is_last_try) {
      return absl::DataLossError(absl::StrCat("it arrived corrupt twice: its SHA-256 is ", digest, ", not ",
                                              info.etag, "; check any proxy or mirror"));
    }
  }
}

absl::Status RemoteRepo::ReceiveRest(std::string_view file, const FileInfo& info, PartialBlob& blob) {
  Progress progress(std::string(file), blob.size(), info.size, settings_.show_progress);
  const auto attempt = [&]() -> absl::Status {
    if (blob.size() == info.size) return absl::OkStatus();
    bool is_first_piece = true;
    const auto receive = [&](const HttpResponse& response, std::string_view bytes) -> absl::Status {
      const bool ignored_range = std::exchange(is_first_piece, false) && response.code != 206;
      if (ignored_range) {
        ABSL_RETURN_IF_ERROR(blob.Clear());
      }
      if (blob.size() + bytes.size() > info.size) {
        ABSL_RETURN_IF_ERROR(blob.Clear());
        return absl::UnavailableError(absl::StrCat("the server sent more than its ", info.size, " bytes"));
      }
      ABSL_RETURN_IF_ERROR(blob.Append(bytes));
      progress.Update(blob.size());
      return absl::OkStatus();
    };
    ABSL_RETURN_IF_ERROR(Send({info.url, settings_.download_timeout_seconds, blob.size(), receive}).status());
    if (blob.size() == info.size) return absl::OkStatus();
    return absl::UnavailableError(
        absl::StrCat("the server sent ", blob.size(), " of its ", info.size, " bytes"));
  };
  uint64_t furthest = blob.size();
  return Retry(attempt,
               [&] { return std::exchange(furthest, std::max(furthest, blob.size())) < blob.size(); });
}

absl::StatusOr<std::set<std::string>> ReadShardNames(const std::filesystem::path& index) {
  ABSL_ASSIGN_OR_RETURN(const Json json, ReadJsonFile(index));
  std::set<std::string> names;
  for (const Json& file : Member(json, "weight_map")) {
    const std::string name = TextOf(file);
    if (!IsPlainRelativePath(name)) {
      return InvalidArgument(index.string(), " names \"", absl::CEscape(name),
                             "\", which is outside its folder");
    }
    names.insert(name);
  }
  if (names.empty()) return InvalidArgument(index.string(), " has no weight_map");
  return names;
}

}  // namespace baton::hub
