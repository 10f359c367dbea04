// Loads and plans one rank of a saved trial without running it, and with no device. Inspect throws
// if the context or its programs cannot be read, and returns any later failure as `obstacle`. It
// sets the process's thread count, on which the planned workspace depends.

#pragma once

#include <optional>
#include <string>

#include "runtime/execution_plan.h"
#include "tuner/format/context.h"
#include "tuner/format/run_settings.h"
#include "tuner/trial/collective_match.h"
#include "tuner/trial/memory_peak.h"

namespace shakedown {

struct Inspection {
  fs::path context_file;
  TrialContext context;
  Strings unsupported_ops;
  // Why the trial cannot run. The programs are then listed as saved, and there is no plan.
  std::optional<Error> obstacle;
  std::string startup_text;
  std::string main_text;
  int threads = 0;
  int64_t parameter_count = 0;
  bool synthetic_weights = false;
  // The variables that the main program fetches, and its loss.
  Strings outputs;
  // These two are of one step. The bytes are those that this rank receives.
  double flops = 0;
  int64_t collective_bytes = 0;
  std::shared_ptr<const CollectiveCalls> collectives;
  std::optional<MemoryBreakdown> memory;
  MemoryPeak peak;
};

// The plan is the CPU's, for the number of threads in `settings`. With `lists_fused`, the main
// program is listed as it runs.
Inspection Inspect(const fs::path& context_file, const RunSettings& settings,
                   bool lists_fused = false);

std::string ToText(const Inspection& inspection);
std::string ToJson(const Inspection& inspection);

}  // namespace shakedown
