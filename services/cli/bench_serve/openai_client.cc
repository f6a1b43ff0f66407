#include "services/cli/bench_serve/openai_client.h"

#include <optional>
#include <utility>

#include "base/status.h"
#include "services/cli/bench_serve/stream_reader.h"

namespace baton::bench {
namespace {

constexpr size_t kMaxPlainBodyBytes = size_t{16} << 20;
constexpr double kListTimeoutSeconds = 30;
constexpr double kStopCheckSeconds = 0.1;

void AppendBounded(std::string& body, std::string_view piece) {
  if (body.size() < kMaxPlainBodyBytes) body += piece;
}

class PageHandler final : public ResponseHandler {
 public:
  explicit PageHandler(std::optional<absl::StatusOr<std::string>>& page) : page_(page) {}

  void OnBody(int /*http_status*/, std::string_view piece) override { AppendBounded(body_, piece); }

  void OnEnd(int http_status, const absl::Status& transport) override {
    if (!transport.ok()) {
      page_ = transport;
    } else if (http_status != 200) {
      page_ = HttpError(http_status, body_);
    } else {
      page_ = std::move(body_);
    }
  }

 private:
  std::optional<absl::StatusOr<std::string>>& page_;
  std::string body_;
};

class StreamHandler final : public ResponseHandler {
 public:
  StreamHandler(size_t id, bool keep_content, Reply& reply, std::vector<size_t>& ended)
      : id_(id), reply_(reply), ended_(ended), reader_(reply, keep_content) {}

  void OnBody(int http_status, std::string_view piece) override {
    http_status == 200 ? reader_.Read(piece, MonotonicSeconds()) : AppendBounded(error_body_, piece);
  }

  void OnEnd(int http_status, const absl::Status& transport) override {
    if (http_status != 0 && http_status != 200) {
      reply_.status = HttpError(http_status, error_body_);
    } else {
      if (transport.ok()) reader_.Read("\n", MonotonicSeconds());  // The last line may lack its end.
      reader_.End(transport);
    }
    ended_.push_back(id_);
  }

 private:
  const size_t id_;
  Reply& reply_;
  std::vector<size_t>& ended_;
  StreamReader reader_;
  std::string error_body_;
};

class OpenAiClient final : public Client {
 public:
  OpenAiClient(std::unique_ptr<HttpPool> pool, std::string route, const RequestSettings& settings)
      : pool_(std::move(pool)), route_(std::move(route)), writer_(settings) {}

  void Send(size_t id, const Request& request, Reply& reply) override {
    pool_->Start(id, route_, writer_.Write(request),
                 std::make_unique<StreamHandler>(id, request.keep_content, reply, ended_));
  }

  void Cancel(size_t id) override { pool_->Cancel(id); }

  void Poll(double deadline, std::vector<size_t>& ended) override {
    pool_->Poll(deadline);
    ended.insert(ended.end(), ended_.begin(), ended_.end());
    ended_.clear();
  }

 private:
  const std::unique_ptr<HttpPool> pool_;
  const std::string route_;
  const RequestWriter writer_;
  std::vector<size_t> ended_;
};

}  // namespace

absl::StatusOr<std::vector<ServedModel>> ListModels(HttpPool& pool,
                                                    const std::function<bool()>& stop_requested) {
  std::optional<absl::StatusOr<std::string>> page;
  pool.Start(0, "/v1/models", "", std::make_unique<PageHandler>(page));
  const double deadline = MonotonicSeconds() + kListTimeoutSeconds;
  for (double next_check = 0; !page; pool.Poll(next_check)) {
    const double now = MonotonicSeconds();
    if (now < next_check) continue;
    next_check = now + kStopCheckSeconds;
    if (!stop_requested() && now < deadline) continue;
    pool.Cancel(0);
    if (now < deadline) return absl::CancelledError("interrupted");
    return absl::UnavailableError(absl::StrCat("no answer in ", kListTimeoutSeconds, " seconds"));
  }
  ABSL_RETURN_IF_ERROR(page->status());
  std::vector<ServedModel> models = ReadModelList(**page);
  if (models.empty()) return absl::NotFoundError("it lists no model");
  return models;
}

std::unique_ptr<Client> NewOpenAiClient(std::unique_ptr<HttpPool> pool, std::string route,
                                        const RequestSettings& settings) {
  return std::make_unique<OpenAiClient>(std::move(pool), std::move(route), settings);
}

}  // namespace baton::bench
