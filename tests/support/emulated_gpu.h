#pragma once

#include "tests/support/command.h"

namespace shakedown {

// For tests on the stand-ins for NVIDIA's libraries, both in commands and in this process.
class EmulatedGpuTest : public CommandTest {
 protected:
  void SetUp() override;

  // How often a function of the stand-ins was called since the last ClearLog.
  int Calls(const std::string& function) const;
  void ClearLog() const;
};

}  // namespace shakedown
