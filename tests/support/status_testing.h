// Assertions on absl::Status and absl::StatusOr.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <utility>

#include "base/status.h"

namespace baton {

inline absl::Status StatusOf(const absl::Status& status) { return status; }

template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Matches an error whose message contains `text`.
MATCHER_P(FailsWith, text, "is an error that mentions " + testing::PrintToString(text)) {
  const absl::Status status = StatusOf(arg);
  *result_listener << "whose status is " << status;
  return !status.ok() && status.message().find(text) != std::string_view::npos;
}

}  // namespace baton

#define ASSERT_OK(expression) ASSERT_EQ(::baton::StatusOf(expression), absl::OkStatus())
#define EXPECT_OK(expression) EXPECT_EQ(::baton::StatusOf(expression), absl::OkStatus())

#define BATON_CONCAT_INNER(a, b) a##b
#define BATON_CONCAT(a, b) BATON_CONCAT_INNER(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` is a declaration.
#define ASSERT_OK_AND_ASSIGN_INNER(result, target, expression) \
  auto result = (expression);                                  \
  ASSERT_TRUE(result.ok()) << result.status();                 \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

// ASSERT_OK_AND_ASSIGN(auto file, Open(path));
#define ASSERT_OK_AND_ASSIGN(target, expression) \
  ASSERT_OK_AND_ASSIGN_INNER(BATON_CONCAT(status_or_, __LINE__), target, expression)
