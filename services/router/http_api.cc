#include "services/router/http_api.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "base/numbers.h"
#include "base/status.h"
#include "services/common/metrics.h"
#include "services/common/process.h"
#include "services/router/status_page.h"
#include "services/router/threads.h"

namespace baton::router {
namespace {

constexpr std::string_view kModelPrefix = "/v1/models/";

enum class Access : uint8_t { kOpen, kKey, kKeyAndCounted };

void ReplyToProbe(const absl::Status& status, const HttpExchange& exchange) {
  if (!status.ok()) return exchange.Fail(status);
  exchange.Reply({.content_type = "text/plain", .body = "ok\n"});
}

}  // namespace

struct HttpApi::Endpoint {
  std::string_view method;
  std::string_view path;
  Access access;
  void (HttpApi::*handle)(HttpRequest&, const HttpExchange&);
};

const HttpApi::Endpoint* HttpApi::FindEndpoint(std::string_view path) {
  static constexpr auto kEndpoints = std::to_array<Endpoint>({
      {"POST", "/v1/completions", Access::kKeyAndCounted, &HttpApi::OnCompletions},
      {"POST", "/v1/chat/completions", Access::kKeyAndCounted, &HttpApi::OnChat},
      {"POST", "/tokenize", Access::kKey, &HttpApi::OnTokenize},
      {"POST", "/detokenize", Access::kKey, &HttpApi::OnDetokenize},
      {"GET", "/v1/models", Access::kKey, &HttpApi::OnModels},
      {"GET", kModelPrefix, Access::kKey, &HttpApi::OnModel},
      {"GET", "/status", Access::kKey, &HttpApi::OnStatus},
      {"GET", "/metrics", Access::kOpen, &HttpApi::OnMetrics},
      {"GET", "/version", Access::kOpen, &HttpApi::OnVersion},
      {"GET", "/health", Access::kOpen, &HttpApi::OnHealth},
      {"GET", "/live", Access::kOpen, &HttpApi::OnLive},
  });
  if (path.ends_with('/')) path.remove_suffix(1);
  if (path.starts_with(kModelPrefix)) path = kModelPrefix;
  const auto endpoint = std::ranges::find(kEndpoints, path, &Endpoint::path);
  return endpoint == kEndpoints.end() ? nullptr : &*endpoint;
}

HttpApi::HttpApi(Generator& generator, Fleet& fleet, RouterMetrics& metrics,
                 const prometheus::Registry& registry)
    : generator_(generator),
      model_(generator.model()),
      fleet_(fleet),
      metrics_(metrics),
      registry_(registry),
      started_(absl::ToUnixSeconds(absl::Now())) {}

void HttpApi::Handle(HttpRequest request, std::shared_ptr<HttpResponder> responder) {
  const HttpExchange exchange(request, std::move(responder));
  const Endpoint* endpoint = FindEndpoint(request.path);
  if (endpoint == nullptr) {
    return exchange.Fail(absl::NotFoundError(absl::StrCat("there is no route ", request.path.substr(0, 256),
                                                          "; try /v1/chat/completions or /v1/completions")));
  }
  if (request.method != endpoint->method) {
    HttpResponse response = ErrorResponse(
        405, absl::StrCat(endpoint->path, " takes ", endpoint->method, ", not ", request.method));
    response.headers.emplace_back("Allow", endpoint->method);
    return exchange.Reply(std::move(response));
  }
  if (endpoint->access != Access::kOpen) {
    const absl::Status status = generator_.Authorize(request.Header("Authorization"));
    if (!status.ok() && endpoint->access == Access::kKeyAndCounted) return RefuseGeneration(status, exchange);
    if (!status.ok()) return exchange.Fail(status);
  }
  (this->*endpoint->handle)(request, exchange);
}

void HttpApi::OnCompletions(HttpRequest& request, const HttpExchange& exchange) {
  Generate(Route::kCompletions, std::move(request.body), exchange);
}

void HttpApi::OnChat(HttpRequest& request, const HttpExchange& exchange) {
  Generate(Route::kChat, std::move(request.body), exchange);
}

void HttpApi::OnTokenize(HttpRequest& request, const HttpExchange& exchange) {
  Offload(&HttpApi::Tokenize, std::move(request.body), exchange);
}

void HttpApi::OnDetokenize(HttpRequest& request, const HttpExchange& exchange) {
  Offload(&HttpApi::Detokenize, std::move(request.body), exchange);
}

void HttpApi::OnModels(HttpRequest& /*request*/, const HttpExchange& exchange) {
  std::string body;
  JsonWriter json(body);
  json.BeginObject().Key("object").String("list").Key("data").BeginArray();
  for (const std::string& name : model_.names) WriteModel(name, json);
  json.EndArray().EndObject();
  exchange.Reply(JsonResponse(std::move(body)));
}

void HttpApi::OnModel(HttpRequest& request, const HttpExchange& exchange) {
  // Some clients escape the slashes in a name.
  const std::string name =
      absl::StrReplaceAll(request.path.substr(kModelPrefix.size()), {{"%2F", "/"}, {"%2f", "/"}});
  if (const absl::Status status = model_.CheckName(name); !status.ok()) return exchange.Fail(status);
  std::string body;
  JsonWriter json(body);
  WriteModel(name, json);
  exchange.Reply(JsonResponse(std::move(body)));
}

void HttpApi::OnStatus(HttpRequest& /*request*/, const HttpExchange& exchange) {
  fleet_.Inspect([this, exchange](const Dispatcher& dispatcher) {
    const bool ready = generator_.Health().ok();
    exchange.Reply(JsonResponse(StatusPage(model_.names.front(), ready, dispatcher, fleet_.Unreached())));
  });
}

void HttpApi::OnMetrics(HttpRequest& /*request*/, const HttpExchange& exchange) {
  fleet_.Inspect([this, exchange](const Dispatcher& dispatcher) {
    metrics_.Update(dispatcher);
    exchange.Reply(RenderMetrics(registry_));
  });
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): every endpoint has one type.
void HttpApi::OnVersion(HttpRequest& /*request*/, const HttpExchange& exchange) {
  std::string body;
  JsonWriter(body).BeginObject().Key("version").String(Version()).EndObject();
  exchange.Reply(JsonResponse(std::move(body)));
}

void HttpApi::OnHealth(HttpRequest& /*request*/, const HttpExchange& exchange) {
  ReplyToProbe(generator_.Health(), exchange);
}

void HttpApi::OnLive(HttpRequest& /*request*/, const HttpExchange& exchange) {
  ReplyToProbe(fleet_.Liveness(), exchange);
}

void HttpApi::Generate(Route route, std::string body, const HttpExchange& exchange) {
  const absl::Status queued =
      generator_.Offload([this, route, body = std::move(body), exchange, arrival = MonotonicNow()] {
        const absl::Status started = StartGeneration(route, body, exchange, arrival);
        if (!started.ok()) RefuseGeneration(started, exchange);
      });
  if (!queued.ok()) RefuseGeneration(queued, exchange);
}

absl::Status HttpApi::StartGeneration(Route route, std::string_view body, const HttpExchange& exchange,
                                      absl::Time arrival) {
  ABSL_ASSIGN_OR_RETURN(const OpenAiRequest request, ParseOpenAiRequest(route, body));
  ABSL_ASSIGN_OR_RETURN(
      const GenerationId id,
      generator_.Start(request.generation, NewHttpSink(exchange, request.format, generator_), arrival));
  exchange.responder().OnDisconnect([this, id] { generator_.Cancel(id); });
  return absl::OkStatus();
}

void HttpApi::RefuseGeneration(const absl::Status& error, const HttpExchange& exchange) {
  generator_.CountRefusal(error);
  exchange.Fail(error);
}

void HttpApi::Offload(TextRoute route, std::string body, const HttpExchange& exchange) {
  const absl::Status queued = generator_.Offload([this, route, body = std::move(body), exchange] {
    absl::StatusOr<std::string> reply = (this->*route)(body);
    if (!reply.ok()) return exchange.Fail(reply.status());
    exchange.Reply(JsonResponse(*std::move(reply)));
  });
  if (!queued.ok()) exchange.Fail(queued);
}

absl::StatusOr<std::string> HttpApi::Tokenize(std::string_view body) const {
  ABSL_ASSIGN_OR_RETURN(const TokenizeRequest request, ParseTokenizeRequest(body));
  ABSL_RETURN_IF_ERROR(model_.CheckName(request.model));
  ABSL_ASSIGN_OR_RETURN(const Tokenizer* tokenizer, model_.RequireTokenizer("/tokenize"));
  ABSL_ASSIGN_OR_RETURN(const std::vector<TokenId> tokens,
                        model_.Encode(request.prompt, request.add_special_tokens, std::nullopt));
  std::string reply;
  JsonWriter json(reply);
  json.BeginObject().Key("count").Int(std::ssize(tokens)).Key("max_model_len").IntOrNull(MaxModelLen());
  json.Key("tokens").Ints(tokens);
  if (request.return_token_strs) {
    json.Key("token_strs").BeginArray();
    for (const TokenId token : tokens) json.String(tokenizer->TokenDisplay(token));
    json.EndArray();
  }
  json.EndObject();
  return reply;
}

absl::StatusOr<std::string> HttpApi::Detokenize(std::string_view body) const {
  ABSL_ASSIGN_OR_RETURN(const DetokenizeRequest request, ParseDetokenizeRequest(body));
  ABSL_RETURN_IF_ERROR(model_.CheckName(request.model));
  ABSL_ASSIGN_OR_RETURN(const Tokenizer* tokenizer, model_.RequireTokenizer("/detokenize"));
  // A model can sample ids beyond its tokenizer's.
  const int vocab_size =
      std::max(tokenizer->vocab_size(), fleet_.Limits().value_or(RequestLimits()).vocab_size);
  for (const TokenId token : request.tokens) {
    if (token >= 0 && token < vocab_size) continue;
    return InvalidArgument("tokens holds token id ", token,
                           ", which is out of range: this model's ids are 0 to ", WithCommas(vocab_size - 1));
  }
  std::string reply;
  const std::string text = tokenizer->Decode(request.tokens, /*skip_special_tokens=*/false);
  JsonWriter(reply).BeginObject().Key("prompt").String(text).EndObject();
  return reply;
}

void HttpApi::WriteModel(std::string_view name, JsonWriter& json) const {
  json.BeginObject().Key("id").String(name).Key("object").String("model").Key("created").Int(started_);
  json.Key("owned_by").String("baton").Key("root").String(model_.root).Key("parent").Null();
  json.Key("max_model_len").IntOrNull(MaxModelLen()).EndObject();
}

std::optional<int> HttpApi::MaxModelLen() const {
  const std::optional<RequestLimits> limits = fleet_.Limits();
  return limits ? std::optional(limits->max_model_len) : std::nullopt;
}

}  // namespace baton::router
