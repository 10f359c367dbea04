// Runs one or two saved trials for `shakedown profile`, and gathers where their time and memory go.
// It changes no file of a trial. A run that fails is returned with its error, and with its memory
// peak if it got as far as its plan.

#pragma once

#include "tuner/format/result.h"
#include "tuner/profile/collective_waits.h"
#include "tuner/profile/value_comparison.h"

namespace shakedown {

struct ProfileRequest {
  struct Trial {
    fs::path path;
    RunSettings settings;
    // What the report calls it.
    std::string name;
  };

  // One or two.
  std::vector<Trial> trials;
  fs::path program;
  // The rank whose time and memory to show. By default the time is the mean over the ranks, and the
  // memory is that of the rank which needs most.
  std::optional<int> rank;
  // For the roofline; by default the machine is probed.
  std::optional<Hardware> hardware;
  std::optional<double> tolerance;
};

struct TrialProfile {
  std::string name;
  TrialResult result;
  std::optional<int> shown_rank;
  // Empty if no rank got as far as its plan.
  std::optional<MemoryPeak> memory;
  int memory_rank = 0;

  // The rest is empty if the run failed.
  Roofline roofline;
  std::vector<RankTimes> ranks;
  std::optional<TimeProfile> time;
  CollectiveWaits waits;
};

struct ProfileReport {
  std::vector<TrialProfile> trials;
  // With two trials, their numbers or why those could not be compared.
  std::optional<ValueComparison> values;
  std::string why_no_values;

  // The first trial that failed, or null.
  const TrialProfile* failed() const;
};

// It probes the machine, so call it before any thread starts. `on_progress` hears what runs next.
ProfileReport ProfileTrials(const ProfileRequest& request,
                            const std::function<void(const std::string&)>& on_progress);

}  // namespace shakedown
