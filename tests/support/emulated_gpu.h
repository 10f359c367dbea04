#pragma once

#include "tests/support/command.h"

namespace shakedown {

// For tests on the stand-ins for NVIDIA's libraries, both in commands and in this process.
class EmulatedGpuTest : public CommandTest {
 protected:
  void SetUp() override { UseEmulator(); }
  // It marks the test as skipped in a build without the CUDA module.
  void UseEmulator();

  // How often a function of the stand-ins was called since the last ClearLog.
  int Calls(const std::string& function) const;
  void ClearLog() const;
};

}  // namespace shakedown
