#include <iostream>

#include "tools/cli/commands.h"
#include "tools/cli/notes.h"
#include "tools/cli/run_flags.h"
#include "tuner/format/summary.h"
#include "tuner/launch/replay.h"

namespace shakedown {
namespace {

constexpr const char* kReplayIntroduction =
    R"(Runs every rank of a saved trial, and says whether the outcome on record recurred. It never
changes the trial, whose folder may be read-only. The exit status is 0 if the run succeeds.

Usage: shakedown replay PATH [options]     PATH is the trial's folder or one of its contexts

Examples:
  shakedown replay trial --as_recorded
  shakedown replay trial --check_numerics --out debug
  shakedown replay trial --profile_start_step 0 --profile_end_step 1 --fetch logits=logits.npy
)";

}  // namespace

int ReplayCommand(const Strings& arguments) {
  std::string path;
  std::string out;
  bool as_recorded = false;
  bool json = false;
  RunSettings settings;
  Flags flags(kReplayIntroduction);
  flags.SetPositional("PATH", path);
  flags.Add("out", "DIR", "Keep this run's result and logs here", SetText(out));
  flags.AddSwitch("as_recorded",
                  "Take the steps, device and limits that are not given from the recorded run",
                  as_recorded);
  flags.AddSwitch("json", "Print the result as one JSON document", json);
  AddRunFlags(flags, settings);
  AddLauncherFlags(flags, settings);
  if (!flags.Parse(arguments)) return 0;

  const SavedTrial trial = SavedTrial::Find(path);
  if (as_recorded) {
    settings = Within("--as_recorded", [&] { return RecordedSettings(trial); });
    flags.Parse(arguments);
  }
  const TrialResult result = Replay(trial, settings, out);
  NoteFlagsOfOtherDevice(flags, result.device);
  std::cout << (json ? ToJson(result) : Summary(result));
  return result.error_type ? 1 : 0;
}

}  // namespace shakedown
