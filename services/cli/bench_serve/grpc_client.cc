#include "services/cli/bench_serve/grpc_client.h"

#include <google/protobuf/util/json_util.h>
#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "base/status.h"
#include "baton/v1/inference.grpc.pb.h"
#include "services/common/grpc_server.h"

namespace baton::bench {
namespace {

constexpr int kEventsBetweenSends = 8;

absl::StatusOr<v1::GenerateRequest> SharedFields(const RequestSettings& settings) {
  v1::GenerateRequest fields;
  fields.set_model(settings.model);
  const Sampling& given = settings.sampling;
  v1::Sampling& sampling = *fields.mutable_sampling();
  sampling.set_ignore_eos(given.ignore_eos);
  if (given.temperature) sampling.set_temperature(*given.temperature);
  if (given.top_p) sampling.set_top_p(*given.top_p);
  if (given.top_k) sampling.set_top_k(*given.top_k);
  if (given.min_p) sampling.set_min_p(*given.min_p);
  if (given.frequency_penalty) sampling.set_frequency_penalty(*given.frequency_penalty);
  if (given.presence_penalty) sampling.set_presence_penalty(*given.presence_penalty);
  if (given.repetition_penalty) sampling.set_repetition_penalty(*given.repetition_penalty);

  v1::GenerateRequest extra;
  ABSL_RETURN_IF_ERROR(WithContext(google::protobuf::util::JsonStringToMessage(settings.extra_body, &extra),
                                   "over gRPC, --extra-body must hold fields of baton.v1.GenerateRequest"));
  fields.MergeFrom(extra);
  return fields;
}

// Has one operation pending, whose tag it is, and is deleted when its last one completes.
struct Call {
  enum class Step : uint8_t { kStart, kRead, kFinish };

  size_t id = 0;
  Reply* reply = nullptr;  // Null once cancelled.
  bool keep_content = false;
  bool answer_ended = false;
  Step pending = Step::kStart;
  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientAsyncReader<v1::GenerateResponse>> reader;
  v1::GenerateResponse response;
  grpc::Status status;
};

void ReadResponse(Call& call) {
  const v1::GenerateResponse& response = call.response;
  Reply& reply = *call.reply;
  reply.Add(MonotonicSeconds(), response.token_ids_size());
  call.answer_ended |= !response.finish_reason().empty();
  if (call.keep_content) {
    reply.content.ids.insert(reply.content.ids.end(), response.token_ids().begin(),
                             response.token_ids().end());
    reply.content.text += response.text();
  }
  if (response.has_usage()) {
    reply.prompt_tokens = response.usage().prompt_tokens();
    reply.cached_tokens = response.usage().cached_tokens();
  }
}

absl::Status FinalStatus(const Call& call) {
  if (!call.status.ok()) {
    const absl::Status status = FromGrpcStatus(call.status);
    return WithContext(status, absl::StrCat("gRPC ", absl::StatusCodeToString(status.code())));
  }
  if (!call.answer_ended) return absl::UnavailableError("the stream ended before the answer did");
  return call.reply->chunks.empty() ? absl::UnknownError("the stream held no tokens") : absl::OkStatus();
}

class GrpcClient final : public Client {
 public:
  GrpcClient(const Address& address, const RequestSettings& settings, v1::GenerateRequest shared_fields)
      : settings_(settings),
        shared_fields_(std::move(shared_fields)),
        stub_(v1::Inference::NewStub(NewChannel(address.HostAndPort()))) {}

  ~GrpcClient() override {
    while (!running_.empty()) Cancel(running_.begin()->first);
    std::vector<size_t> ended;
    while (!calls_.empty()) Poll(Now() + 1, ended);
    queue_.Shutdown();
    void* tag = nullptr;
    for (bool ok = false; queue_.Next(&tag, &ok);) {
    }
  }

  void Send(size_t id, const Request& request, Reply& reply) override {
    auto owner = std::make_unique<Call>();
    Call& call = *owner;
    calls_.emplace(&call, std::move(owner));
    running_.emplace(id, &call);
    call.id = id;
    call.reply = &reply;
    call.keep_content = request.keep_content;
    for (const auto& [name, value] : settings_.headers) call.context.AddMetadata(name, value);
    call.reader = stub_->AsyncGenerate(&call.context, ToProto(request), &queue_, &call);
  }

  void Cancel(size_t id) override {
    const auto entry = running_.extract(id);
    if (!entry) return;
    entry.mapped()->reply = nullptr;
    entry.mapped()->context.TryCancel();
  }

  void Poll(double deadline, std::vector<size_t>& ended) override {
    const auto wait_us = static_cast<int64_t>(std::ceil(std::max(0.0, deadline - Now()) * 1e6));
    const gpr_timespec until = wait_us == 0 ? gpr_inf_past(GPR_CLOCK_MONOTONIC)
                                            : gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                                                           gpr_time_from_micros(wait_us, GPR_TIMESPAN));
    for (int i = 0; i < (wait_us == 0 ? kEventsBetweenSends : 1); ++i) {
      void* tag = nullptr;
      bool ok = false;
      if (queue_.AsyncNext(&tag, &ok, until) != grpc::CompletionQueue::GOT_EVENT) return;
      Advance(*static_cast<Call*>(tag), ok, ended);
    }
  }

 private:
  v1::GenerateRequest ToProto(const Request& request) const {
    v1::GenerateRequest proto = shared_fields_;
    proto.mutable_sampling()->set_max_tokens(request.max_tokens);
    for (const Message& message : request.messages) {
      if (settings_.chat) {
        v1::ChatMessage& added = *proto.add_messages();
        added.set_role(proto.messages_size() % 2 == 1 ? "user" : "assistant");
        added.set_content(message.text);
      } else {
        proto.mutable_prompt()->append(message.text);
        proto.mutable_prompt_token_ids()->Add(message.ids.begin(), message.ids.end());
      }
    }
    return proto;
  }

  void Advance(Call& call, bool ok, std::vector<size_t>& ended) {
    if (call.pending == Call::Step::kFinish) {
      if (call.reply != nullptr) {
        call.reply->status = FinalStatus(call);
        running_.erase(call.id);
        ended.push_back(call.id);
      }
      calls_.erase(&call);
    } else if (ok) {
      if (call.pending == Call::Step::kRead && call.reply != nullptr) ReadResponse(call);
      call.pending = Call::Step::kRead;
      call.reader->Read(&call.response, &call);
    } else {
      call.pending = Call::Step::kFinish;
      call.reader->Finish(&call.status, &call);
    }
  }

  const RequestSettings settings_;
  const v1::GenerateRequest shared_fields_;
  const std::unique_ptr<v1::Inference::Stub> stub_;
  grpc::CompletionQueue queue_;
  absl::flat_hash_map<Call*, std::unique_ptr<Call>> calls_;
  absl::flat_hash_map<size_t, Call*> running_;  // Those that have not been cancelled.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Client>> NewGrpcClient(const Address& address,
                                                      const RequestSettings& settings) {
  ABSL_ASSIGN_OR_RETURN(v1::GenerateRequest shared_fields, SharedFields(settings));
  return std::make_unique<GrpcClient>(address, settings, std::move(shared_fields));
}

}  // namespace baton::bench
