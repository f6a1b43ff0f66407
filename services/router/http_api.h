// The router's HTTP routes.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "services/common/http_server.h"
#include "services/router/fleet.h"
#include "services/router/generation/router_metrics.h"
#include "services/router/generator.h"
#include "services/router/http_exchange.h"
#include "services/router/openai/json_writer.h"
#include "services/router/openai/requests.h"

namespace baton::router {

class HttpApi {
 public:
  // The references must outlive this.
  HttpApi(Generator& generator, Fleet& fleet, RouterMetrics& metrics, const prometheus::Registry& registry);

  // An HttpHandler.
  void Handle(HttpRequest request, std::shared_ptr<HttpResponder> responder);

 private:
  struct Endpoint;
  using TextRoute = absl::StatusOr<std::string> (HttpApi::*)(std::string_view body) const;

  static const Endpoint* FindEndpoint(std::string_view path);

  void OnCompletions(HttpRequest& request, const HttpExchange& exchange);
  void OnChat(HttpRequest& request, const HttpExchange& exchange);
  void OnTokenize(HttpRequest& request, const HttpExchange& exchange);
  void OnDetokenize(HttpRequest& request, const HttpExchange& exchange);
  void OnModels(HttpRequest& request, const HttpExchange& exchange);
  void OnModel(HttpRequest& request, const HttpExchange& exchange);
  void OnStatus(HttpRequest& request, const HttpExchange& exchange);
  void OnMetrics(HttpRequest& request, const HttpExchange& exchange);
  void OnVersion(HttpRequest& request, const HttpExchange& exchange);
  void OnHealth(HttpRequest& request, const HttpExchange& exchange);
  void OnLive(HttpRequest& request, const HttpExchange& exchange);

  void Generate(Route route, std::string body, const HttpExchange& exchange);
  absl::Status StartGeneration(Route route, std::string_view body, const HttpExchange& exchange,
                               absl::Time arrival);
  void RefuseGeneration(const absl::Status& error, const HttpExchange& exchange);
  void Offload(TextRoute route, std::string body, const HttpExchange& exchange);
  absl::StatusOr<std::string> Tokenize(std::string_view body) const;
  absl::StatusOr<std::string> Detokenize(std::string_view body) const;
  void WriteModel(std::string_view name, JsonWriter& json) const;
  std::optional<int> MaxModelLen() const;

  Generator& generator_;
  const ServedModel& model_;
  Fleet& fleet_;
  RouterMetrics& metrics_;
  const prometheus::Registry& registry_;
  int64_t started_;  // In Unix seconds.
};

}  // namespace baton::router
