#include "services/router/grpc_api.h"

#include <atomic>
#include <cstddef>
#include <deque>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>

#include "base/numbers.h"
#include "base/status.h"
#include "baton/v1/inference.grpc.pb.h"
#include "services/common/grpc_server.h"
#include "services/router/grpc_messages.h"

namespace baton::router {
namespace {

constexpr size_t kMaxUnsentBytes = size_t{16} << 20;
constexpr const char* kRequestIdKey = "x-request-id";
constexpr std::string_view kRoute = "/baton.v1.Inference/Generate";

std::optional<std::string_view> Metadata(const grpc::CallbackServerContext& context, const char* key) {
  const auto entry = context.client_metadata().find(key);
  if (entry == context.client_metadata().end()) return std::nullopt;
  return std::string_view(entry->second.data(), entry->second.size());
}

// One call of Generate. It is shared by gRPC, until OnDone, and by the generation that it is the sink of.
class GenerateCall final : public grpc::ServerWriteReactor<v1::GenerateResponse>,
                           public GenerationSink,
                           public std::enable_shared_from_this<GenerateCall> {
 public:
  GenerateCall(Generator& generator, RequestRecord record, std::atomic<int>& open_calls)
      : generator_(generator), open_calls_(open_calls), record_(std::move(record)) {}

  void Begin(const grpc::CallbackServerContext& context, const v1::GenerateRequest& request) {
    self_ = shared_from_this();
    ++open_calls_;
    absl::Status status = generator_.Authorize(Metadata(context, "authorization"));
    if (status.ok()) {
      // A copy, because a cancel ends the call, and with it `request`, at any time.
      status = generator_.Offload(
          [self = self_, request] { self->RefuseUnlessOk(self->StartGeneration(request)); });
    }
    RefuseUnlessOk(status);
  }

  void OnDelta(ChoiceDelta delta, const Progress& progress) override {
    v1::GenerateResponse reply = writer_->Write(std::move(delta), progress);
    const size_t bytes = sizeof(reply) + reply.ByteSizeLong();
    const std::lock_guard lock(mutex_);
    if (outcome_) return;
    if (unsent_bytes_ > kMaxUnsentBytes) {
      return Abort(absl::ResourceExhaustedError(
          absl::StrCat("the client has left more than ", HumanBytes(kMaxUnsentBytes), " of replies unread")));
    }
    unsent_bytes_ += bytes;
    unsent_.push_back({std::move(reply), bytes});
    if (progress.finished) outcome_ = absl::OkStatus();
    Advance();
  }

  void OnError(const absl::Status& error) override {
    const std::lock_guard lock(mutex_);
    if (!outcome_) outcome_ = error;
    Advance();
  }

 private:
  struct Unsent {
    v1::GenerateResponse reply;
    size_t bytes;
  };

  absl::Status StartGeneration(const v1::GenerateRequest& message) {
    ABSL_ASSIGN_OR_RETURN(const GenerationRequest request, ReadGenerateRequest(message));
    const auto make_sink = [&](const ServedModel& model) {
      writer_ = std::make_unique<GenerateReplyWriter>(message, model);
      return shared_from_this();
    };
    ABSL_ASSIGN_OR_RETURN(const GenerationHandle generation, generator_.Start(request, record_, make_sink));
    const std::lock_guard lock(mutex_);
    generation_ = generation;
    if (aborted_) generation.Cancel();
    return absl::OkStatus();
  }

  void RefuseUnlessOk(const absl::Status& status) {
    if (status.ok()) return;
    generator_.Refuse(std::move(record_), status);
    OnError(status);
  }

  void OnWriteDone(bool ok) override {
    const std::lock_guard lock(mutex_);
    unsent_bytes_ -= writing_->bytes;
    writing_.reset();
    if (!ok) return Abort(absl::CancelledError("the client has gone"));
    Advance();
  }

  // Also comes when the call's deadline passes.
  void OnCancel() override {
    const std::lock_guard lock(mutex_);
    Abort(absl::CancelledError("the call was cancelled"));
  }

  void OnDone() override {
    --open_calls_;
    const auto self = std::move(self_);
    const std::lock_guard lock(mutex_);  // Waits for whoever called Finish to be done with this object.
  }

  // Both need the lock.
  void Abort(absl::Status status) {
    if (!std::exchange(aborted_, true) && generation_) generation_->Cancel();
    outcome_ = std::move(status);
    unsent_.clear();
    Advance();
  }

  void Advance() {
    if (writing_ || finished_) return;
    if (!unsent_.empty()) {
      writing_ = std::move(unsent_.front());
      unsent_.pop_front();
      StartWrite(&writing_->reply);
    } else if (outcome_) {
      finished_ = true;
      Finish(ToGrpcStatus(*outcome_));
    }
  }

  Generator& generator_;
  std::atomic<int>& open_calls_;
  RequestRecord record_;                         // Until the generation starts.
  std::unique_ptr<GenerateReplyWriter> writer_;  // From then on, for the fleet's thread only.
  std::shared_ptr<GenerateCall> self_;

  std::mutex mutex_;
  std::optional<GenerationHandle> generation_;
  std::optional<Unsent> writing_;
  std::deque<Unsent> unsent_;
  size_t unsent_bytes_ = 0;
  std::optional<absl::Status> outcome_;  // Sent once nothing is unsent.
  bool aborted_ = false;
  bool finished_ = false;
};

class InferenceService final : public GrpcApi, public v1::Inference::CallbackService {
 public:
  explicit InferenceService(Generator& generator) : generator_(generator) {}

  grpc::Service* service() override { return this; }
  int open_calls() const override { return open_calls_; }

  grpc::ServerWriteReactor<v1::GenerateResponse>* Generate(grpc::CallbackServerContext* context,
                                                           const v1::GenerateRequest* request) override {
    RequestRecord record =
        generator_.Open(ChooseRequestId(Metadata(*context, kRequestIdKey)), kRoute,
                        Metadata(*context, "traceparent"), Metadata(*context, "tracestate"));
    context->AddInitialMetadata(kRequestIdKey, record.id);
    const auto call = std::make_shared<GenerateCall>(generator_, std::move(record), open_calls_);
    call->Begin(*context, *request);
    return call.get();
  }

 private:
  Generator& generator_;
  std::atomic<int> open_calls_ = 0;
};

}  // namespace

std::unique_ptr<GrpcApi> GrpcApi::Create(Generator& generator) {
  return std::make_unique<InferenceService>(generator);
}

}  // namespace baton::router
