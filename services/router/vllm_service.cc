// NewVllmApi.
#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "services/common/process.h"
#include "services/router/grpc_api.h"
#include "services/router/grpc_call.h"
#include "services/router/openai/json_writer.h"
#include "services/router/vllm_codec.h"
#include "vllm/vllm_engine.grpc.pb.h"

namespace baton::router {
namespace {

using Context = ::grpc::CallbackServerContext;
using Reactor = ::grpc::ServerUnaryReactor;

Reactor* Finish(Context* context, const absl::Status& status) {
  Reactor* reactor = context->DefaultReactor();
  reactor->Finish(ToGrpcStatus(status));
  return reactor;
}

std::string DefaultsAsJson(const GenerationConfig& defaults) {
  std::string text;
  JsonWriter json(text);
  json.BeginObject();
  for (const auto& [name, value] : {std::pair("temperature", defaults.temperature),
                                    {"top_p", defaults.top_p},
                                    {"min_p", defaults.min_p},
                                    {"repetition_penalty", defaults.repetition_penalty}}) {
    if (value) json.Key(name).Double(*value);
  }
  if (defaults.top_k) json.Key("top_k").Int(*defaults.top_k);
  json.EndObject();
  return text;
}

void WriteLoad(const Dispatcher& dispatcher, vllm_api::SchedulerLoad& load) {
  int64_t used = 0;
  int64_t capacity = 0;
  int64_t queued = 0;
  for (const auto& [id, worker] : dispatcher.workers().all()) {
    if (worker.state != WorkerState::kReady) continue;
    queued += worker.work().tokens;
    if (worker.identity.role != WorkerRole::kDecode) continue;
    used += int64_t{worker.load.blocks_in_use} * worker.identity.block_size;
    capacity += int64_t{worker.identity.num_blocks} * worker.identity.block_size;
  }
  const auto saturated = [](int64_t count) {
    return static_cast<int>(std::min<int64_t>(count, std::numeric_limits<int>::max()));
  };
  load.set_num_running_reqs(dispatcher.running_requests());
  load.set_num_waiting_reqs(dispatcher.waiting_requests());
  load.set_num_total_reqs(dispatcher.running_requests() + dispatcher.waiting_requests());
  load.set_num_used_tokens(saturated(used));
  load.set_max_total_num_tokens(saturated(capacity));
  load.set_token_usage(static_cast<double>(used) / static_cast<double>(std::max<int64_t>(capacity, 1)));
  load.set_num_waiting_uncached_tokens(saturated(queued));
}

class VllmService final : public GrpcApi, public vllm_api::VllmEngine::CallbackService {
 public:
  VllmService(Generator& generator, HostedModel& hosted) : generator_(generator), hosted_(hosted) {}

  ::grpc::Service* service() override { return this; }
  int open_calls() const override {
    const std::lock_guard lock(mutex_);
    return static_cast<int>(calls_.size());
  }

  ::grpc::ServerWriteReactor<vllm_api::GenerateResponse>* Generate(
      Context* context, const vllm_api::GenerateRequest* request) override {
    const auto call = std::make_shared<Call>(
        generator_,
        OpenCall(generator_, *context, "/vllm.grpc.engine.VllmEngine/Generate", request->request_id()),
        VllmCodec(*request, hosted_.name()));
    std::unique_lock lock(mutex_);
    const auto entry = calls_.emplace(request->request_id(), call);
    lock.unlock();
    call->Begin(*context, [this, entry] {
      const std::lock_guard done_lock(mutex_);
      calls_.erase(entry);
    });
    return call.get();
  }

  Reactor* Abort(Context* context, const vllm_api::AbortRequest* request,
                 vllm_api::AbortResponse* /*reply*/) override {
    const absl::Status status = Authorize(*context);
    if (status.ok()) {
      for (const std::shared_ptr<Call>& call : FindCalls(*request)) call->EndEarly();
    }
    return Finish(context, status);
  }

  Reactor* HealthCheck(Context* context, const vllm_api::HealthCheckRequest* /*request*/,
                       vllm_api::HealthCheckResponse* reply) override {
    absl::Status health = generator_.Health();
    if (!hosted_.fleet.Limits()) health.Update(NoDecodeWorkerError());
    reply->set_healthy(health.ok());
    reply->set_message(health.ok() ? "ok" : health.message());
    return Finish(context, absl::OkStatus());
  }

