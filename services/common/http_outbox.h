// Carries one HTTP reply from whichever threads write it to the thread that owns the socket.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "absl/functional/any_invocable.h"
#include "services/common/http_server.h"

namespace baton {

// What a reply's form depends on in its request.
struct HttpFraming {
  bool head_only = false;
  bool chunked = true;  // Otherwise a stream ends by closing the connection, as in HTTP/1.0.
  bool keep_alive = true;
};

// A whole reply as it goes on the wire.
std::string SerializeResponse(const HttpResponse& response, const HttpFraming& framing);

class HttpOutbox {
 public:
  struct Batch {
    std::string bytes;
    bool last = false;
    bool keep_alive = false;  // Whether another request may follow the last batch.
  };

  // `wake` asks the socket's thread to look at the outbox. It is never called after Disconnect.
  HttpOutbox(HttpFraming framing, size_t max_unsent_bytes, std::function<void()> wake);

  // The writers' side. `unanswered` is the reply if the responder is dropped before it has sent anything.
  static std::shared_ptr<HttpResponder> NewResponder(std::shared_ptr<HttpOutbox> outbox,
                                                     HttpResponse unanswered);

  // The socket's side. Take returns everything written since the last call, with a stream's pieces as one
  // chunk.
  Batch Take();
  // Whether the reply can never be completed, so that the connection must be dropped.
  bool Broken();
  void Disconnect();

 private:
  class Responder;
  enum class State : uint8_t { kWaiting, kStreaming, kFinished, kBroken };

  void Wake();

  const size_t max_unsent_bytes_;

  std::mutex mutex_;
  HttpFraming framing_;
  State state_ = State::kWaiting;
  bool streamed_ = false;
  std::string framed_;  // Ready for the wire, and ahead of `pieces_`.
  std::string pieces_;
  std::function<void()> wake_;  // Empty once disconnected.
  bool woken_ = false;          // Since the last Take.
  absl::AnyInvocable<void()> on_disconnect_;
};

}  // namespace baton
