// The router's HTTP routes.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "services/common/http_server.h"
#include "services/router/cors.h"
#include "services/router/dialects/dialects.h"
#include "services/router/generator.h"
#include "services/router/http_exchange.h"
#include "services/router/model_catalog.h"
#include "services/router/openai/json_writer.h"

namespace baton::router {

class HttpApi {
 public:
  // The references must outlive this.
  HttpApi(Generator& generator, const ModelCatalog& models, Cors cors, const prometheus::Registry& registry,
          bool updates_adapters);

  // An HttpHandler.
  void Handle(HttpRequest request, std::shared_ptr<HttpResponder> responder);
  // For the errors that the server raises before there is a request.
  HttpResponse FormatError(int status, std::string_view message) const;

 private:
  struct Endpoint;
  using TextRoute = absl::StatusOr<std::string> (HttpApi::*)(std::string_view body) const;

  static const Endpoint* FindEndpoint(std::string_view path);

  template <Dialect kDialect>
  void OnGenerate(HttpRequest& request, const HttpExchange& exchange) {
    Generate(kDialect, request, exchange);
  }
  void OnCountTokens(HttpRequest& request, const HttpExchange& exchange);
  void OnTokenize(HttpRequest& request, const HttpExchange& exchange);
  void OnDetokenize(HttpRequest& request, const HttpExchange& exchange);
  void OnModels(HttpRequest& request, const HttpExchange& exchange);
  void OnModel(HttpRequest& request, const HttpExchange& exchange);
  template <bool kLoads>
  void OnUpdateAdapter(HttpRequest& request, const HttpExchange& exchange) {
    UpdateAdapter(kLoads, std::move(request.body), exchange);
  }
  void OnStatus(HttpRequest& request, const HttpExchange& exchange);
  void OnMetrics(HttpRequest& request, const HttpExchange& exchange);
  void OnVersion(HttpRequest& request, const HttpExchange& exchange);
  void OnHealth(HttpRequest& request, const HttpExchange& exchange);
  void OnLive(HttpRequest& request, const HttpExchange& exchange);

  absl::Status Authorize(const HttpRequest& request) const;
  void Generate(Dialect dialect, HttpRequest& request, const HttpExchange& exchange);
  absl::Status StartGeneration(Dialect dialect, std::string_view body, const HttpExchange& exchange,
                               RequestRecord& record);
  void RefuseGeneration(RequestRecord record, const absl::Status& error, const HttpExchange& exchange);
  void Offload(TextRoute route, std::string body, const HttpExchange& exchange);
  absl::StatusOr<std::string> CountTokens(std::string_view body) const;
  absl::StatusOr<std::string> Tokenize(std::string_view body) const;
  absl::StatusOr<std::string> Detokenize(std::string_view body) const;
  void UpdateAdapter(bool loads, std::string body, const HttpExchange& exchange);
  absl::Status StartAdapterUpdate(bool loads, std::string_view body, const HttpExchange& exchange) const;
  void WriteModel(std::string_view name, const ModelCatalog::Target& target, JsonWriter& json) const;

  Generator& generator_;
  const ModelCatalog& models_;
  const Cors cors_;
  const prometheus::Registry& registry_;
  const bool updates_adapters_;
  int64_t started_;  // In Unix seconds.
};

}  // namespace baton::router
