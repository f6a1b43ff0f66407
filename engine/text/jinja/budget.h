// The limits that keep any template, on any input, from hanging the router or exhausting its memory or stack.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

namespace baton::jinja {

inline constexpr size_t kMaxSteps = 20'000'000;
inline constexpr size_t kMaxLiveBytes = size_t{256} << 20;
inline constexpr size_t kMaxTextBytes = size_t{64} << 20;  // Of any string, the prompt included.
inline constexpr size_t kMaxItems = 1'000'000;             // Of any list or dict.
inline constexpr int kMaxValueDepth = 200;
inline constexpr int kMaxRecursionDepth = 1'000;

// Meters the thread that makes it, until it is destroyed. Values charge for themselves as they are made, so a
// builtin cannot forget to; a loop that makes no values calls Spend. Without a Budget, as when a template is
// loaded, nothing is metered. A value made under a Budget must not outlive it.
class Budget {
 public:
  Budget();
  ~Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  // A step is about the work of evaluating one node of the syntax tree.
  static void Spend(size_t steps = 1);
  static void SpendOnScan(size_t bytes) { Spend(1 + bytes / 16); }
  static void SpendOnCopy(size_t bytes) { Spend(1 + bytes / 256); }

  // Fails if a list may not be this long. Call it before making one that can be far longer than its inputs.
  static void CheckItems(size_t count);

 private:
  friend class Allocation;
  friend class RecursionGuard;

  size_t steps_left_ = kMaxSteps;
  size_t bytes_left_ = kMaxLiveBytes;
  int depth_ = 0;
};

// Counts bytes against kMaxLiveBytes for as long as it lives.
class Allocation {
 public:
  explicit Allocation(size_t bytes = 0);
  ~Allocation();
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;

  void Grow(size_t bytes);

 private:
  Budget* budget_;
  size_t bytes_ = 0;
};

// One level of recursion, and one step.
class RecursionGuard {
 public:
  RecursionGuard();
  ~RecursionGuard();
  RecursionGuard(const RecursionGuard&) = delete;
  RecursionGuard& operator=(const RecursionGuard&) = delete;

 private:
  Budget* budget_;
};

// A metered string that cannot grow beyond kMaxTextBytes.
class TextBuilder {
 public:
  TextBuilder& operator<<(std::string_view piece);
  void Repeat(std::string_view piece, size_t count);

  std::string Take() { return std::move(text_); }

 private:
  std::string text_;
  Allocation allocation_;
};

}  // namespace baton::jinja