  Reactor* GetModelInfo(Context* context, const vllm_api::GetModelInfoRequest* /*request*/,
                        vllm_api::GetModelInfoResponse* reply) override {
    if (const absl::Status status = Authorize(*context); !status.ok()) return Finish(context, status);
    const std::optional<RequestLimits> limits = hosted_.fleet.Limits();
    if (!limits) return Finish(context, NoDecodeWorkerError());
    const ServedModel& model = hosted_.model;
    reply->set_model_path(model.root);
    reply->set_tokenizer_path(model.root);
    reply->set_served_model_name(hosted_.name());
    reply->set_is_generation(true);
    reply->set_max_context_length(limits->max_model_len);
    reply->set_max_req_input_len(limits->max_model_len - 1);
    reply->set_vocab_size(limits->vocab_size);
    reply->set_model_type(model.model_type);
    reply->mutable_architectures()->Assign(model.architectures.begin(), model.architectures.end());
    reply->mutable_eos_token_ids()->Assign(model.defaults.eos_token_ids.begin(),
                                           model.defaults.eos_token_ids.end());
    reply->set_bos_token_id(model.bos_token_id);
    reply->set_pad_token_id(model.pad_token_id);
    reply->set_default_sampling_params_json(DefaultsAsJson(model.defaults));
    return Finish(context, absl::OkStatus());
  }

  Reactor* GetServerInfo(Context* context, const vllm_api::GetServerInfoRequest* /*request*/,
                         vllm_api::GetServerInfoResponse* reply) override {
    return Inspect(context, [this, reply](const Dispatcher& dispatcher) {
      reply->set_active_requests(dispatcher.running_requests() + dispatcher.waiting_requests());
      reply->set_uptime_seconds(absl::ToDoubleSeconds(MonotonicNow() - started_));
      reply->set_server_type("vllm-grpc");  // By which gateways know the protocol.
      reply->set_data_parallel_size(1);
      reply->set_block_size(dispatcher.workers().block_size());
      reply->set_constrained_decoding_start("first_token");
    });
  }

  Reactor* GetLoads(Context* context, const vllm_api::GetLoadsRequest* /*request*/,
                    vllm_api::GetLoadsResponse* reply) override {
    return Inspect(context, [reply](const Dispatcher& dispatcher) {
      reply->set_timestamp(absl::FormatTime(absl::RFC3339_sec, absl::Now(), absl::UTCTimeZone()));
      reply->set_version(Version());
      reply->set_dp_rank_count(1);
      WriteLoad(dispatcher, *reply->add_loads());
    });
  }

 private:
  using Call = GenerateCall<VllmCodec>;

  absl::Status Authorize(const Context& context) const {
    return generator_.Authorize(Metadata(context, "authorization"));
  }

  // Answers from the fleet's thread.
  Reactor* Inspect(Context* context, absl::AnyInvocable<void(const Dispatcher&)> write) {
    if (const absl::Status status = Authorize(*context); !status.ok()) return Finish(context, status);
    Reactor* reactor = context->DefaultReactor();
    hosted_.fleet.Inspect([reactor, write = std::move(write)](const Dispatcher& dispatcher) mutable {
      write(dispatcher);
      reactor->Finish(::grpc::Status::OK);
    });
    return reactor;
  }

  std::vector<std::shared_ptr<Call>> FindCalls(const vllm_api::AbortRequest& request) const {
    std::vector<std::shared_ptr<Call>> found;
    const std::lock_guard lock(mutex_);
    for (const std::string& id : request.request_ids()) {
      const auto [first, end] = calls_.equal_range(id);
      for (auto entry = first; entry != end && !id.empty(); ++entry) found.push_back(entry->second);
    }
    return found;
  }

  Generator& generator_;
  HostedModel& hosted_;
  const absl::Time started_ = MonotonicNow();

  mutable std::mutex mutex_;
  std::multimap<std::string, std::shared_ptr<Call>> calls_;  // By the client's id, which may repeat.
};

}  // namespace

std::unique_ptr<GrpcApi> NewVllmApi(Generator& generator, const ModelCatalog& models) {
  return std::make_unique<VllmService>(generator, *models.all().front());
}

}  // namespace baton::router
