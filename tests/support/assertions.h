#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <vector>

#include "base/files.h"
#include "graph/host_tensor.h"

namespace shakedown {

// Whether `work` throws an Error of this class whose message contains `text`.
testing::AssertionResult Throws(ErrorType type, std::string_view text,
                                const std::function<void()>& work);

#define EXPECT_ERROR(type, text, ...) \
  EXPECT_TRUE(Throws(ErrorType::type, text, [&] { static_cast<void>(__VA_ARGS__); }))

testing::AssertionResult Contains(std::string_view text, std::string_view part);

// Whether |actual - expected| <= tolerance * (|expected| + floor) everywhere. A NaN never passes.
testing::AssertionResult Close(const std::vector<double>& actual,
                               const std::vector<double>& expected, double tolerance,
                               double floor = 1);

// The test's data in the source tree; for recorded references, SHAKEDOWN_RECORDS if that is set.
fs::path TestFile(const fs::path& name);
fs::path RecordFile(const fs::path& name);

// Real Paddle programs, which are kept beside the source tree and not in it.
fs::path SharedPrograms();

#define SKIP_WITHOUT_SHARED_PROGRAMS() \
  if (!fs::is_directory(SharedPrograms())) GTEST_SKIP() << SharedPrograms() << " is absent"

}  // namespace shakedown
