// One HTTP request's way back to its client, and the sinks that answer a generation through it.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "services/common/http_server.h"
#include "services/router/dialects/dialects.h"
#include "services/router/generation/sink.h"
#include "services/router/generator.h"

namespace baton::router {

HttpResponse JsonResponse(std::string body);
// The error object of the route at `path`, with the headers that go with the status.
HttpResponse ErrorResponse(std::string_view path, int status, std::string_view message);

// Marks whatever it sends with the request's id and with `headers`. Copies refer to the same request.
class HttpExchange {
 public:
  HttpExchange(const HttpRequest& request, HttpHeaders headers, std::shared_ptr<HttpResponder> responder);

  void Reply(HttpResponse response) const;
  void Fail(const absl::Status& error) const;
  void StartEventStream(std::string first_events) const;

  const std::string& request_id() const { return request_id_; }
  HttpResponder& responder() const { return *responder_; }

 private:
  HttpResponse Mark(HttpResponse response) const;

  std::string path_;
  std::string request_id_;
  HttpHeaders headers_;
  std::shared_ptr<HttpResponder> responder_;
};

// Answers with a stream of events or with one object, as `call` says.
std::shared_ptr<GenerationSink> NewHttpSink(HttpExchange exchange, const HttpCall& call,
                                            const ServedModel& model, Generator& generator);

}  // namespace baton::router
