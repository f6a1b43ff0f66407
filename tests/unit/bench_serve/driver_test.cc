#include "services/cli/bench_serve/driver.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <set>

namespace baton::bench {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::Pointwise;

constexpr TokenId kAnswer = 1;

// Sends a token each second, on a clock that jumps to the next event.
class FakeServer final : public Client {
 public:
  double Now() const override { return now_; }

  void Send(size_t id, const Request& request, Reply& reply) override {
    requests.push_back(request);
    streams_[id] = {&reply, request.max_tokens, now_ + 1};
  }

  void Cancel(size_t id) override { cancelled += static_cast<int>(streams_.erase(id)); }

  void Poll(double deadline, std::vector<size_t>& ended) override {
    const auto next =
        std::ranges::min_element(streams_, {}, [](const auto& entry) { return entry.second.due; });
    if (next == streams_.end() || next->second.due > deadline) {
      now_ = std::max(now_, deadline) + kTimerSlack + std::exchange(oversleep, 0);
      return;
    }
    auto& [id, stream] = *next;
    now_ = std::max(now_, stream.due++);
    stream.reply->Add(now_, 1);
    if (returns_ids) stream.reply->content.ids.push_back(kAnswer);
    if (failing.contains(id)) stream.reply->status = absl::UnavailableError("gone");
    if (stream.reply->status.ok() && stream.reply->output_tokens < stream.tokens) return;
    ended.push_back(id);
    streams_.erase(next);
  }

  std::vector<Request> requests;
  std::set<size_t> failing;
  bool returns_ids = true;
  double oversleep = 0;
  int cancelled = 0;

 private:
  static constexpr double kTimerSlack = 1e-9;

  struct Stream {
    Reply* reply;
    int tokens;
    double due;
  };

  double now_ = 1000;
  std::map<size_t, Stream> streams_;
};

class DriverTest : public testing::Test {
 protected:
  void Add(double arrival, int output_tokens, int turns = 1) {
    plan_.push_back({arrival, std::vector<Turn>(turns, {{{plan_.size(), 4}}, output_tokens})});
  }

  void Play() { result_ = Drive(server_, plan_, options_); }

  void ExpectTimes(double Record::* field, const std::vector<double>& expected) {
    std::vector<double> times;
    times.reserve(result_.records.size());
    for (const Record& record : result_.records) times.push_back(record.*field);
    EXPECT_THAT(times, Pointwise(DoubleNear(1e-6), expected));
  }

  FakeServer server_;
  std::vector<Conversation> plan_;
  DriverOptions options_{.style = {.vocab_size = 1000}};
  Measurement result_;
};

TEST_F(DriverTest, AnOpenLoopDoesNotWaitForAnswers) {
  for (const double arrival : {0.25, 0.5, 2.75}) Add(arrival, 5);
  Play();
  ExpectTimes(&Record::sent, {0.25, 0.5, 2.75});
  EXPECT_TRUE(result_.open_loop);
  EXPECT_NEAR(result_.seconds, 7.75, 1e-6);
  EXPECT_NEAR(result_.records[1].reply.chunks[0].time, 1.5, 1e-6);
  EXPECT_LT(result_.longest_stall, 1e-6);
}

TEST_F(DriverTest, AClosedLoopRefillsEachSlotAtOnce) {
  for (const int tokens : {5, 1, 2, 4, 1}) Add(0, tokens);
  options_.max_concurrency = 2;
  Play();
  ExpectTimes(&Record::sent, {0, 0, 1, 3, 5});
  ExpectTimes(&Record::due, {0, 0, 1, 3, 5});
  EXPECT_FALSE(result_.open_loop);
}

TEST_F(DriverTest, AStallDelaysOnlyTheArrivalsWithinIt) {
  for (const double arrival : {1, 2, 4}) Add(arrival, 1);
  server_.oversleep = 2.9;
  Play();
  ExpectTimes(&Record::due, {1, 2, 4});
  ExpectTimes(&Record::sent, {3, 3, 4});
  EXPECT_NEAR(result_.longest_stall, 2.9, 1e-6);
}

TEST_F(DriverTest, AConversationQuotesItsAnswersAndKeepsItsSlot) {
  Add(0, 2, /*turns=*/3);
  Add(0, 1);
  options_.max_concurrency = 1;
  options_.think_seconds = 0.5;
  Play();
  ExpectTimes(&Record::sent, {0, 2.5, 5, 7});
  const std::vector<Message>& last = server_.requests[2].messages;
  ASSERT_EQ(last.size(), 5);
  EXPECT_EQ(last[0].ids, server_.requests[0].messages[0].ids);
  EXPECT_THAT(last[3].ids, ElementsAre(kAnswer, kAnswer));
  EXPECT_EQ(result_.records[2].prompt_tokens, 16);
}

TEST_F(DriverTest, AnAnswerWithNoIdsIsMadeUpAtItsLength) {
  Add(0, 3, /*turns=*/2);
  server_.returns_ids = false;
  Play();
  EXPECT_EQ(server_.requests.at(1).messages.at(1).ids.size(), 3);
}

TEST_F(DriverTest, AFailureEndsItsConversationOnly) {
  Add(0, 2, /*turns=*/3);
  Add(0, 2);
  options_.max_concurrency = 1;
  server_.failing = {0};
  Play();
  ExpectTimes(&Record::sent, {0, 1});
  EXPECT_EQ(result_.records[0].outcome, Outcome::kFailed);
  EXPECT_EQ(result_.records[1].outcome, Outcome::kCompleted);
}

TEST_F(DriverTest, AnOverdueRequestIsCancelled) {
  Add(0, 100);
  Add(2, 2);
  options_.timeout_seconds = 2.5;
  Play();
  EXPECT_TRUE(absl::IsDeadlineExceeded(result_.records[0].reply.status));
  EXPECT_NEAR(result_.records[0].ended, 2.55, 0.06);
  EXPECT_EQ(result_.records[1].outcome, Outcome::kCompleted);
  EXPECT_EQ(server_.cancelled, 1);
}

TEST_F(DriverTest, AnInterruptionKeepsWhatCame) {
  Add(0, 1);
  Add(0, 100);
  Add(50, 1);
  options_.on_tick = [](const Progress& progress) { return progress.output_tokens < 4; };
  Play();
  EXPECT_TRUE(result_.interrupted);
  ASSERT_EQ(result_.records.size(), 2);
  EXPECT_EQ(result_.records[1].outcome, Outcome::kUnfinished);
  EXPECT_EQ(result_.records[1].reply.output_tokens, 3);
  EXPECT_EQ(server_.cancelled, 1);
}

}  // namespace
}  // namespace baton::bench
