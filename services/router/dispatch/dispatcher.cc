#include "services/router/dispatch/dispatcher.h"

#include <algorithm>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "base/numbers.h"
#include "base/status.h"

namespace baton::router {
namespace {

// A longer gap between ticks means that the router itself was stopped or starved.
constexpr absl::Duration kLongestTickGap = absl::Seconds(1);
constexpr absl::Duration kRememberLostWorkers = absl::Minutes(5);

}  // namespace

absl::Status NoDecodeWorkerError() {
  return absl::UnavailableError(
      "no decode worker is ready; try again shortly, or see /status for the state of each of --workers");
}

absl::Status NoAdapterError() {
  return absl::UnavailableError(
      "no ready decode worker has this LoRA adapter; try again shortly, or see /status for each worker's "
      "adapters");
}

Dispatcher::Dispatcher(DispatcherOptions options)
    : options_(std::move(options)),
      workers_(options_.model_names, options_.model_metadata),
      index_(options_.placement.max_indexed_blocks) {}

void Dispatcher::AddWorker(WorkerId id, std::string address, WorkerIdentity identity, absl::Time now) {
  const Worker& worker = workers_.Add(id, std::move(address), std::move(identity), now);
  if (worker.InUse() && IsCacheAware()) effects_.watches.push_back(id);
}

void Dispatcher::OnCacheEvents(WorkerId id, uint64_t sequence, const CacheEvents& events) {
  const Worker* worker = workers_.Find(id);
  if (worker == nullptr || !worker->InUse() || !IsCacheAware()) return;
  if (sequence == 0) {
    index_.Clear(worker->slot);
  } else if (sequence != worker->next_cache_events) {
    // Once for each gap. Until the answer comes, what the index has is still the best guess.
    if (worker->next_cache_events) effects_.watches.push_back(id);
    return workers_.SetNextCacheEvents(id, std::nullopt);
  }
  index_.Apply(worker->slot, events);
  workers_.SetNextCacheEvents(id, sequence + 1);
}

void Dispatcher::OnWorkerMessage(WorkerId id, WorkerLoad load, std::vector<RequestOutput> outputs,
                                 absl::Time now) {
  const Worker* worker = workers_.Find(id);
  if (worker == nullptr || worker->state == WorkerState::kLost) return;
  // The load is as it was after these outputs, so they are counted first.
  for (RequestOutput& output : outputs) OnOutput(id, std::move(output));
  workers_.Report(id, std::move(load), now);
}

void Dispatcher::RemoveWorker(WorkerId id, std::string_view reason, absl::Time now) {
  const Worker* worker = workers_.Find(id);
  if (worker == nullptr || worker->state == WorkerState::kLost) return;
  const bool was_used = worker->state != WorkerState::kIgnored;
  const bool was_draining = worker->state == WorkerState::kDraining;
  workers_.MarkLost(id, std::string(reason), now);
  if (!was_used) return;

  // The worker may still answer at another of its addresses, which is then no longer a duplicate.
  for (const auto& [other_id, other] : workers_.all()) {
    if (other.state == WorkerState::kIgnored && other.identity.incarnation == worker->identity.incarnation) {
      effects_.disconnects.push_back(other_id);
    }
  }

  std::vector<RequestId> orphans;
  // The next worker may get this one's slot, so no claim on it can stay.
  for (auto& [request_id, flight] : flights_) {
    if (flight.tried.back() == id) orphans.push_back(request_id);
    if (flight.prefill && flight.prefill->worker == id) Unbook(flight, *flight.prefill);
  }
  index_.Clear(worker->slot);
  std::ranges::sort(orphans);  // Oldest first, and the same in every run.
  const std::string cause = absl::StrCat("decode worker ", worker->address, " was lost (", reason, ")");
  for (const RequestId orphan : orphans) Migrate(orphan, cause, was_draining);
}

void Dispatcher::Tick(absl::Time now) {
  if (now - last_tick_ > kLongestTickGap) workers_.Excuse(now - last_tick_, now);
  last_tick_ = now;
  workers_.ForgetLostBefore(now - kRememberLostWorkers);
  for (const auto& [id, worker] : workers_.all()) {
    if (worker.state == WorkerState::kLost || now - worker.last_heard <= options_.worker_timeout) continue;
    effects_.disconnects.push_back(id);
    RemoveWorker(id, absl::StrCat("silent for ", absl::FormatDuration(options_.worker_timeout)), now);
  }
}

absl::Status Dispatcher::Admit(int count) const {
  if (count > options_.max_queued_requests) {
    return InvalidArgument("prompt lists ", WithCommas(count), " prompts but --max-queued-requests is ",
                           WithCommas(options_.max_queued_requests), "; send them in several requests");
  }
  if (!workers_.Limits()) return NoDecodeWorkerError();
  if (waiting_ + count > options_.max_queued_requests) {
    return absl::ResourceExhaustedError(
        absl::StrCat(WithCommas(waiting_), " requests are waiting and --max-queued-requests is ",
                     WithCommas(options_.max_queued_requests), "; try again shortly"));
  }
  return absl::OkStatus();
}

void Dispatcher::Submit(RequestId id, Request request, PromptKeys keys) {
  if (keys.block_size != hashed_block_size()) keys = HashPrompt(request, hashed_block_size());
  const auto [entry, is_new] =
      flights_.try_emplace(id, Flight{.request = std::move(request), .keys = std::move(keys)});
  CHECK(is_new);
  ++waiting_;
  Flight& flight = entry->second;
  if (!Place(id, flight)) Fail(id, flight.request.adapter.empty() ? NoDecodeWorkerError() : NoAdapterError());
}

void Dispatcher::Cancel(RequestId id) {
  const auto entry = flights_.find(id);
  if (entry == flights_.end()) return;
  effects_.cancels.push_back({.worker = entry->second.tried.back(), .id = id});
  ReleaseWork(entry->second);
  Forget(id);
}

void Dispatcher::CancelChoice(RequestId id, int choice_index) {
  const auto entry = flights_.find(id);
  if (entry == flights_.end()) return;
  Flight& flight = entry->second;
  if (!DropChoice(flight, choice_index)) return;
  if (flight.request.choices.empty()) {
    Cancel(id);
  } else {
    effects_.cancels.push_back({.worker = flight.tried.back(), .id = id, .choice_index = choice_index});
  }
}

Effects Dispatcher::TakeEffects() { return std::exchange(effects_, {}); }

std::set<std::string> Dispatcher::AdaptersOfRequests(bool waiting) const {
  std::set<std::string_view> digests;
  for (const auto& [id, flight] : flights_) {
    if (flight.waiting == waiting && !flight.request.adapter.empty()) digests.insert(flight.request.adapter);
  }
  std::set<std::string> names;
  for (const auto& [name, adapter] : workers_.adapters()) {
    if (digests.contains(adapter.digest)) names.insert(name);
  }
  return names;
}

bool Dispatcher::Place(RequestId id, Flight& flight) {
  const Placer placer(options_.placement, workers_, index_, flight.request, flight.keys);
  const bool always_sent =
      options_.disaggregation == Disaggregation::kAlways && !workers_.ready(WorkerRole::kPrefill).empty();
  const Placer::Pick decode = placer.PickDecode(flight.tried, !always_sent);
  if (decode.worker == nullptr) return false;
  const Placer::Pick prefill = PickPrefill(placer, decode);

  Effects::Submit submit{.worker = decode.worker->id, .id = id, .request = flight.request};
  workers_.AddWork(submit.worker, {.sequences = std::ssize(flight.request.choices)});
  flight.decode = Book(flight, decode, /*computes_prompt=*/prefill.worker == nullptr);
  if (prefill.worker != nullptr) {
    submit.prefill_address = prefill.worker->address;
    submit.prefill_incarnation = prefill.worker->identity.incarnation;
    flight.prefill = Book(flight, prefill, /*computes_prompt=*/true);
  }
  flight.unannounced = Placement{.decode_worker = decode.worker->address,
                                 .prefill_worker = submit.prefill_address,
                                 .migrations = static_cast<int>(flight.tried.size())};
  flight.tried.push_back(submit.worker);
  effects_.submits.push_back(std::move(submit));
  return true;
}

Placer::Pick Dispatcher::PickPrefill(const Placer& placer, const Placer::Pick& decode) const {
  if (options_.disaggregation == Disaggregation::kAlways) return placer.PickPrefill(decode);
  if (options_.disaggregation == Disaggregation::kNever) return {};
  if (decode.uncached_tokens <= options_.max_local_prompt_tokens) return {};
  const Placer::Pick prefill = placer.PickPrefill(decode);
  return prefill.worker != nullptr && placer.IsWorthSending(decode, prefill) ? prefill : Placer::Pick();
}

Dispatcher::Booking Dispatcher::Book(const Flight& flight, const Placer::Pick& pick, bool computes_prompt) {
  const Worker& worker = *pick.worker;
  Booking booking = {
      .worker = worker.id, .slot = worker.slot, .tokens = computes_prompt ? pick.uncached_tokens : 0};
  // A worker that tells of no cache may have none.
  if (worker.next_cache_events && worker.identity.block_size == flight.keys.block_size) {
    booking.claimed_blocks = index_.Claim(worker.slot, flight.keys.keys);
  }
  workers_.AddWork(worker.id, {.tokens = booking.tokens});
  workers_.CountPick(worker.id, pick.uncached_tokens);
  return booking;
}

void Dispatcher::ReleaseTokens(Booking& booking) {
  if (booking.tokens > 0) workers_.AddWork(booking.worker, {.tokens = -std::exchange(booking.tokens, 0)});
}

void Dispatcher::Unbook(const Flight& flight, Booking& booking) {
  ReleaseTokens(booking);
  index_.Release(booking.slot, std::span(flight.keys.keys).first(std::exchange(booking.claimed_blocks, 0)));
}

void Dispatcher::OnOutput(WorkerId worker, RequestOutput output) {
  const RequestId id = output.id;
  const auto entry = flights_.find(id);
  if (entry == flights_.end() || entry->second.tried.back() != worker) return;
  Flight& flight = entry->second;

  if (!flight.waiting) output.prompt.reset();
  if (output.prompt) {
    flight.waiting = false;
    --waiting_;
    flight.request.sampling.prompt_logprobs.reset();
  }
  if (!output.choices.empty()) ReleasePromptWork(flight);
  RecordChoices(flight, output.choices);

  const bool worker_finished = output.finished;
  const absl::Status error = std::exchange(output.error, absl::OkStatus());
  const bool complete = flight.request.choices.empty();
  output.finished = complete;
  if (output.prompt || output.transfer || output.preemptions > 0 || !output.choices.empty()) {
    effects_.deliveries.push_back({std::move(output), std::exchange(flight.unannounced, std::nullopt)});
  }

  if (complete) {
    ReleaseWork(flight);
    Forget(id);
  } else if (absl::IsUnavailable(error)) {
    const Worker& source = *workers_.Find(worker);
    Migrate(id,
            absl::StrCat("decode worker ", source.address, " gave the request up (", error.message(), ")"),
            source.state == WorkerState::kDraining);
  } else if (worker_finished) {
    ReleaseWork(flight);
    Fail(id, error.ok() ? absl::InternalError("the worker ended the request before its choices") : error);
  }
}

void Dispatcher::RecordChoices(Flight& flight, std::vector<ChoiceOutput>& choices) {
  std::vector<Choice>& unfinished = flight.request.choices;
  // A cancelled choice goes on until the cancel reaches its worker.
  std::erase_if(choices, [&](const ChoiceOutput& news) {
    return std::ranges::find(unfinished, news.index, &Choice::index) == unfinished.end();
  });
  for (const ChoiceOutput& news : choices) {
    const auto choice = std::ranges::find(unfinished, news.index, &Choice::index);
    if (choice == unfinished.end()) continue;
    for (const SampledToken& sampled : news.tokens) choice->generated.push_back(sampled.token);
    if (news.finish_reason) DropChoice(flight, news.index);
  }
}

bool Dispatcher::DropChoice(Flight& flight, int choice_index) {
  const auto is_it = [&](const Choice& choice) { return choice.index == choice_index; };
  if (std::erase_if(flight.request.choices, is_it) == 0) return false;
  workers_.AddWork(flight.tried.back(), {.sequences = -1});
  return true;
}

void Dispatcher::Migrate(RequestId id, std::string_view reason, bool was_draining) {
  Flight& flight = flights_.at(id);
  ReleaseWork(flight);
  if (!was_draining && ++flight.suspect_moves > options_.max_migrations) {
    Fail(id, absl::UnavailableError(absl::StrCat(reason, ", and the request has already moved ",
                                                 options_.max_migrations, " times (--max-migrations)")));
  } else if (Place(id, flight)) {
    ++migrations_;
  } else {
    Fail(id, absl::UnavailableError(
                 absl::StrCat(reason, ", and no other with its weights can take the request")));
  }
}

void Dispatcher::Fail(RequestId id, absl::Status error) {
  effects_.deliveries.push_back({.output = {.id = id, .finished = true, .error = std::move(error)},
                                 .placement = std::move(flights_.at(id).unannounced)});
  Forget(id);
}

void Dispatcher::ReleasePromptWork(Flight& flight) {
  ReleaseTokens(flight.decode);
  if (flight.prefill) Unbook(flight, *flight.prefill);
  flight.prefill.reset();
}

void Dispatcher::ReleaseWork(Flight& flight) {
  ReleasePromptWork(flight);
  Unbook(flight, flight.decode);
  workers_.AddWork(flight.tried.back(), {.sequences = -std::ssize(flight.request.choices)});
}

void Dispatcher::Forget(RequestId id) {
  const auto entry = flights_.find(id);
  if (entry->second.waiting) --waiting_;
  flights_.erase(entry);
}

}  // namespace baton::router
