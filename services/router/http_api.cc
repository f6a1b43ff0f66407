#include "services/router/http_api.h"

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "base/numbers.h"
#include "base/status.h"
#include "services/common/metrics.h"
#include "services/common/process.h"
#include "services/router/openai/requests.h"
#include "services/router/status_page.h"

namespace baton::router {
namespace {

constexpr std::string_view kModelPrefix = "/v1/models/";

enum class Access : uint8_t {
  kOpen,
  kKey,
  kOwnCheck,  // The handler checks the key, so that a refusal is counted and logged.
};

void ReplyToProbe(const absl::Status& status, const HttpExchange& exchange) {
  if (!status.ok()) return exchange.Fail(status);
  exchange.Reply({.content_type = "text/plain", .body = "ok\n"});
}

std::optional<int> MaxModelLen(const HostedModel& hosted) {
  const std::optional<RequestLimits> limits = hosted.fleet.Limits();
  return limits ? std::optional(limits->max_model_len) : std::nullopt;
}

}  // namespace

struct HttpApi::Endpoint {
  std::string_view method;
  std::string_view path;
  Access access;
  void (HttpApi::*handle)(HttpRequest&, const HttpExchange&);
};

const HttpApi::Endpoint* HttpApi::FindEndpoint(std::string_view path) {
  using enum Dialect;
  static constexpr auto kEndpoints = std::to_array<Endpoint>({
      {"POST", PathOf(kCompletions), Access::kOwnCheck, &HttpApi::OnGenerate<kCompletions>},
      {"POST", PathOf(kChat), Access::kOwnCheck, &HttpApi::OnGenerate<kChat>},
      {"POST", PathOf(kResponses), Access::kOwnCheck, &HttpApi::OnGenerate<kResponses>},
      {"POST", PathOf(kMessages), Access::kOwnCheck, &HttpApi::OnGenerate<kMessages>},
      {"POST", "/v1/messages/count_tokens", Access::kKey, &HttpApi::OnCountTokens},
      {"POST", "/tokenize", Access::kKey, &HttpApi::OnTokenize},
      {"POST", "/detokenize", Access::kKey, &HttpApi::OnDetokenize},
      {"POST", "/v1/load_lora_adapter", Access::kKey, &HttpApi::OnUpdateAdapter<true>},
      {"POST", "/v1/unload_lora_adapter", Access::kKey, &HttpApi::OnUpdateAdapter<false>},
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

HttpApi::HttpApi(Generator& generator, const ModelCatalog& models, Cors cors,
                 const prometheus::Registry& registry, bool updates_adapters)
    : generator_(generator),
      models_(models),
      cors_(std::move(cors)),
      registry_(registry),
      updates_adapters_(updates_adapters),
      started_(absl::ToUnixSeconds(absl::Now())) {}

void HttpApi::Handle(HttpRequest request, std::shared_ptr<HttpResponder> responder) {
  const HttpExchange exchange(request, cors_.Headers(request.Header("Origin")), std::move(responder));
  if (cors_.IsPreflight(request)) {
    absl::StatusOr<HttpResponse> answer = cors_.Preflight(request);
    return answer.ok() ? exchange.Reply(*std::move(answer)) : exchange.Fail(answer.status());
  }
  const Endpoint* endpoint = FindEndpoint(request.path);
  if (endpoint == nullptr) {
    return exchange.Fail(absl::NotFoundError(absl::StrCat("there is no route ", request.path.substr(0, 256),
                                                          "; try /v1/chat/completions or /v1/completions")));
  }
  if (request.method != endpoint->method) {
    HttpResponse response =
        ErrorResponse(request.path, 405,
                      absl::StrCat(endpoint->path, " takes ", endpoint->method, ", not ", request.method));
    response.headers.emplace_back("Allow", endpoint->method);
    return exchange.Reply(std::move(response));
  }
  if (endpoint->access == Access::kKey) {
    const absl::Status status = Authorize(request);
    if (!status.ok()) return exchange.Fail(status);
  }
  (this->*endpoint->handle)(request, exchange);
}

HttpResponse HttpApi::FormatError(int status, std::string_view message) const {
  HttpResponse response = ErrorResponse(/*path=*/"", status, message);
  for (auto& header : cors_.Headers(/*origin=*/std::nullopt)) response.headers.push_back(std::move(header));
  return response;
}

void HttpApi::OnCountTokens(HttpRequest& request, const HttpExchange& exchange) {
  Offload(&HttpApi::CountTokens, std::move(request.body), exchange);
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
  for (const auto& hosted : models_.all()) {
    for (const std::string& name : hosted->model.names) WriteModel(name, {hosted.get()}, json);
    const std::shared_ptr<const AdaptersByName> adapters = hosted->fleet.Adapters();
    for (const auto& [name, adapter] : *adapters) {
      if (!adapter.digest.empty()) WriteModel(name, {hosted.get(), adapter}, json);
    }
  }
  json.EndArray().EndObject();
  exchange.Reply(JsonResponse(std::move(body)));
}

void HttpApi::OnModel(HttpRequest& request, const HttpExchange& exchange) {
  // Some clients escape the slashes in a name.
  const std::string name =
      absl::StrReplaceAll(request.path.substr(kModelPrefix.size()), {{"%2F", "/"}, {"%2f", "/"}});
  const absl::StatusOr<ModelCatalog::Target> target = models_.Resolve(name);
  if (!target.ok()) return exchange.Fail(target.status());
  std::string body;
  JsonWriter json(body);
  WriteModel(name, *target, json);
  exchange.Reply(JsonResponse(std::move(body)));
}

void HttpApi::OnStatus(HttpRequest& /*request*/, const HttpExchange& exchange) {
  const auto page = std::make_shared<StatusPage>();
  models_.Inspect(
      [page](const HostedModel& hosted, const Dispatcher& dispatcher,
             std::span<const Worker* const> workers) {
        page->AddModel(hosted.name(), dispatcher, workers, hosted.fleet.Unreached());
      },
      [this, page, exchange] { exchange.Reply(JsonResponse(page->Render(generator_.Health().ok()))); });
}

void HttpApi::OnMetrics(HttpRequest& /*request*/, const HttpExchange& exchange) {
  models_.Inspect([](HostedModel& hosted, const Dispatcher& dispatcher,
                     std::span<const Worker* const> workers) { hosted.metrics.Update(dispatcher, workers); },
                  [this, exchange] { exchange.Reply(RenderMetrics(registry_)); });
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
  ReplyToProbe(models_.Liveness(), exchange);
}

// Anthropic's clients send the key in a header of their own.
absl::Status HttpApi::Authorize(const HttpRequest& request) const {
  absl::Status status = generator_.Authorize(request.Header("Authorization"));
  const std::optional<std::string_view> key = request.Header("X-Api-Key");
  return status.ok() || !key ? status : generator_.Authorize(absl::StrCat("Bearer ", *key));
}

void HttpApi::Generate(Dialect dialect, HttpRequest& request, const HttpExchange& exchange) {
  const RequestRecord record = generator_.Open(exchange.request_id(), PathOf(dialect),
                                               request.Header("traceparent"), request.Header("tracestate"));
  absl::Status status = Authorize(request);
  if (status.ok()) {
    status = generator_.Offload(
        [this, dialect, body = std::move(request.body), exchange, record = record]() mutable {
          const absl::Status started = StartGeneration(dialect, body, exchange, record);
          if (!started.ok()) RefuseGeneration(std::move(record), started, exchange);
        });
  }
  if (!status.ok()) RefuseGeneration(record, status, exchange);
}

absl::Status HttpApi::StartGeneration(Dialect dialect, std::string_view body, const HttpExchange& exchange,
                                      RequestRecord& record) {
  ABSL_ASSIGN_OR_RETURN(const HttpCall call, ParseCall(dialect, body));
  const auto make_sink = [&](const ServedModel& model) {
    return NewHttpSink(exchange, call, model, generator_);
  };
  ABSL_ASSIGN_OR_RETURN(const GenerationHandle generation,
                        generator_.Start(call.generation, record, make_sink));
  exchange.responder().OnDisconnect([generation] { generation.Cancel(); });
  return absl::OkStatus();
}

void HttpApi::RefuseGeneration(RequestRecord record, const absl::Status& error,
                               const HttpExchange& exchange) {
  generator_.Refuse(std::move(record), error);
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

absl::StatusOr<std::string> HttpApi::CountTokens(std::string_view body) const {
  ABSL_ASSIGN_OR_RETURN(const HttpCall call, ParseCall(Dialect::kMessages, body));
  ABSL_ASSIGN_OR_RETURN(const HostedModel* hosted, models_.Find(call.generation.model));
  ABSL_ASSIGN_OR_RETURN(const std::vector<TokenId> tokens,
                        hosted->model.Encode(call.generation.prompts.front(), std::nullopt, std::nullopt));
  std::string reply;
  JsonWriter(reply).BeginObject().Key("input_tokens").Int(std::ssize(tokens)).EndObject();
  return reply;
}

absl::StatusOr<std::string> HttpApi::Tokenize(std::string_view body) const {
  ABSL_ASSIGN_OR_RETURN(const TokenizeRequest request, ParseTokenizeRequest(body));
  ABSL_ASSIGN_OR_RETURN(const HostedModel* hosted, models_.Find(request.model));
  ABSL_ASSIGN_OR_RETURN(const Tokenizer* tokenizer, hosted->model.RequireTokenizer("/tokenize"));
  ABSL_ASSIGN_OR_RETURN(const std::vector<TokenId> tokens,
                        hosted->model.Encode(request.prompt, request.add_special_tokens, std::nullopt));
  std::string reply;
  JsonWriter json(reply);
  json.BeginObject()
      .Key("count")
      .Int(std::ssize(tokens))
      .Key("max_model_len")
      .IntOrNull(MaxModelLen(*hosted));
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
  ABSL_ASSIGN_OR_RETURN(const HostedModel* hosted, models_.Find(request.model));
  ABSL_ASSIGN_OR_RETURN(const Tokenizer* tokenizer, hosted->model.RequireTokenizer("/detokenize"));
  // A model can sample ids beyond its tokenizer's.
  const int vocab_size =
      std::max(tokenizer->vocab_size(), hosted->fleet.Limits().value_or(RequestLimits()).vocab_size);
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

void HttpApi::UpdateAdapter(bool loads, std::string body, const HttpExchange& exchange) {
  if (!updates_adapters_) {
    return exchange.Fail(
        absl::NotFoundError("this route is off; start the router with --allow-runtime-lora-updating"));
  }
  const absl::Status queued = generator_.Offload([this, loads, body = std::move(body), exchange] {
    const absl::Status started = StartAdapterUpdate(loads, body, exchange);
    if (!started.ok()) exchange.Fail(started);
  });
  if (!queued.ok()) exchange.Fail(queued);
}

absl::Status HttpApi::StartAdapterUpdate(bool loads, std::string_view body,
                                         const HttpExchange& exchange) const {
  ABSL_ASSIGN_OR_RETURN(const AdapterRequest request, ParseAdapterRequest(body, loads));
  const std::string& name = request.order.name;
  const absl::StatusOr<ModelCatalog::Target> owner = models_.Resolve(name);
  const absl::StatusOr<HostedModel*> base =
      owner.ok() && request.base_model.empty() ? owner->hosted : models_.Find(request.base_model);
  ABSL_RETURN_IF_ERROR(WithContext(base.status(), "base_model_name"));
  if (owner.ok() && (!owner->adapter || owner->hosted != *base)) {
    return InvalidArgument("lora_name '", name, "' is a model's name, or that of another model's adapter");
  }
  const std::string reply =
      absl::StrCat("Success: LoRA adapter '", name, loads ? "' is loaded.\n" : "' is unloaded.\n");
  (*base)->fleet.UpdateAdapter(request.order, [exchange, reply](const absl::Status& status) {
    if (!status.ok()) return exchange.Fail(status);
    exchange.Reply({.content_type = "text/plain", .body = reply});
  });
  return absl::OkStatus();
}

void HttpApi::WriteModel(std::string_view name, const ModelCatalog::Target& target, JsonWriter& json) const {
  const HostedModel& hosted = *target.hosted;
  json.BeginObject().Key("id").String(name).Key("object").String("model").Key("created").Int(started_);
  json.Key("owned_by").String("baton");
  if (target.adapter) {
    json.Key("root").String(target.adapter->source).Key("parent").String(hosted.name());
  } else {
    json.Key("root").String(hosted.model.root).Key("parent").Null();
  }
  json.Key("max_model_len").IntOrNull(MaxModelLen(hosted)).EndObject();
}

}  // namespace baton::router
