#include "services/cli/bench_serve/server.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "base/numbers.h"
#include "base/status.h"
#include "services/cli/bench_serve/grpc_client.h"
#include "services/cli/bench_serve/http_pool.h"
#include "services/cli/bench_serve/json_skim.h"
#include "services/cli/bench_serve/openai_client.h"

namespace baton::bench {
namespace {

using StopCheck = std::function<bool()>;

// Llama 2's, the smallest in common use; and one for the toy models of tests.
constexpr int kCommonVocabSize = 32000;
constexpr int kTinyVocabSize = 256;
constexpr double kPollSeconds = 0.1;

absl::Status ChooseModel(const std::vector<ServedModel>& models, Server& server) {
  const auto model =
      server.model.empty() ? models.begin() : std::ranges::find(models, server.model, &ServedModel::name);
  if (model == models.end()) {
    const auto name = [](std::string* out, const ServedModel& served) { *out += served.name; };
    return InvalidArgument("--model is '", server.model, "' but it serves ",
                           absl::StrJoin(models, ", ", name));
  }
  server.model = model->name;
  if (!server.max_model_len) server.max_model_len = model->max_model_len;
  return absl::OkStatus();
}

absl::Status OpenHttp(const ServerOptions& options, const StopCheck& stop_requested, Server& server) {
  ABSL_ASSIGN_OR_RETURN(
      std::unique_ptr<HttpPool> pool,
      HttpPool::Create(options.address, options.requests.headers, options.tls, options.verify_certificate));
  const absl::StatusOr<std::vector<ServedModel>> models = ListModels(*pool, stop_requested);
  if (models.ok()) {
    ABSL_RETURN_IF_ERROR(ChooseModel(*models, server));
  } else if (!absl::IsNotFound(models.status())) {
    return models.status();
  } else if (server.model.empty()) {
    return absl::NotFoundError(absl::StrCat("cannot read /v1/models (", models.status().message(),
                                            "); check --url, or name the model with --model"));
  }
  RequestSettings settings = options.requests;
  settings.model = server.model;
  server.client = NewOpenAiClient(std::move(pool), options.route, settings);
  return absl::OkStatus();
}

std::vector<PromptStyle> StylesToTry(const ServerOptions& options) {
  std::vector<PromptStyle> styles;
  if (options.text_prompts != true) {
    styles.push_back({.vocab_size = options.vocab_size.value_or(kCommonVocabSize)});
    if (!options.vocab_size) styles.push_back({.vocab_size = kTinyVocabSize});
  }
  if (options.text_prompts.value_or(!options.vocab_size)) styles.push_back({.text = true});
  return styles;
}

absl::Status Probe(Client& client, const PromptStyle& style, const ServerOptions& options,
                   const StopCheck& stop_requested) {
  const int min_tokens = JsonCount(JsonMember(options.requests.extra_body, "min_tokens")).value_or(1);
  Request request{.messages = std::vector<Message>(1), .max_tokens = std::max(1, min_tokens)};
  if (style.text) {
    request.messages.front().text = "Hello";
  } else {
    request.messages.front().ids.push_back(style.vocab_size - 1);
  }
  Reply reply;
  client.Send(0, request, reply);
  const double deadline = client.Now() + options.request_timeout_seconds;
  double next_check = 0;
  for (std::vector<size_t> ended; ended.empty(); client.Poll(next_check, ended)) {
    const double now = client.Now();
    if (now < next_check) continue;
    next_check = now + kPollSeconds;
    if (!stop_requested() && now < deadline) continue;
    client.Cancel(0);
    if (now < deadline) return absl::CancelledError("interrupted");
    return absl::DeadlineExceededError("a first request was not finished after --request-timeout-sec");
  }
  return reply.status;
}

absl::Status ChooseStyle(const ServerOptions& options, const StopCheck& stop_requested, Server& server) {
  absl::Status first_refusal;
  for (const PromptStyle& style : StylesToTry(options)) {
    absl::Status status = Probe(*server.client, style, options, stop_requested);
    // Some servers answer a prompt that they cannot read with a 500.
    if (absl::IsInvalidArgument(status) || absl::IsUnknown(status)) {
      first_refusal.Update(status);
      continue;
    }
    server.style = style;
    if (status.ok() && !first_refusal.ok()) {
      server.notes.push_back(
          absl::StrCat(style.text ? "prompts are text, so their lengths are not exact"
                                  : absl::StrCat("prompts use only ids below ", style.vocab_size),
                       ", because the server refused the id ", WithCommas(kCommonVocabSize - 1), " (",
                       first_refusal.message(), ")"));
    }
    return status;
  }
  return WithContext(first_refusal, "a first request failed");
}

absl::StatusOr<Server> TryOnce(const ServerOptions& options, const StopCheck& stop_requested) {
  Server server{.model = options.requests.model, .max_model_len = options.max_model_len};
  if (options.address.scheme == "grpc") {
    ABSL_ASSIGN_OR_RETURN(server.client, NewGrpcClient(options.address, options.requests));
  } else {
    ABSL_RETURN_IF_ERROR(OpenHttp(options, stop_requested, server));
  }
  ABSL_RETURN_IF_ERROR(ChooseStyle(options, stop_requested, server));
  return server;
}

std::string_view Advice(const absl::Status& error) {
  if (absl::IsUnauthenticated(error)) return "; give its key with --api-key or BATON_API_KEY";
  if (absl::IsUnavailable(error)) return "; check --url, or wait for it with --ready-check-timeout-sec";
  return "";
}

}  // namespace

absl::StatusOr<Server> ReachServer(const ServerOptions& options, const StopCheck& stop_requested) {
  const double deadline = MonotonicSeconds() + options.ready_timeout_seconds;
  while (!stop_requested()) {
    absl::StatusOr<Server> server = TryOnce(options, stop_requested);
    if (server.ok()) return server;
    const absl::Status& error = server.status();
    if (!absl::IsUnavailable(error) || MonotonicSeconds() >= deadline) {
      return absl::Status(error.code(),
                          absl::StrCat(options.address.Url(), ": ", error.message(), Advice(error)));
    }
    absl::SleepFor(absl::Seconds(2 * kPollSeconds));
  }
  return absl::CancelledError("interrupted");
}

}  // namespace baton::bench
