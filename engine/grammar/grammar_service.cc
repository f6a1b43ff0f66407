#include "engine/grammar/grammar_service.h"

#include <algorithm>
#include <limits>
#include <span>
#include <utility>

#include "base/status.h"
#include "engine/grammar/grammar_filter.h"
#include "engine/text/tokenizer.h"

namespace baton {
namespace {

// So that one slow grammar does not hold up the others.
constexpr size_t kThreads = 2;
// The library recurses on a grammar's nesting. This is enough for kMaxConstraintBytes of parentheses, and
// only the pages that are touched take memory.
constexpr size_t kStackBytes = size_t{1} << 30;
// What even a failure counts for, which bounds the number of entries.
constexpr size_t kMinEntryBytes = size_t{64} << 10;

absl::StatusOr<std::unique_ptr<GrammarCompiler>> NewCompiler(const std::filesystem::path& folder,
                                                             int vocab_size) {
  const absl::StatusOr<Tokenizer> tokenizer = Tokenizer::Load(folder);
  if (!tokenizer.ok()) {
    return InvalidArgument("structured output needs the worker's tokenizer: ", tokenizer.status().message());
  }
  return GrammarCompiler::Create(*tokenizer, vocab_size);
}

}  // namespace

GrammarService::GrammarService(std::filesystem::path model_folder, int vocab_size, Answer answer,
                               size_t max_cached_bytes)
    : model_folder_(std::move(model_folder)),
      vocab_size_(vocab_size),
      answer_(std::move(answer)),
      max_cached_bytes_(max_cached_bytes) {}

GrammarService::~GrammarService() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (const pthread_t thread : threads_) pthread_join(thread, nullptr);
}

void GrammarService::Order(GrammarOrder order) {
  const std::shared_ptr<const Constraint> constraint = order.constraint.lock();
  if (constraint == nullptr) return;
  const Key key = Sha256().AddValues(std::span(&constraint->kind, 1)).Add(constraint->text).Finish();

  const std::scoped_lock lock(mutex_);
  if (!StartThreads())
    return answer_(order.id, absl::UnavailableError("cannot start a thread to compile grammars"));
  const auto [place, is_new] = entries_.try_emplace(key);
  Entry& entry = place->second;
  entry.last_use = ++uses_;
  if (entry.result) return Reply(std::move(order), *entry.result);
  entry.orders.push_back(std::move(order));
  if (is_new) queue_.push_back(key);
  wake_.notify_one();
}

int64_t GrammarService::compilations() const {
  const std::scoped_lock lock(mutex_);
  return compilations_;
}

// Not std::thread, which cannot be given a stack size.
bool GrammarService::StartThreads() {
  if (threads_.size() == kThreads) return true;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  const auto run = [](void* service) -> void* {
    static_cast<GrammarService*>(service)->Run();
    return nullptr;
  };
  pthread_t thread{};
  while (threads_.size() < kThreads && pthread_create(&thread, &attributes, run, this) == 0) {
    threads_.push_back(thread);
  }
  pthread_attr_destroy(&attributes);
  return !threads_.empty();
}

void GrammarService::Run() {
  std::unique_lock lock(mutex_);
  while (true) {
    wake_.wait(lock, [this] { return stopping_ || !queue_.empty(); });
    if (stopping_) return;
    const Key key = queue_.front();
    queue_.pop_front();
    std::shared_ptr<const Constraint> constraint;
    for (const GrammarOrder& order : entries_.at(key).orders) {
      if (constraint == nullptr) constraint = order.constraint.lock();
    }
    if (constraint == nullptr) {
      entries_.erase(key);
      continue;
    }
    lock.unlock();
    Result result = Compile(*constraint);
    lock.lock();
    Finish(key, std::move(result));
  }
}

GrammarService::Result GrammarService::Compile(const Constraint& constraint) {
  std::call_once(compiler_made_, [this] { compiler_ = NewCompiler(model_folder_, vocab_size_); });
  ABSL_RETURN_IF_ERROR(compiler_.status());
  return (*compiler_)->Compile(constraint.kind, constraint.text);
}

void GrammarService::Finish(const Key& key, Result result) {
  ++compilations_;
  Entry& entry = entries_.at(key);
  for (GrammarOrder& order : std::exchange(entry.orders, {})) Reply(std::move(order), result);
  entry.bytes = std::max(kMinEntryBytes, result.ok() ? (*result)->bytes() : 0);
  entry.result = std::move(result);
  cached_bytes_ += entry.bytes;

  const auto last_use = [](const auto& other) {
    return other.second.result ? other.second.last_use : std::numeric_limits<uint64_t>::max();
  };
  while (cached_bytes_ > max_cached_bytes_) {
    const auto oldest = std::ranges::min_element(entries_, {}, last_use);
    cached_bytes_ -= oldest->second.bytes;
    entries_.erase(oldest);
  }
}

void GrammarService::Reply(GrammarOrder order, const Result& result) const {
  const std::shared_ptr<const Constraint> constraint = order.constraint.lock();
  if (constraint == nullptr) return;
  if (!result.ok()) return answer_(order.id, result.status());
  answer_(order.id, GrammarFilters(*result, *constraint, std::move(order.stop_token_ids)));
}

}  // namespace baton
