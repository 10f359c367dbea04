#pragma once

#include <string>
#include <vector>

#include "tuner/doctor/self_test.h"

namespace shakedown {

// What `doctor` finds on this machine.
struct Diagnosis {
  std::string build;
  std::string cpu;
  int cores = 0;
  Strings gpus;
  // Why there are none.
  std::string no_gpu_reason;
  Libraries libraries;
  std::vector<SelfTest> tests;

  // All but the tests.
  static Diagnosis OfMachine();

  bool passed() const;
};

std::string MachineText(const Diagnosis& diagnosis);
std::string FailuresText(const SelfTest& test);
// The expected fallbacks, and how many checks passed.
std::string SummaryText(const SelfTest& test);
std::string ToJsonLine(const RowProgress& progress);
std::string ToJson(const Diagnosis& diagnosis);

}  // namespace shakedown
