#include "tests/support/assertions.h"

#include <cmath>
#include <cstdlib>

namespace shakedown {

testing::AssertionResult Throws(ErrorType type, std::string_view text,
                                const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    if (error.type() == type) return Contains(error.what(), text);
    return testing::AssertionFailure() << "it threw " << Name(error.type()) << ": " << error.what();
  }
  return testing::AssertionFailure() << "it did not throw";
}

testing::AssertionResult Contains(std::string_view text, std::string_view part) {
  if (text.find(part) != std::string_view::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "'" << part << "' is not in: " << text;
}

testing::AssertionResult Close(const std::vector<double>& actual,
                               const std::vector<double>& expected, double tolerance,
                               double floor) {
  if (actual.size() != expected.size() || expected.empty()) {
    return testing::AssertionFailure() << actual.size() << " numbers for " << expected.size();
  }
  for (size_t i = 0; i < actual.size(); ++i) {
    const double error = std::abs(actual[i] - expected[i]);
    if (std::isfinite(error) && error <= tolerance * (std::abs(expected[i]) + floor)) continue;
    return testing::AssertionFailure()
           << "number " << i << " is " << actual[i] << ", not " << expected[i];
  }
  return testing::AssertionSuccess();
}

fs::path TestFile(const fs::path& name) { return fs::path(SHAKEDOWN_SOURCE_DIR) / "tests" / name; }

fs::path RecordFile(const fs::path& name) {
  const char* const fresh = std::getenv("SHAKEDOWN_RECORDS");
  return (fresh != nullptr ? fs::path(fresh) : TestFile("data")) / name;
}

fs::path SharedPrograms() {
  return fs::path(SHAKEDOWN_SOURCE_DIR).parent_path() / "shared/programs";
}

}  // namespace shakedown
