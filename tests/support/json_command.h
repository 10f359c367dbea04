#pragma once

#include <nlohmann/json.hpp>

#include "tests/support/emulated_gpu.h"

namespace shakedown {

// For tests of the commands that print a ranking or a summary. They run on the CPU.
class JsonCommandTest : public EmulatedGpuTest {
 protected:
  using Json = nlohmann::json;

  void SetUp() override {}
  void UseEmulatedGpus() { EmulatedGpuTest::SetUp(); }

  Json Ask(const std::string& arguments, int status = 0) const {
    const Command::Ending ending = Run("shakedown " + arguments + " --json");
    EXPECT_EQ(ending.status, status) << ending.err;
    return Json::parse(ending.out);
  }

  static Json Row(const Json& ranking, const std::string& strategy) {
    for (const Json& row : ranking.at("candidates")) {
      if (row["strategy"] == strategy) return row;
    }
    throw std::runtime_error("no row for " + strategy + " in " + ranking.dump(1));
  }
};

}  // namespace shakedown
