#include "engine/hub/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <initializer_list>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "base/file.h"
#include "base/status.h"

namespace baton::hub {
namespace {

namespace fs = std::filesystem;

// The value of the first of these that is set and not empty.
std::optional<std::string> Variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
    if (value != nullptr && *value != '\0') return value;
  }
  return std::nullopt;
}

fs::path PathVariable(std::initializer_list<const char*> names, const fs::path& fallback) {
  const std::optional<std::string> value = Variable(names);
  return value ? ExpandHome(*value) : fallback;
}

bool FlagVariable(std::initializer_list<const char*> names) {
  const std::string value = absl::AsciiStrToLower(Variable(names).value_or(""));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

absl::StatusOr<int> SecondsVariable(const char* name, int fallback) {
  constexpr double kLongest = 3600;
  const std::optional<std::string> value = Variable({name});
  if (!value) return fallback;
  double seconds = 0;
  if (!absl::SimpleAtod(*value, &seconds) || std::isnan(seconds) || seconds <= 0) {
    return InvalidArgument(name, " is \"", *value, "\", but must be a number of seconds above 0");
  }
  return static_cast<int>(std::ceil(std::min(seconds, kLongest)));
}

fs::path HomeFolder() {
  if (const std::optional<std::string> home = Variable({"HOME"})) return *home;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> buffer{};
  getpwuid_r(getuid(), &entry, buffer.data(), buffer.size(), &found);
  return found != nullptr ? found->pw_dir : "/";
}

absl::StatusOr<std::string> FindToken(const fs::path& hf_home) {
  if (FlagVariable({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
  const fs::path file = PathVariable({"HF_TOKEN_PATH"}, hf_home / "token");
  const std::optional<std::string> variable = Variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  std::string token = variable ? *variable : ReadTextFile(file).value_or("");
  absl::StripAsciiWhitespace(&token);
  if (!std::ranges::all_of(token, absl::ascii_isgraph)) {
    return InvalidArgument(variable ? "HF_TOKEN" : file.string(), " must hold one token and nothing else");
  }
  return token;
}

// The path that is built into libcurl is that of the machine that built it, so it comes last.
void FindCertificates(Settings& settings) {
  settings.ca_file = Variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}).value_or("");
  settings.ca_folder = Variable({"SSL_CERT_DIR"}).value_or("");
  if (!settings.ca_file.empty()) return;
  for (const char* store : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                            "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (access(store, R_OK) != 0) continue;
    settings.ca_file = store;
    return;
  }
}

}  // namespace

fs::path ExpandHome(std::string_view path) {
  if (path == "~") return HomeFolder();
  return path.starts_with("~/") ? HomeFolder() / path.substr(2) : fs::path(path);
}

absl::StatusOr<Settings> Settings::FromEnvironment() {
  const fs::path hf_home =
      PathVariable({"HF_HOME"}, PathVariable({"XDG_CACHE_HOME"}, HomeFolder() / ".cache") / "huggingface");
  Settings settings;
  settings.cache = PathVariable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hf_home / "hub");
  settings.offline = FlagVariable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
  settings.show_progress = !FlagVariable({"HF_HUB_DISABLE_PROGRESS_BARS"});
  ABSL_ASSIGN_OR_RETURN(settings.token, FindToken(hf_home));
  ABSL_ASSIGN_OR_RETURN(settings.metadata_timeout_seconds, SecondsVariable("HF_HUB_ETAG_TIMEOUT", 10));
  ABSL_ASSIGN_OR_RETURN(settings.download_timeout_seconds, SecondsVariable("HF_HUB_DOWNLOAD_TIMEOUT", 10));

  settings.endpoint = Variable({"HF_ENDPOINT"}).value_or("https://huggingface.co");
  if (!settings.endpoint.starts_with("https://") && !settings.endpoint.starts_with("http://")) {
    return InvalidArgument("HF_ENDPOINT is \"", settings.endpoint,
                           "\", but must start with https:// or http://");
  }
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();

  // libcurl reads every proxy variable but this one.
  if (settings.endpoint.starts_with("http://") && !Variable({"http_proxy"})) {
    settings.proxy = Variable({"HTTP_PROXY"}).value_or("");
  }
  FindCertificates(settings);
  return settings;
}

}  // namespace baton::hub
