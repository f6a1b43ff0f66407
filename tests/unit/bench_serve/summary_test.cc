#include "services/cli/bench_serve/summary.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "services/cli/bench_serve/tables.h"

namespace baton::bench {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::IsEmpty;

Record Completed(double sent, const std::vector<Chunk>& chunks) {
  Record record{
      .prompt_tokens = 10, .arrival = sent, .due = sent, .sent = sent, .outcome = Outcome::kCompleted};
  for (const Chunk& chunk : chunks) record.reply.Add(chunk.time, chunk.tokens);
  record.max_tokens = record.reply.output_tokens;
  record.ended = chunks.back().time;
  return record;
}

Record Failed(std::string_view message) {
  Record record = Completed(0, {{50, 1}, {90, 1}});
  record.outcome = Outcome::kFailed;
  record.reply.status = absl::UnknownError(message);
  return record;
}

TEST(Distribution, InterpolatesBetweenRanks) {
  const Distribution values({9, 2, 4, 5, 4, 7, 4, 5});
  EXPECT_DOUBLE_EQ(values.mean(), 5);
  EXPECT_DOUBLE_EQ(values.deviation(), 2);
  EXPECT_DOUBLE_EQ(values.Percentile(0), 2);
  EXPECT_DOUBLE_EQ(values.Percentile(50), 4.5);
  EXPECT_DOUBLE_EQ(values.Percentile(90), 7.6);
  EXPECT_DOUBLE_EQ(values.Percentile(100), 9);
  EXPECT_DOUBLE_EQ(Distribution({3}).Percentile(99), 3);
}

TEST(Summary, AChunksTokensShareItsGap) {
  const Summary summary = Summarise({.records = {Completed(1, {{3, 2}, {4, 1}, {10, 3}})}}, {}, {});
  EXPECT_DOUBLE_EQ(summary.latency_ms(Metric::kTtft).mean(), 2000);
  EXPECT_DOUBLE_EQ(summary.latency_ms(Metric::kE2el).mean(), 9000);
  EXPECT_DOUBLE_EQ(summary.latency_ms(Metric::kTpot).mean(), 1400);
  EXPECT_DOUBLE_EQ(summary.latency_ms(Metric::kItl).mean(), 1750);
  EXPECT_DOUBLE_EQ(summary.latency_ms(Metric::kItl).max(), 2000);
  EXPECT_DOUBLE_EQ(summary.latency_ms(Metric::kChunkGap).max(), 6000);
}

TEST(Summary, AnUnfinishedRequestGivesTokensButNoEndAndAFailedOneNothing) {
  Record unfinished = Completed(0, {{1, 1}, {4, 1}});
  unfinished.outcome = Outcome::kUnfinished;
  const Summary summary =
      Summarise({.records = {Completed(4, {{6, 1}}), unfinished, Failed("x")}, .seconds = 6}, {}, {});
  EXPECT_EQ(summary.completed, 1);
  EXPECT_EQ(summary.unfinished, 1);
  EXPECT_EQ(summary.failed, 1);
  EXPECT_EQ(summary.peak_concurrency, 2);
  EXPECT_EQ(summary.input_tokens, 20);
  EXPECT_DOUBLE_EQ(summary.PerSecond(summary.output_tokens), 0.5);
  EXPECT_DOUBLE_EQ(summary.latency_ms(Metric::kTtft).mean(), 1500);
  EXPECT_DOUBLE_EQ(summary.latency_ms(Metric::kItl).max(), 3000);
  EXPECT_DOUBLE_EQ(summary.latency_ms(Metric::kE2el).max(), 2000);
  EXPECT_TRUE(summary.latency_ms(Metric::kTpot).empty());
  EXPECT_EQ(summary.good, std::nullopt);
}

TEST(Summary, AGoodRequestMeetsEveryLimit) {
  const Measurement measurement{.records = {Completed(0, {{1, 1}}), Completed(0, {{2, 1}, {3, 1}}),
                                            Completed(0, {{1, 1}, {1.5, 1}, {3, 1}}), Failed("x")}};
  const auto good = [&](const std::vector<Limit>& limits) { return Summarise(measurement, limits, {}).good; };
  EXPECT_EQ(good({{Metric::kE2el, 1e9}}), 3);
  EXPECT_EQ(good({{Metric::kTtft, 1000}}), 2);
  EXPECT_EQ(good({{Metric::kTpot, 1000}}), 3);
  EXPECT_EQ(good({{Metric::kItl, 1000}}), 2);
  EXPECT_EQ(good({{Metric::kTtft, 1000}, {Metric::kItl, 1000}}), 1);
}

TEST(Summary, GroupsFailuresThatDifferInNumbersOnly) {
  const Summary summary = Summarise({.records = {Failed("HTTP 500"), Failed("HTTP 400: 9,001 tokens"),
                                                 Failed("HTTP 400: 77 tokens"), Failed("HTTP 501")}},
                                    {}, {});
  EXPECT_THAT(summary.failures, ElementsAre(FieldsAre("HTTP 400: 9,001 tokens", 2), FieldsAre("HTTP 500", 1),
                                            FieldsAre("HTTP 501", 1)));
}

TEST(Summary, WarnsWhenTheGeneratorWasTheBottleneck) {
  EXPECT_FALSE(Summarise({.peak_cpu_share = 0.5, .longest_stall = 0.01}, {}, {}).generator_was_bottleneck);
  EXPECT_THAT(Summarise({.peak_cpu_share = 0.97}, {}, {}).warnings, ElementsAre(HasSubstr("97% of a core")));
  EXPECT_THAT(Summarise({.longest_stall = 0.3}, {}, {}).warnings, ElementsAre(HasSubstr("300 ms")));

  Record late = Completed(1, {{2, 1}});
  late.arrival = 0;
  EXPECT_THAT(Summarise({.records = {late}, .open_loop = true}, {}, {}).warnings, IsEmpty());
  late.due = 0.5;
  EXPECT_THAT(Summarise({.records = {late}, .open_loop = true}, {}, {}).warnings,
              ElementsAre(HasSubstr("500 ms late")));
}

TEST(Summary, WarnsWhenTheWorkWasNotWhatWasAskedFor) {
  Record record = Completed(0, {{1, 1}});
  record.max_tokens = 2;
  record.reply.cached_tokens = 8;
  EXPECT_THAT(Summarise({.records = {record}}, {}, {}).warnings, IsEmpty());
  EXPECT_THAT(Summarise({.records = {record}}, {}, {.full_answers = true, .no_cache_hits = true}).warnings,
              ElementsAre(HasSubstr("ignore_eos"), HasSubstr("--seed")));
  record.reply.Add(2, 2);
  EXPECT_THAT(Summarise({.records = {record}}, {}, {}).warnings, ElementsAre(HasSubstr("more tokens")));
}

TEST(Figure, KeepsThreeDigits) {
  EXPECT_EQ(Figure(0), "0");
  EXPECT_EQ(Figure(0.01234), "0.0123");
  EXPECT_EQ(Figure(12.34), "12.3");
  EXPECT_EQ(Figure(12345.6), "12,346");
}

}  // namespace
}  // namespace baton::bench
