#include "services/router/telemetry/collector.h"

#include <curl/curl.h>
#include <grpcpp/grpcpp.h>

#include <string>
#include <utility>

#include "absl/time/clock.h"
#include "base/file.h"
#include "base/status.h"
#include "engine/hub/settings.h"
#include "opentelemetry/otlp_traces.grpc.pb.h"
#include "services/common/grpc_server.h"
#include "services/router/telemetry/otlp_messages.h"

namespace baton::router {
namespace {

constexpr size_t kMaxReplyBytes = 1 << 20;
constexpr int kMaxReconnectBackoffMs = 2000;

class GrpcCollector final : public Collector {
 public:
  explicit GrpcCollector(OtlpSettings settings) : settings_(std::move(settings)) {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, kMaxReconnectBackoffMs);
    const auto credentials =
        settings_.tls
            ? grpc::SslCredentials({.pem_root_certs = ReadTextFile(settings_.authorities).value_or("")})
            : grpc::InsecureChannelCredentials();
    stub_ = otlp::TraceService::NewStub(
        grpc::CreateCustomChannel("dns:///" + settings_.address, credentials, arguments));
  }

  absl::StatusOr<int64_t> Export(std::span<const RequestRecord> records,
                                 const std::stop_token& stop) override {
    grpc::ClientContext context;
    context.set_deadline(absl::ToChronoTime(absl::Now() + settings_.timeout));
    for (const auto& [name, value] : settings_.headers) context.AddMetadata(name, value);
    const std::stop_callback cancel(stop, [&context] { context.TryCancel(); });
    otlp::ExportTraceServiceResponse reply;
    ABSL_RETURN_IF_ERROR(
        FromGrpcStatus(stub_->Export(&context, ToOtlp(records, settings_.resource), &reply)));
    return reply.partial_success().rejected_spans();
  }

 private:
  const OtlpSettings settings_;
  std::unique_ptr<otlp::TraceService::Stub> stub_;
};

class HttpCollector final : public Collector {
 public:
  explicit HttpCollector(OtlpSettings settings) : settings_(std::move(settings)) {
    AddHeader("Content-Type: application/x-protobuf");
    AddHeader("Expect:");  // Or libcurl would ask before it sends a large body.
    for (const auto& [name, value] : settings_.headers) AddHeader(absl::StrCat(name, ": ", value));
    const std::string url =
        absl::StrCat(settings_.tls ? "https://" : "http://", settings_.address, settings_.path);
    CURL* curl = curl_.get();
    curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers_.get());
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "baton");
    curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, absl::ToInt64Milliseconds(settings_.timeout));
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Receive);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, ShouldStop);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    if (!settings_.authorities.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, settings_.authorities.c_str());
  }

  absl::StatusOr<int64_t> Export(std::span<const RequestRecord> records,
                                 const std::stop_token& stop) override {
    const std::string body = ToOtlp(records, settings_.resource).SerializeAsString();
    std::string reply_bytes;
    CURL* curl = curl_.get();
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(body.size()));
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.data());
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &reply_bytes);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &stop);
    if (const CURLcode code = curl_easy_perform(curl); code != CURLE_OK) {
      const bool unreached = code == CURLE_COULDNT_CONNECT || code == CURLE_COULDNT_RESOLVE_HOST;
      return absl::Status(unreached ? absl::StatusCode::kUnavailable : absl::StatusCode::kUnknown,
                          curl_easy_strerror(code));
    }
    long status = 0;  // NOLINT(google-runtime-int): libcurl's type.
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    if (status / 100 != 2) {
      const bool busy = status == 429 || (status >= 502 && status <= 504);
      return absl::Status(busy ? absl::StatusCode::kUnavailable : absl::StatusCode::kUnknown,
                          absl::StrCat("it answers HTTP ", status));
    }
    otlp::ExportTraceServiceResponse reply;
    return reply.ParseFromString(reply_bytes) ? reply.partial_success().rejected_spans() : 0;
  }

 private:
  static size_t Receive(char* bytes, size_t /*one*/, size_t size, std::string* reply) {
    if (reply->size() < kMaxReplyBytes) reply->append(bytes, size);
    return size;
  }

  // Called about once a second.
  static int ShouldStop(const std::stop_token* stop, curl_off_t /*to_receive*/, curl_off_t /*received*/,
                        curl_off_t /*to_send*/, curl_off_t /*sent*/) {
    return stop->stop_requested() ? 1 : 0;
  }

  void AddHeader(const std::string& line) {
    headers_.reset(curl_slist_append(headers_.release(), line.c_str()));
  }

  const OtlpSettings settings_;
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_{nullptr, curl_slist_free_all};
  std::unique_ptr<CURL, void (*)(CURL*)> curl_{curl_easy_init(), curl_easy_cleanup};
};

}  // namespace

std::unique_ptr<Collector> Collector::Create(OtlpSettings settings) {
  // The libraries' own defaults are paths on the machine that built them.
  const absl::StatusOr<hub::Settings> system = hub::Settings::FromEnvironment();
  if (settings.authorities.empty() && system.ok()) settings.authorities = system->ca_file;
  if (settings.protocol == OtlpSettings::Protocol::kGrpc)
    return std::make_unique<GrpcCollector>(std::move(settings));
  return std::make_unique<HttpCollector>(std::move(settings));
}

}  // namespace baton::router
