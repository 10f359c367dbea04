#pragma once

#include "tests/support/command.h"

namespace shakedown {

// For tests on the stand-ins for NVIDIA's libraries, both in commands and in this process.
class EmulatedGpuTest : public CommandTest {
 protected:
  void SetUp() override;

  // How often the stand-ins were called with a line that starts so, since the last ClearLog.
  int Calls(std::string_view start) const;
  void ClearLog() const;
};

}  // namespace shakedown
