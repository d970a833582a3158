// Matchers for Status and StatusOr. Debian's Abseil has none.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "gmock/gmock.h"

namespace convoy::test {

inline const absl::Status& StatusOf(const absl::Status& status) { return status; }

template <typename T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

MATCHER(IsOk, "") {
  *result_listener << StatusOf(arg);
  return StatusOf(arg).ok();
}

MATCHER_P(IsOkAndHolds, matcher, "") {
  *result_listener << arg.status() << " ";
  return arg.ok() && ::testing::ExplainMatchResult(matcher, *arg, result_listener);
}

// FailsWith(absl::StatusCode::kNotFound, "part of the message")
MATCHER_P2(FailsWith, code, text, "") {
  const absl::Status& status = StatusOf(arg);
  *result_listener << status;
  return status.code() == code && std::string(status.message()).find(text) != std::string::npos;
}

}  // namespace convoy::test

#define EXPECT_OK(expression) EXPECT_THAT(expression, ::convoy::test::IsOk())
#define ASSERT_OK(expression) ASSERT_THAT(expression, ::convoy::test::IsOk())
