// Probes the machine that a search runs on, which is this host or the hosts that the settings'
// launcher reaches. The result is the hardware description and the rank count that the planner
// uses. Probe must be called before the process starts any thread.

#pragma once

#include <optional>

#include "base/files.h"
#include "tuner/cost/hardware.h"
#include "tuner/format/run_settings.h"

namespace shakedown {

struct Machine {
  // With the memory that is free now, less the headroom, or the settings' limit if that is lower.
  Hardware hardware;
  int ranks = 0;

  // Without `ranks` it takes all the GPUs, two on the CPU, or what the launcher starts. The CPU's
  // rates are measured, unless the file `earlier` has them for this processor and these ranks and
  // threads. Call it before any thread starts.
  static Machine Probe(const RunSettings& settings, std::optional<int> ranks,
                       const fs::path& earlier = {});
  // What Probe would take, without measuring.
  static int UsualRanks(const RunSettings& settings);
};

// For a strategy that is to run here. It probes the machine only if the strategy needs a budget.
MemoryBudget BudgetHere(const Strategy& strategy, const RunSettings& settings);

// What each process that Probe has a launcher start does.
void DescribeLaunchedHost(const RunSettings& settings, const fs::path& folder);

// How much of the time since it was made a virtual machine's host has given its cores to others.
class StolenTime {
 public:
  // Of the time that they had work.
  double Share() const;

 private:
  struct Ticks {
    double busy = 0;
    double stolen = 0;
  };
  static Ticks Read();

  Ticks start_ = Read();
};

}  // namespace shakedown
