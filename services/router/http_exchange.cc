#include "services/router/http_exchange.h"

#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "services/router/generation/router_metrics.h"

namespace baton::router {
namespace {

constexpr const char* kRequestIdHeader = "X-Request-Id";

// Sends nothing before the first token, so that an error until then has its own HTTP status.
class StreamSink final : public GenerationSink {
 public:
  StreamSink(HttpExchange exchange, std::unique_ptr<ReplyEncoder> writer)
      : exchange_(std::move(exchange)), writer_(std::move(writer)) {}

  void OnDelta(ChoiceDelta delta, const Progress& progress) override {
    events_.clear();
    writer_->AppendEvents(delta, progress, events_);
    if (std::exchange(started_, true)) {
      if (!events_.empty()) exchange_.responder().Write(events_);
    } else {
      exchange_.StartEventStream(std::exchange(events_, {}));
    }
    if (progress.finished) exchange_.responder().Finish();
  }

  void OnError(const absl::Status& error) override {
    if (!started_) return exchange_.Fail(error);
    exchange_.responder().Write(writer_->FailureEvents(HttpStatus(error.code()), error.message()));
    exchange_.responder().Finish();
  }

 private:
  HttpExchange exchange_;
  std::unique_ptr<ReplyEncoder> writer_;
  std::string events_;  // Kept for its capacity.
  bool started_ = false;
};

class WholeReplySink final : public GenerationSink, public std::enable_shared_from_this<WholeReplySink> {
 public:
  WholeReplySink(HttpExchange exchange, std::unique_ptr<ReplyEncoder> writer, Generator& generator)
      : exchange_(std::move(exchange)), writer_(std::move(writer)), generator_(generator) {}

  void OnDelta(ChoiceDelta delta, const Progress& progress) override {
    if (delta.index >= std::ssize(choices_)) choices_.resize(delta.index + 1);
    ChoiceDelta& whole = choices_[delta.index];
    Merge(std::move(delta), whole);
    if (!progress.finished) return;
    // With logprobs it can run to many megabytes, which no stream should wait for.
    generator_.OffloadReply([self = shared_from_this(), progress] {
      self->exchange_.Reply(JsonResponse(self->writer_->WholeReply(self->choices_, progress)));
    });
  }

  void OnError(const absl::Status& error) override { exchange_.Fail(error); }

 private:
  HttpExchange exchange_;
  std::unique_ptr<ReplyEncoder> writer_;
  Generator& generator_;
  std::vector<ChoiceDelta> choices_;
};

}  // namespace

HttpResponse JsonResponse(std::string body) {
  return {.content_type = "application/json", .body = std::move(body)};
}

HttpResponse ErrorResponse(std::string_view path, int status, std::string_view message) {
  HttpResponse response = JsonResponse(ErrorBodyFor(path, status, message));
  response.status = status;
  if (status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (status == 429) response.headers.emplace_back("Retry-After", "1");
  return response;
}

HttpExchange::HttpExchange(const HttpRequest& request, HttpHeaders headers,
                           std::shared_ptr<HttpResponder> responder)
    : path_(request.path),
      request_id_(ChooseRequestId(request.Header(kRequestIdHeader))),
      headers_(std::move(headers)),
      responder_(std::move(responder)) {}

void HttpExchange::Reply(HttpResponse response) const { responder_->Reply(Mark(std::move(response))); }

void HttpExchange::Fail(const absl::Status& error) const {
  Reply(ErrorResponse(path_, HttpStatus(error.code()), error.message()));
}

void HttpExchange::StartEventStream(std::string first_events) const {
  // nginx would otherwise hold events back until its buffer is full.
  responder_->StartStream(Mark({.content_type = "text/event-stream; charset=utf-8",
                                .body = std::move(first_events),
                                .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}}}));
}

HttpResponse HttpExchange::Mark(HttpResponse response) const {
  response.headers.emplace_back(kRequestIdHeader, request_id_);
  response.headers.insert(response.headers.end(), headers_.begin(), headers_.end());
  return response;
}

std::shared_ptr<GenerationSink> NewHttpSink(HttpExchange exchange, const HttpCall& call,
                                            const ServedModel& model, Generator& generator) {
  std::unique_ptr<ReplyEncoder> writer =
      call.new_encoder(model, exchange.request_id(), absl::ToUnixSeconds(absl::Now()));
  if (call.stream) return std::make_shared<StreamSink>(std::move(exchange), std::move(writer));
  return std::make_shared<WholeReplySink>(std::move(exchange), std::move(writer), generator);
}

}  // namespace baton::router
