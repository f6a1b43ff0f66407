#include "services/cli/bench_plan/simulated_cluster.h"

#include <ctime>
#include <string>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"

namespace baton::planning {
namespace {

constexpr const char* kModelName = "simulated";

// Of processor time, which leaves out what else the machine does meanwhile.
double ThreadSeconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

router::DispatcherOptions ForSimulatedModel(router::DispatcherOptions options) {
  options.model_names = {kModelName};
  return options;
}

}  // namespace

SimulatedCluster::SimulatedCluster(Fleet fleet, Costs costs, router::DispatcherOptions routing)
    : costs_(std::move(costs)),
      dispatcher_(ForSimulatedModel(std::move(routing))),
      next_cache_events_(fleet.size()),
      single_cache_(costs_.worker, fleet.size()) {
  CHECK(!fleet.is_split() || costs_.transfer);
  for (int i = 0; i < fleet.size(); ++i) {
    workers_.emplace_back(static_cast<PeerId>(i), &costs_, &timeline_, static_cast<Surroundings*>(this));
    // Each has a host of its own, and its number as its incarnation.
    dispatcher_.AddWorker(
        static_cast<router::WorkerId>(i), absl::StrCat("worker-", i, ":1"),
        {.role = i < fleet.prefill ? router::WorkerRole::kPrefill : router::WorkerRole::kDecode,
         .incarnation = absl::StrCat(i),
         .model = kModelName,
         .limits = {kVocabSize, costs_.worker.max_model_len},
         .block_size = costs_.worker.block_size,
         .num_blocks = NumBlocks(costs_.worker)},
        RouterTime());
  }
  CarryOutEffects();
}

void SimulatedCluster::Send(size_t id, const bench::Request& request, bench::Reply& reply) {
  Request work{.sampling = {.seed = id, .max_tokens = request.max_tokens}, .choices = {{}}};
  for (const bench::Message& message : request.messages) {
    work.prompt.insert(work.prompt.end(), message.ids.begin(), message.ids.end());
  }
  reply.status = dispatcher_.Admit(1);
  if (!reply.status.ok()) return ended_.push_back(id);

  exchanges_[RequestId{id}] = {&reply, request.keep_content ? work.prompt : std::vector<TokenId>()};
  counts_.single_cache_tokens += single_cache_.Serve(work.prompt, static_cast<int>(work.prompt.size()));

  const double began = ThreadSeconds();
  const int block_size = dispatcher_.hashed_block_size();
  router::PromptKeys keys = block_size > 0 ? router::HashPrompt(work, block_size) : router::PromptKeys();
  const double hashed = ThreadSeconds();
  dispatcher_.Submit(RequestId{id}, std::move(work), std::move(keys));
  counts_.decision_seconds.push_back(ThreadSeconds() - hashed);
  counts_.hashing_seconds.push_back(hashed - began);
  CarryOutEffects();
}

void SimulatedCluster::Cancel(size_t id) {
  exchanges_.erase(RequestId{id});
  std::erase(ended_, id);
  dispatcher_.Cancel(RequestId{id});
  CarryOutEffects();
}

void SimulatedCluster::Poll(double deadline, std::vector<size_t>& ended) {
  while (ended_.empty() && timeline_.RunNext(deadline)) {
  }
  ended.insert(ended.end(), ended_.begin(), ended_.end());
  ended_.clear();
}

void SimulatedCluster::OnReport(PeerId from, router::WorkerLoad load, const CacheEvents& events,
                                std::vector<RequestOutput> outputs) {
  const auto worker = static_cast<router::WorkerId>(from);
  std::optional<uint64_t>& sequence = next_cache_events_[static_cast<size_t>(from)];
  if (sequence && !events.empty()) dispatcher_.OnCacheEvents(worker, (*sequence)++, events);
  dispatcher_.OnWorkerMessage(worker, std::move(load), std::move(outputs), RouterTime());
  CarryOutEffects();
}

void SimulatedCluster::CarryOutEffects() {
  router::Effects effects = dispatcher_.TakeEffects();
  // No event is ever lost, so the router asks only at the start, when the caches are empty.
  for (const router::WorkerId worker : effects.watches) {
    CHECK(!std::exchange(next_cache_events_[static_cast<size_t>(worker)], 0));
  }
  const double arrival = timeline_.now() + costs_.request_seconds;
  for (router::Effects::Submit& submit : effects.submits) {
    timeline_.At(arrival, [this, submit = std::move(submit)]() mutable {
      std::optional<PeerId> prefill;
      if (!submit.prefill_incarnation.empty()) prefill = PeerId{std::stoull(submit.prefill_incarnation)};
      workers_[static_cast<size_t>(submit.worker)].Submit(submit.id, std::move(submit.request), prefill);
    });
  }
  for (const router::Effects::Cancel& cancel : effects.cancels) {
    timeline_.At(arrival, [this, cancel] { workers_[static_cast<size_t>(cancel.worker)].Cancel(cancel.id); });
  }
  for (const router::Effects::Delivery& delivery : effects.deliveries) Deliver(delivery.output);
}

void SimulatedCluster::Deliver(const RequestOutput& output) {
  auto& [reply, tokens] = exchanges_.at(output.id);
  if (output.prompt) {
    reply->cached_tokens = output.prompt->cached_tokens;
    counts_.handed_off += static_cast<int>(output.prompt->remote);
  }
  for (const ChoiceOutput& choice : output.choices) {
    reply->Add(timeline_.now(), static_cast<int>(choice.tokens.size()));
    if (tokens.empty()) continue;
    for (const SampledToken& sampled : choice.tokens) reply->content.ids.push_back(sampled.token);
  }
  if (!output.finished) return;

  reply->status = output.error;
  if (const std::vector<TokenId>& answer = reply->content.ids; !answer.empty()) {
    const int prompt_length = static_cast<int>(tokens.size());
    tokens.insert(tokens.end(), answer.begin(), answer.end() - 1);  // The last is never computed.
    single_cache_.Serve(tokens, prompt_length);
  }
  ended_.push_back(static_cast<size_t>(output.id));
  exchanges_.erase(output.id);
}

absl::Time SimulatedCluster::RouterTime() const { return absl::UnixEpoch() + absl::Seconds(timeline_.now()); }

}  // namespace baton::planning
