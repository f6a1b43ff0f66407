#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <prometheus/counter.h>

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "services/router/telemetry/otlp_settings.h"
#include "services/router/telemetry/span_exporter.h"
#include "services/router/telemetry/trace_context.h"
#include "tests/support/status_testing.h"

namespace baton::router {
namespace {

const std::string kTrace = "4bf92f3577b34da6a3ce929d0e0e4736";
const std::string kIds = kTrace + "-00f067aa0ba902b7";

TEST(TraceContextTest, ReadsThisVersionAndLaterOnes) {
  const TraceContext context = ParseTraceContext("00-" + kIds + "-03", "a=1").value_or(TraceContext());
  EXPECT_EQ(absl::BytesToHexString(context.trace_id), kTrace);
  EXPECT_EQ(absl::BytesToHexString(context.parent_span_id), "00f067aa0ba902b7");
  EXPECT_EQ(context.state, "a=1");
  EXPECT_TRUE(context.sampled);

  const TraceContext later = ParseTraceContext("01-" + kIds + "-02-more", "a=\xff").value_or(context);
  EXPECT_FALSE(later.sampled);
  EXPECT_EQ(later.state, "");
}

TEST(TraceContextTest, IgnoresWhatIsMalformed) {
  for (const std::string& header : std::vector<std::string>{
           "", "00-" + kIds, "00-" + kIds + "-1", "00-" + kIds + "-0g", "00-" + kIds + "-0A",
           "00-" + kIds + "-01-more", "ff-" + kIds + "-01", "00-" + kTrace + "-0000000000000000-01",
           "00-0" + kIds + "-01", "00-" + std::string(32, '0') + "-00f067aa0ba902b7-01"}) {
    EXPECT_FALSE(ParseTraceContext(header, "")) << header;
  }
}

absl::StatusOr<OtlpSettings> Read(std::string_view endpoint,
                                  const std::map<std::string, std::string>& variables = {}) {
  return OtlpSettings::Read(endpoint, [&](const char* name) {
    const auto entry = variables.find(name);
    return entry == variables.end() ? nullptr : entry->second.c_str();
  });
}

std::string Target(std::string_view endpoint, const std::string& protocol = "") {
  const auto settings = Read(endpoint, {{"OTEL_EXPORTER_OTLP_PROTOCOL", protocol}});
  if (!settings.ok()) return std::string(settings.status().message());
  return absl::StrCat(settings->tls ? "tls " : "", settings->address, settings->path);
}

TEST(OtlpSettingsTest, TakesEachSpellingOfAnEndpoint) {
  EXPECT_EQ(Target("otel"), "otel:4317");
  EXPECT_EQ(Target("grpc://[::1]"), "[::1]:4317");
  EXPECT_EQ(Target("http://otel.svc:5/"), "otel.svc:5");
  EXPECT_EQ(Target("https://otel"), "tls otel:443");
  EXPECT_EQ(Target("otel", "http/protobuf"), "otel:4318/v1/traces");
  EXPECT_EQ(Target("https://otel:5/own/path", "http/protobuf"), "tls otel:5/own/path");
}

TEST(OtlpSettingsTest, RefusesWhatCannotWork) {
  for (const char* endpoint : {"ftp://otel", "otel:0", "otel:x", ":4317", "a b:1", "http://"}) {
    EXPECT_THAT(Read(endpoint), FailsWith("must be host:port")) << endpoint;
  }
  EXPECT_THAT(Read("http://otel:4318/v1/traces"), FailsWith("=http/protobuf"));
  EXPECT_THAT(Read("https://me:secret@otel"),
              testing::AllOf(FailsWith("user name"), testing::Not(FailsWith("secret"))));
  EXPECT_THAT(Read("otel", {{"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/json"}}), FailsWith("'http/json'"));
  EXPECT_THAT(Read("otel", {{"OTEL_BSP_MAX_QUEUE_SIZE", "0"}}), FailsWith("OTEL_BSP_MAX_QUEUE_SIZE"));
  EXPECT_THAT(Read("https://otel", {{"OTEL_EXPORTER_OTLP_CERTIFICATE", "absent.pem"}}),
              FailsWith("absent.pem"));
  for (const char* headers : {"secret", "a=secret%0D%0Ab: c", "a b=secret"}) {
    EXPECT_THAT(Read("otel", {{"OTEL_EXPORTER_OTLP_HEADERS", headers}}),
                testing::AllOf(FailsWith("OTEL_EXPORTER_OTLP_HEADERS"), testing::Not(FailsWith("secret"))));
  }
}

// Gives the `answers` in turn, and then takes everything.
struct ScriptedCollector final : Collector {
  absl::StatusOr<int64_t> Export(std::span<const RequestRecord> records,
                                 const std::stop_token& /*stop*/) override {
    batches.push_back(records.size());
    if (batches.size() > answers.size()) return 0;
    return answers[batches.size() - 1];
  }

  std::vector<absl::Status> answers;
  std::vector<size_t> batches;
};

class SpanExporterTest : public testing::Test {
 protected:
  // The sizes of the batches in which so many requests of one span each are sent.
  std::vector<size_t> Export(int requests, std::vector<absl::Status> answers, int max_queued_spans = 1000) {
    auto owned = std::make_unique<ScriptedCollector>();
    ScriptedCollector& collector = *owned;
    collector.answers = std::move(answers);
    SpanExporter exporter({.max_queued_spans = max_queued_spans, .batch_delay = absl::Hours(1)},
                          std::move(owned), dropped_);
    for (int i = 0; i < requests; ++i) exporter.Add({.trace = StartTrace()});
    EXPECT_TRUE(exporter.Flush(absl::Minutes(2)));
    return collector.batches;
  }

  prometheus::Counter dropped_;
};

TEST_F(SpanExporterTest, BoundsItsBatchesAndItsQueue) {
  EXPECT_THAT(Export(600, {}), testing::ElementsAre(256, 256, 88));
  EXPECT_EQ(dropped_.Value(), 0);
  EXPECT_THAT(Export(12, {}, /*max_queued_spans=*/10), testing::ElementsAre(10));
  EXPECT_EQ(dropped_.Value(), 2);
}

TEST_F(SpanExporterTest, TriesAgainOnlyWhileThatMayHelp) {
  const absl::Status away = absl::UnavailableError("away");
  EXPECT_THAT(Export(2, {away, away}), testing::ElementsAre(2, 2, 2));
  EXPECT_EQ(dropped_.Value(), 0);
  EXPECT_THAT(Export(2, {away, away, away, away}), testing::SizeIs(4));
  EXPECT_EQ(dropped_.Value(), 2);
  EXPECT_THAT(Export(3, {absl::UnauthenticatedError("no")}), testing::SizeIs(1));
  EXPECT_EQ(dropped_.Value(), 5);
}

}  // namespace
}  // namespace baton::router
