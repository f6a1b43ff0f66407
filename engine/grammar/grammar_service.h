// Answers GrammarOrders, from a cache or on threads of its own, so that no step waits for a compilation.
#pragma once

#include <pthread.h>

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "base/ids.h"
#include "base/sha256.h"
#include "engine/core/token_filter.h"
#include "engine/grammar/grammar.h"

namespace baton {

// The threads start, and the tokenizer is read, at the first order. Thread-safe.
class GrammarService {
 public:
  // Called once for each order whose request has not ended, on any thread. It must not call the service.
  using Answer = std::function<void(RequestId, absl::StatusOr<TokenFilterFactory>)>;

  GrammarService(std::filesystem::path model_folder, int vocab_size, Answer answer,
                 size_t max_cached_bytes = size_t{256} << 20);
  // Waits for the compilations under way.
  ~GrammarService();

  void Order(GrammarOrder order);

  int64_t compilations() const;

 private:
  using Key = Sha256::Digest;
  using Result = absl::StatusOr<std::shared_ptr<const Grammar>>;

  struct Entry {
    std::optional<Result> result;      // Failures are kept too, since they can be as slow.
    std::vector<GrammarOrder> orders;  // That wait for it.
    size_t bytes = 0;
    uint64_t last_use = 0;
  };

  bool StartThreads();
  void Run();
  Result Compile(const Constraint& constraint);
  void Finish(const Key& key, Result result);
  void Reply(GrammarOrder order, const Result& result) const;

  const std::filesystem::path model_folder_;
  const int vocab_size_;
  const Answer answer_;
  const size_t max_cached_bytes_;

  std::once_flag compiler_made_;
  absl::StatusOr<std::unique_ptr<GrammarCompiler>> compiler_;

  mutable std::mutex mutex_;  // Guards the rest.
  std::condition_variable wake_;
  std::map<Key, Entry> entries_;
  std::deque<Key> queue_;
  size_t cached_bytes_ = 0;
  uint64_t uses_ = 0;
  int64_t compilations_ = 0;
  bool stopping_ = false;
  std::vector<pthread_t> threads_;
};

}  // namespace baton
