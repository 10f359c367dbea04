#include "tests/fuzz/targets.h"

#include "tests/support/assertions.h"

namespace shakedown {
namespace {

TEST(FuzzTargets, AcceptMostOfTheirSeeds) {
  for (const auto& [name, target] : FuzzTargets()) {
    const std::vector<std::string> seeds = SeedsOf(name);
    size_t accepted = 0;
    for (const std::string& seed : seeds) accepted += Feed(target, seed) ? 1 : 0;
    EXPECT_GT(4 * accepted, 3 * seeds.size()) << name;
  }
}

}  // namespace
}  // namespace shakedown
