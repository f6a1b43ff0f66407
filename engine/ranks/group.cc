#include "engine/ranks/group.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "engine/ranks/rendezvous.h"

namespace baton::ranks {

Group::Group(const EngineOptions& options, FailureHandler on_failure)
    : options_(options), shard_(options.shard()), on_failure_(std::move(on_failure)) {}

Group::~Group() {
  if (End(absl::OkStatus()) && shard_.leads()) SendToAll(Farewell());
}

absl::Status Group::Join(std::function<absl::Status(int port)> on_waiting) {
  if (shard_.is_whole()) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(exchange_,
                        UcxExchange::Create(shard_.rank, options_.nnodes == 1 ? "127.0.0.1" : options_.host));
  if (shard_.leads()) {
    ABSL_RETURN_IF_ERROR(
        AwaitFollowers(options_, {std::move(on_waiting), std::bind_front(&Group::AddLink, this)}));
  } else {
    ABSL_ASSIGN_OR_RETURN(Socket socket, JoinLeader(options_));
    AddLink(0, std::move(socket));
  }
  ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> addresses, Gather(exchange_->Address()));
  return exchange_->Connect(addresses);
}

absl::StatusOr<std::vector<std::string>> Group::Gather(std::string own) {
  std::vector<std::string> parts = {std::move(own)};
  if (!shard_.leads()) SendToAll(Gathered{std::exchange(parts, {})});
  ABSL_RETURN_IF_ERROR(Await([&] {
    if (gathered_.size() < links_.size()) return false;
    for (const auto& [rank, theirs] : std::exchange(gathered_, {}))
      parts.insert(parts.end(), theirs.begin(), theirs.end());
    return true;
  }));
  if (std::ssize(parts) != shard_.ranks) return absl::DataLossError("a rank broke the protocol");
  if (shard_.leads()) SendToAll(Gathered{parts});
  return parts;
}

absl::Status Group::Agree(const std::map<std::string, std::string>& settings) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> all,
                        Gather(absl::StrJoin(settings, "\n", absl::PairFormatter(" "))));
  const std::vector<std::string_view> leaders = absl::StrSplit(all.front(), '\n');
  for (int rank = 1; rank < shard_.ranks; ++rank) {
    const std::vector<std::string_view> theirs = absl::StrSplit(all[rank], '\n');
    const auto [ours, other] = std::ranges::mismatch(leaders, theirs);
    if (ours == leaders.end() || other == theirs.end()) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("rank ", rank, " has ", *other, " but rank 0 has ", *ours,
                     "; every node needs the same model, flags, build and kind of device"));
  }
  return absl::OkStatus();
}

void Group::SetHandler(MessageHandler handler) {
  const std::scoped_lock lock(handler_mutex_);
  handler_ = std::move(handler);
}

void Group::WatchFollowers() {
  for (const auto& [rank, link] : links_) link->LimitSilence(options_.peer_timeout_seconds);
}

void Group::Send(int rank, const Message& message) { links_.at(rank)->Send(Encode(message)); }

void Group::ShareStep(const StepPlan& plan) {
  if (shard_.is_whole()) return;
  // Followers do not sample, so they get no edits.
  std::vector<Sample> samples = plan.samples;
  for (Sample& sample : samples) sample.first_edit = sample.num_edits = 0;
  SendToAll(Step{{.copies = plan.copies,
                  .tokens = plan.tokens,
                  .spans = plan.spans,
                  .tables = plan.tables,
                  .logit_rows = plan.logit_rows,
                  .samples = std::move(samples),
                  .rollbacks = plan.rollbacks,
                  .earlier_drafts = plan.earlier_drafts,
                  .is_guessing = plan.is_guessing}});
}

absl::Status Group::Call(absl::FunctionRef<Message(uint64_t call)> order,
                         absl::FunctionRef<absl::Status()> own) {
  if (shard_.is_whole()) return own();
  const uint64_t call = ++calls_;
  SendToAll(order(call));
  absl::Status status = own();
  ABSL_RETURN_IF_ERROR(
      Await([&] { return answers_[call] == std::ssize(links_) && answers_.erase(call) == 1; }));
  return status;
}

absl::Status Group::Leave(absl::Status error) {
  if (End(error)) SendToAll(Farewell{std::string(error.message())});
  return error;
}

bool Group::IsDismissed() const {
  const std::scoped_lock lock(mutex_);
  return end_ && end_->ok();
}

void Group::AddLink(int rank, Socket socket) {
  links_[rank] = std::make_unique<Link>(std::move(socket), std::bind_front(&Group::OnMessage, this, rank));
}

void Group::SendToAll(const Message& message) {
  const std::string encoded = Encode(message);
  for (const auto& [rank, link] : links_) link->Send(encoded);
}

void Group::OnMessage(int rank, absl::StatusOr<Message> message) {
  const auto fail = [&](const absl::Status& status, std::string_view how) {
    const absl::Status reason = WithContext(status, absl::StrCat("rank ", rank, how));
    if (End(reason)) on_failure_(reason);
  };
  if (!message.ok()) {
    fail(message.status(),
         absl::IsDeadlineExceeded(message.status()) ? " is lost (--peer-timeout-seconds)" : " is lost");
  } else if (const auto* farewell = std::get_if<Farewell>(&*message)) {
    if (farewell->error.empty()) {
      End(absl::OkStatus());
    } else {
      fail(absl::AbortedError(farewell->error), " failed");
    }
  } else if (auto* gathered = std::get_if<Gathered>(&*message)) {
    const std::scoped_lock lock(mutex_);
    gathered_[rank] = std::move(gathered->parts);
    changed_.notify_all();
  } else if (const auto* done = std::get_if<Done>(&*message)) {
    const std::scoped_lock lock(mutex_);
    ++answers_[done->call];
    changed_.notify_all();
  } else {
    const std::scoped_lock lock(handler_mutex_);
    if (handler_) handler_(*std::move(message));
  }
}

bool Group::End(const absl::Status& reason) {
  const std::scoped_lock lock(mutex_);
  if (end_) return false;
  end_ = reason;
  changed_.notify_all();
  if (exchange_ != nullptr && !reason.ok()) exchange_->Abort();
  return true;
}

absl::Status Group::Await(absl::FunctionRef<bool()> is_done) {
  std::unique_lock lock(mutex_);
  while (!is_done()) {
    if (end_) return end_->ok() ? absl::CancelledError("rank 0 has stopped") : *end_;
    changed_.wait(lock);
  }
  return absl::OkStatus();
}

}  // namespace baton::ranks
