#include "services/router/telemetry/otlp_messages.h"

#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>

#include "engine/text/utf8.h"
#include "services/common/process.h"

namespace baton::router {
namespace {

// vLLM's.
constexpr std::string_view kRequestSpanName = "llm_request";

class Attributes {
 public:
  explicit Attributes(google::protobuf::RepeatedPtrField<otlp::KeyValue>* list) : list_(*list) {}

  // Leaves out an empty text. A collector refuses a whole batch for one that is not UTF-8.
  Attributes& Text(std::string_view key, std::string_view value) {
    if (!value.empty()) Add(key).set_string_value(RepairUtf8(value));
    return *this;
  }
  Attributes& Int(std::string_view key, int64_t value) {
    Add(key).set_int_value(value);
    return *this;
  }
  // To six places, so that a float's 0.7 is 0.7.
  Attributes& Real(std::string_view key, double value) {
    Add(key).set_double_value(std::round(value * 1e6) / 1e6);
    return *this;
  }
  Attributes& Seconds(std::string_view key, absl::Duration value) {
    return Real(key, absl::ToDoubleSeconds(value));
  }

 private:
  otlp::KeyValue::Value& Add(std::string_view key) {
    otlp::KeyValue& entry = *list_.Add();
    entry.set_key(key);
    return *entry.mutable_value();
  }

  google::protobuf::RepeatedPtrField<otlp::KeyValue>& list_;
};

// Which stages a request has reached. One that was refused has reached none.
struct Reached {
  explicit Reached(const RequestRecord& record)
      : queue(record.sampling.has_value()),
        prefill(record.outcome.times.first_token.has_value()),
        transfer(!record.outcome.kv_path.empty() || record.stages.transfer > absl::ZeroDuration()),
        decode(record.outcome.decode_start.has_value()) {}

  bool queue;
  bool prefill;
  bool transfer;
  bool decode;
};

void DescribeRequest(const RequestRecord& record, Attributes attributes) {
  const Outcome& outcome = record.outcome;
  attributes.Text("gen_ai.request.id", record.id)
      .Text("gen_ai.response.model", record.model)
      .Int("gen_ai.usage.prompt_tokens", outcome.usage.prompt_tokens)
      .Int("gen_ai.usage.completion_tokens", outcome.usage.completion_tokens)
      .Seconds("gen_ai.latency.e2e", record.stages.total());
  if (record.sampling) {
    attributes.Int("gen_ai.request.n", record.sampling->n)
        .Int("gen_ai.request.max_tokens", record.sampling->max_tokens)
        .Real("gen_ai.request.temperature", record.sampling->temperature)
        .Real("gen_ai.request.top_p", record.sampling->top_p);
  }
  if (const Stages& stages = record.stages; outcome.times.first_token) {
    attributes.Seconds("gen_ai.latency.time_in_queue", stages.queue)
        .Seconds("gen_ai.latency.time_to_first_token", stages.queue + stages.prefill)
        .Seconds("gen_ai.latency.time_in_model_prefill", stages.prefill)
        .Seconds("gen_ai.latency.time_in_model_decode", stages.decode)
        .Seconds("gen_ai.latency.time_in_model_inference", stages.total() - stages.queue)
        .Seconds("baton.transfer_seconds", stages.transfer);
  }
  attributes.Text("baton.route", record.route)
      .Int("baton.status", HttpStatus(outcome.status.code()))
      .Text("baton.finish_reason", DescribeFinish(outcome))
      .Text("baton.decode_worker", outcome.decode_worker)
      .Text("baton.prefill_worker", outcome.prefill_worker)
      .Int("baton.cached_tokens", outcome.usage.cached_tokens)
      .Int("baton.restored_tokens", outcome.restored_tokens)
      .Text("baton.kv_path", outcome.kv_path)
      .Int("baton.kv_bytes", outcome.kv_bytes)
      .Int("baton.preemptions", outcome.preemptions)
      .Int("baton.migrations", outcome.migrations);
}

void SetTimes(absl::Time start, absl::Duration length, otlp::Span& span) {
  span.set_start_time_unix_nano(absl::ToUnixNanos(start));
  span.set_end_time_unix_nano(absl::ToUnixNanos(start + length));
}

void AddStages(const RequestRecord& record, const TraceContext& trace, otlp::ScopeSpans& scope) {
  absl::Time start = record.wall_arrival;
  std::string id = trace.span_id;
  const auto add = [&](std::string_view name, absl::Duration length) {
    otlp::Span& span = *scope.add_spans();
    ++id.back();
    span.set_trace_id(trace.trace_id);
    span.set_span_id(id);
    span.set_parent_span_id(trace.span_id);
    span.set_trace_state(trace.state);
    span.set_name(name);
    span.set_kind(otlp::Span::KIND_INTERNAL);
    SetTimes(start, length, span);
    start += length;
    return Attributes(span.mutable_attributes());
  };

  const Outcome& outcome = record.outcome;
  const Reached reached(record);
  if (reached.queue) add("queue", record.stages.queue);
  if (reached.prefill)
    add("prefill", record.stages.prefill).Text("baton.prefill_worker", outcome.prefill_worker);
  if (reached.transfer) {
    add("transfer", record.stages.transfer)
        .Text("baton.kv_path", outcome.kv_path)
        .Int("baton.kv_bytes", outcome.kv_bytes)
        .Real("baton.kv_read_seconds", outcome.kv_read_seconds);
  }
  if (reached.decode) add("decode", record.stages.decode).Text("baton.decode_worker", outcome.decode_worker);
}

void AddSpans(const RequestRecord& record, const TraceContext& trace, otlp::ScopeSpans& scope) {
  otlp::Span& span = *scope.add_spans();
  span.set_trace_id(trace.trace_id);
  span.set_span_id(trace.span_id);
  span.set_parent_span_id(trace.parent_span_id);
  span.set_trace_state(trace.state);
  span.set_name(kRequestSpanName);
  span.set_kind(otlp::Span::KIND_SERVER);
  SetTimes(record.wall_arrival, record.stages.total(), span);
  DescribeRequest(record, Attributes(span.mutable_attributes()));
  // By OpenTelemetry's conventions, a client's mistake is no error of a server's span.
  if (HttpStatus(record.outcome.status.code()) >= 500) {
    span.mutable_status()->set_code(otlp::Span::Status::CODE_ERROR);
    span.mutable_status()->set_message(RepairUtf8(record.outcome.status.message()));
  }
  AddStages(record, trace, scope);
}

}  // namespace

otlp::ExportTraceServiceRequest ToOtlp(std::span<const RequestRecord> records,
                                       const OtlpSettings::Pairs& resource) {
  otlp::ExportTraceServiceRequest message;
  otlp::ResourceSpans& spans = *message.add_resource_spans();
  Attributes attributes(spans.mutable_resource()->mutable_attributes());
  for (const auto& [key, value] : resource) attributes.Text(key, value);
  otlp::ScopeSpans& scope = *spans.add_scope_spans();
  scope.mutable_scope()->set_name("baton");
  scope.mutable_scope()->set_version(Version());
  for (const RequestRecord& record : records) {
    if (record.trace) AddSpans(record, *record.trace, scope);
  }
  return message;
}

int CountSpans(const RequestRecord& record) {
  const Reached reached(record);
  return 1 + int{reached.queue} + int{reached.prefill} + int{reached.transfer} + int{reached.decode};
}

}  // namespace baton::router
