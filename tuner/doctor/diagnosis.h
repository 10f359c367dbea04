// Holds what `shakedown doctor` finds on a host (the build, processors, libraries and self-tests),
// and formats it as text and JSON. OfMachine queries the GPU driver from a child process, so a
// driver that hangs cannot hang the caller.

#pragma once

#include <string>
#include <vector>

#include "tuner/doctor/self_test.h"

namespace shakedown {

struct Diagnosis {
  std::string build;
  std::string cpu;
  int cores = 0;
  Strings gpus;
  // Why there are none.
  std::string no_gpu_reason;
  // Whether a GPU is there that should have been tested, and cannot be used.
  bool gpu_unusable = false;
  Libraries libraries;
  std::vector<SelfTest> tests;

  // All but the tests. The driver gets `timeout` seconds to answer. Call it before any thread
  // starts.
  static Diagnosis OfMachine(double timeout);

  bool passed() const;
};

std::string MachineText(const Diagnosis& diagnosis);
std::string FailuresText(const SelfTest& test);
// The expected fallbacks, and how many checks passed.
std::string SummaryText(const SelfTest& test);
std::string ToJsonLine(const RowProgress& progress);
std::string ToJson(const Diagnosis& diagnosis);

}  // namespace shakedown
