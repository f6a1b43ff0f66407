#include "engine/text/jinja/budget.h"

#include "absl/log/check.h"
#include "base/numbers.h"
#include "engine/text/jinja/error.h"

namespace baton::jinja {
namespace {

thread_local Budget* current_budget = nullptr;

constexpr std::string_view kAdvice = "; shorten the conversation or fix the template";

[[noreturn]] void FailTextTooLong() { Fail("a string would exceed ", HumanBytes(kMaxTextBytes), kAdvice); }

}  // namespace

Budget::Budget() {
  CHECK(current_budget == nullptr);
  current_budget = this;
}

Budget::~Budget() { current_budget = nullptr; }

void Budget::Spend(size_t steps) {
  Budget* budget = current_budget;
  if (budget == nullptr) return;
  if (steps > budget->steps_left_)
    Fail("rendering takes more than ", WithCommas(kMaxSteps), " steps", kAdvice);
  budget->steps_left_ -= steps;
}

void Budget::CheckItems(size_t count) {
  if (count > kMaxItems) Fail("a list would have more than ", WithCommas(kMaxItems), " items", kAdvice);
}

Allocation::Allocation(size_t bytes) : budget_(current_budget) { Grow(bytes); }

Allocation::~Allocation() {
  if (budget_ != nullptr) budget_->bytes_left_ += bytes_;
}

void Allocation::Grow(size_t bytes) {
  if (budget_ == nullptr) return;
  if (bytes > budget_->bytes_left_) {
    Fail("rendering needs more than ", HumanBytes(kMaxLiveBytes), " of memory", kAdvice);
  }
  Budget::SpendOnCopy(bytes);
  budget_->bytes_left_ -= bytes;
  bytes_ += bytes;
}

RecursionGuard::RecursionGuard() : budget_(current_budget) {
  if (budget_ == nullptr) return;
  if (budget_->depth_ == kMaxRecursionDepth) {
    Fail("rendering recurses more than ", WithCommas(kMaxRecursionDepth), " levels deep");
  }
  Budget::Spend();
  ++budget_->depth_;
}

RecursionGuard::~RecursionGuard() {
  if (budget_ != nullptr) --budget_->depth_;
}

TextBuilder& TextBuilder::operator<<(std::string_view piece) {
  if (piece.size() > kMaxTextBytes - text_.size()) FailTextTooLong();
  allocation_.Grow(piece.size());
  text_ += piece;
  return *this;
}

void TextBuilder::Repeat(std::string_view piece, size_t count) {
  if (piece.empty()) return;
  if (count > (kMaxTextBytes - text_.size()) / piece.size()) FailTextTooLong();
  allocation_.Grow(piece.size() * count);
  Budget::Spend(count / 4);
  for (size_t i = 0; i < count; ++i) text_ += piece;
}

}  // namespace baton::jinja
