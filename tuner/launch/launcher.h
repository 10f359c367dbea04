// Starts a trial's ranks, as child processes on this host or through an external launcher such as
// torchrun or srun, and waits for their result. A trial that fails is returned as a result with an
// error, and LaunchRanks throws only if there is no result to read. Under an external launcher, all
// hosts must see the trial's folder and the result's.

#pragma once

#include <functional>
#include <vector>

#include "base/files.h"
#include "tuner/format/result.h"

namespace shakedown {

// The shakedown-trial that is installed beside the running program.
fs::path TrialProgram();
void RequireRunnable(const fs::path& program);

// How a caller follows a run.
struct Watch {
  // Asked about twenty times a second. Once it says so, the ranks are told to stop.
  std::function<bool()> should_stop;
  // The one rank whose standard error is shown; -1 for none.
  int speaker = 0;
  // Is set to the signal that asked this process to stop, if one did.
  int signal = 0;
};

// A folder that the ranks can see. Under a launcher that is one in the working directory.
ScratchFolder ScratchForRanks(const RunSettings& settings);

// Has the settings' launcher run `words`, and returns when it has ended. Throws UnavailableError,
// with the end of what it printed, unless that leaves `outcome` behind.
void RunThroughLauncher(const RunSettings& settings, const Strings& words, int ranks,
                        const fs::path& outcome, Watch& watch);

// Starts `program` once for each context, or has the settings' launcher do so, waits for all of
// them, and returns the run's result. A signal to stop is passed on, and no rank outlives the call.
TrialResult LaunchRanks(const fs::path& program, const std::vector<fs::path>& contexts,
                        const RunSettings& settings, const fs::path& result_file,
                        Watch* watch = nullptr);

}  // namespace shakedown
