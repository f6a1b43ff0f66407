#include "services/common/http_outbox.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"

namespace baton {
namespace {

std::string_view ReasonPhrase(int status) {
  constexpr std::pair<int, std::string_view> kPhrases[] = {
      {200, "OK"},
      {204, "No Content"},
      {400, "Bad Request"},
      {401, "Unauthorized"},
      {404, "Not Found"},
      {405, "Method Not Allowed"},
      {408, "Request Timeout"},
      {413, "Content Too Large"},
      {429, "Too Many Requests"},
      {431, "Request Header Fields Too Large"},
      {500, "Internal Server Error"},
      {501, "Not Implemented"},
      {503, "Service Unavailable"},
      {504, "Gateway Timeout"},
  };
  const auto* found = std::ranges::find(kPhrases, status, &std::pair<int, std::string_view>::first);
  return found == std::end(kPhrases) ? "" : found->second;
}

// Values may echo a client's text, so control characters are dropped: a line break would start a new header.
void AppendHeader(std::string& head, std::string_view name, std::string_view value) {
  absl::StrAppend(&head, name, ": ");
  for (const char c : value) {
    if (static_cast<unsigned char>(c) >= ' ' && c != '\x7f') head += c;
  }
  head += "\r\n";
}

// With no `length`, the head of a stream.
std::string SerializeHead(const HttpResponse& response, const HttpFraming& framing,
                          std::optional<size_t> length) {
  std::string head = absl::StrCat("HTTP/1.1 ", response.status, " ", ReasonPhrase(response.status), "\r\n");
  if (!response.content_type.empty()) AppendHeader(head, "Content-Type", response.content_type);
  for (const auto& [name, value] : response.headers) AppendHeader(head, name, value);
  if (length && response.status != 204) AppendHeader(head, "Content-Length", absl::StrCat(*length));
  if (!length && framing.chunked) AppendHeader(head, "Transfer-Encoding", "chunked");
  AppendHeader(head, "Connection", framing.keep_alive ? "keep-alive" : "close");
  return head + "\r\n";
}

}  // namespace

std::string SerializeResponse(const HttpResponse& response, const HttpFraming& framing) {
  std::string bytes = SerializeHead(response, framing, response.body.size());
  if (!framing.head_only && response.status != 204) bytes += response.body;
  return bytes;
}

// A callback may own anything, this responder included, so each is run and destroyed outside the lock.
class HttpOutbox::Responder final : public HttpResponder {
 public:
  Responder(std::shared_ptr<HttpOutbox> outbox, HttpResponse unanswered)
      : outbox_(std::move(outbox)), unanswered_(std::move(unanswered)) {}

  ~Responder() override {
    Reply(std::move(unanswered_));
    const std::scoped_lock lock(outbox_->mutex_);
    if (outbox_->state_ == State::kStreaming) Break();
  }

  void Reply(HttpResponse response) override {
    absl::AnyInvocable<void()> unused;
    const std::scoped_lock lock(outbox_->mutex_);
    if (outbox_->state_ != State::kWaiting) return;
    outbox_->framed_ = SerializeResponse(response, outbox_->framing_);
    unused = Complete();
  }

  void StartStream(HttpResponse head) override {
    const std::scoped_lock lock(outbox_->mutex_);
    if (outbox_->state_ != State::kWaiting) return;
    HttpFraming& framing = outbox_->framing_;
    framing.keep_alive &= framing.chunked;
    outbox_->state_ = State::kStreaming;
    outbox_->streamed_ = true;
    outbox_->framed_ = SerializeHead(head, framing, std::nullopt);
    outbox_->pieces_ = std::move(head.body);
    outbox_->Wake();
  }

  void Write(std::string_view piece) override {
    const std::scoped_lock lock(outbox_->mutex_);
    if (outbox_->state_ != State::kStreaming) return;
    // Judged before appending, so that one large piece does not count as a slow client.
    if (outbox_->pieces_.size() > outbox_->max_unsent_bytes_) return Break();
    outbox_->pieces_ += piece;
    outbox_->Wake();
  }

  void Finish() override {
    absl::AnyInvocable<void()> unused;
    const std::scoped_lock lock(outbox_->mutex_);
    if (outbox_->state_ == State::kStreaming) unused = Complete();
  }

  void OnDisconnect(absl::AnyInvocable<void()> callback) override {
    std::unique_lock lock(outbox_->mutex_);
    if (outbox_->state_ == State::kFinished) return;
    if (outbox_->wake_) return outbox_->on_disconnect_.swap(callback);
    lock.unlock();
    callback();
  }

 private:
  absl::AnyInvocable<void()> Complete() {
    outbox_->state_ = State::kFinished;
    outbox_->Wake();
    return std::exchange(outbox_->on_disconnect_, nullptr);
  }

  void Break() {
    outbox_->state_ = State::kBroken;
    outbox_->woken_ = false;  // A stalled socket has not answered the last wake, and must hear of this one.
    outbox_->Wake();
  }

  const std::shared_ptr<HttpOutbox> outbox_;
  HttpResponse unanswered_;
};

HttpOutbox::HttpOutbox(HttpFraming framing, size_t max_unsent_bytes, std::function<void()> wake)
    : max_unsent_bytes_(max_unsent_bytes), framing_(framing), wake_(std::move(wake)) {}

std::shared_ptr<HttpResponder> HttpOutbox::NewResponder(std::shared_ptr<HttpOutbox> outbox,
                                                        HttpResponse unanswered) {
  return std::make_shared<Responder>(std::move(outbox), std::move(unanswered));
}

HttpOutbox::Batch HttpOutbox::Take() {
  const std::scoped_lock lock(mutex_);
  woken_ = false;
  Batch batch{.bytes = std::exchange(framed_, {}),
              .last = state_ == State::kFinished,
              .keep_alive = framing_.keep_alive};
  if (streamed_ && !framing_.head_only) {
    if (!framing_.chunked) {
      batch.bytes += pieces_;
    } else {
      if (!pieces_.empty()) absl::StrAppend(&batch.bytes, absl::Hex(pieces_.size()), "\r\n", pieces_, "\r\n");
      if (batch.last) batch.bytes += "0\r\n\r\n";
    }
  }
  pieces_.clear();
  return batch;
}

bool HttpOutbox::Broken() {
  const std::scoped_lock lock(mutex_);
  return state_ == State::kBroken;
}

void HttpOutbox::Disconnect() {
  std::unique_lock lock(mutex_);
  wake_ = nullptr;
  if (state_ != State::kFinished) state_ = State::kBroken;
  pieces_ = std::string();
  absl::AnyInvocable<void()> callback = std::exchange(on_disconnect_, nullptr);
  lock.unlock();
  if (callback) callback();
}

void HttpOutbox::Wake() {
  if (wake_ && !std::exchange(woken_, true)) wake_();
}

}  // namespace baton
