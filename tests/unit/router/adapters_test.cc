#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "services/router/dispatch/adapter_updates.h"
#include "services/router/dispatch/dispatcher.h"
#include "tests/unit/router/fake_workers.h"

namespace baton::router {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class AdaptersTest : public testing::Test {
 protected:
  void Add(uint64_t worker, std::vector<AdapterInfo> adapters = {}, WorkerRole role = WorkerRole::kDecode,
           int slots = 2) {
    WorkerIdentity identity = MakeIdentity(worker, role);
    identity.adapter_slots = slots;
    identity.adapters = std::move(adapters);
    dispatcher_.AddWorker(WorkerId{worker}, AddressOf(worker), std::move(identity), {});
  }

  Effects Submit(std::string digest) {
    Request request = MakeRequest(100);
    request.adapter = std::move(digest);
    dispatcher_.Submit(RequestId{++last_request_}, std::move(request));
    return dispatcher_.TakeEffects();
  }

  void Start(AdapterOrder order) {
    outcome_.reset();
    updates_.Start(std::move(order), [this](const absl::Status& status) { outcome_ = status; });
  }

  std::vector<std::string> Advance() {
    std::vector<std::string> sent;
    for (const auto& [worker, id, order] : updates_.Advance()) {
      sent.push_back(absl::StrCat(worker, ":", order.name, "=", order.source));
    }
    return sent;
  }

  Dispatcher dispatcher_{{.model_names = {kModel}, .disaggregation = Disaggregation::kAlways}};
  AdapterUpdates updates_{dispatcher_.workers()};
  std::optional<absl::Status> outcome_;
  uint64_t last_request_ = 0;
};

TEST_F(AdaptersTest, ARequestGoesAndMovesOnlyToWorkersWithItsContent) {
  Add(1, {{"a", "other weights"}});
  Add(2, {{"a", "A"}});
  Add(3, {{"a", "other weights"}}, WorkerRole::kPrefill);
  const Effects::Submit first = Submit("A").submits.at(0);
  EXPECT_EQ(first.worker, WorkerId{2});
  EXPECT_EQ(first.prefill_address, "");
  EXPECT_THAT(dispatcher_.AdaptersOfRequests(/*waiting=*/true), ElementsAre("a"));
  EXPECT_THAT(dispatcher_.AdaptersOfRequests(/*waiting=*/false), IsEmpty());

  Add(4, {{"another name", "A"}});
  Add(5, {{"a", "A"}}, WorkerRole::kPrefill);
  dispatcher_.RemoveWorker(WorkerId{2}, "killed", {});
  const Effects::Submit moved = dispatcher_.TakeEffects().submits.at(0);
  EXPECT_EQ(moved.worker, WorkerId{4});
  EXPECT_EQ(moved.prefill_address, AddressOf(5));
  EXPECT_EQ(Submit("B").deliveries.at(0).output.error, NoAdapterError());
}

TEST_F(AdaptersTest, ANameMeansWhatMostReadyDecodeWorkersHave) {
  const auto digest = [&] { return dispatcher_.workers().adapters().at("a").digest; };
  Add(1, {{"a", "old"}}, WorkerRole::kPrefill);
  EXPECT_EQ(digest(), "");
  Add(2, {{"a", "old"}});
  Add(3, {{"a", "old"}});
  Add(4, {{"a", "new"}});
  EXPECT_EQ(digest(), "old");
  dispatcher_.OnWorkerMessage(WorkerId{2}, {.draining = true}, {}, {});
  EXPECT_EQ(digest(), "new");
  dispatcher_.OnAdapters(WorkerId{4}, {});
  EXPECT_EQ(digest(), "old");
}

TEST(AdapterKeysTest, NoTwoAdaptersOrSaltsShareAKey) {
  std::vector<BlockKey> keys;
  for (const auto& [salt, adapter] :
       {std::pair("", ""), {"", "A"}, {"", "B"}, {"A", ""}, {"A", "B"}, {"", "AB"}}) {
    Request request = MakeRequest(17);
    request.cache_salt = salt;
    request.adapter = adapter;
    const BlockKey key = HashPrompt(request, 16).keys.at(0);
    EXPECT_THAT(keys, testing::Not(testing::Contains(key))) << salt << " " << adapter;
    keys.push_back(key);
  }
}

TEST_F(AdaptersTest, AnUpdateWaitsForEveryWorkerThatLivesOrJoins) {
  Add(1);
  Add(2, {{"from a flag", "F", "f"}, {"b", "B", "/b", /*loaded_at_run_time=*/true}}, WorkerRole::kPrefill);
  Add(3, {}, WorkerRole::kDecode, /*slots=*/0);
  Start({"a", "/a"});
  EXPECT_THAT(Advance(), ElementsAre("1:a=/a", "2:a=/a"));
  updates_.OnResult(WorkerId{1}, 1, absl::OkStatus());
  Add(4);
  updates_.CatchUp(WorkerId{4});
  dispatcher_.RemoveWorker(WorkerId{2}, "killed", {});
  EXPECT_THAT(Advance(), ElementsAre("4:a=/a", "4:b=/b"));
  EXPECT_FALSE(outcome_);
  updates_.OnResult(WorkerId{4}, 1, absl::OkStatus());
  EXPECT_THAT(Advance(), IsEmpty());
  EXPECT_EQ(outcome_, absl::OkStatus());
}

TEST_F(AdaptersTest, ALoadFailsIfAnyWorkerDoesAndAnUnloadOnlyIfAllDo) {
  Start({"a", "/a"});
  EXPECT_TRUE(absl::IsUnavailable(outcome_.value()));
  Add(1);
  Add(2);
  uint64_t id = 1;
  const auto outcome = [&](std::string source, const absl::Status& first, const absl::Status& second) {
    Start({"a", std::move(source)});
    updates_.OnResult(WorkerId{1}, ++id, first);
    updates_.OnResult(WorkerId{2}, id, second);
    Advance();
    return outcome_.value();
  };
  const absl::Status missing = absl::NotFoundError("missing");
  EXPECT_THAT(outcome("/a", absl::OkStatus(), missing).message(),
              HasSubstr("worker 10.0.0.2:8100: missing (it did load on 1 of the others)"));
  EXPECT_TRUE(outcome("", absl::OkStatus(), missing).ok());
  EXPECT_TRUE(absl::IsNotFound(outcome("", missing, missing)));
}

}  // namespace
}  // namespace baton::router
