#include <iostream>

#include "tools/cli/commands.h"
#include "tools/cli/run_flags.h"
#include "tuner/launch/saved_trial.h"
#include "tuner/trial/inspection.h"

namespace shakedown {
namespace {

constexpr const char* kInspectIntroduction =
    R"(Shows one rank of a saved trial without running it. A summary comes first: its groups, dataset,
memory plan, what is alive at the memory peak, and any ops that are not supported. Its programs follow.

Usage: shakedown inspect PATH [options]     PATH is a context, or the trial's folder for rank 0
)";

}  // namespace

int InspectCommand(const Strings& arguments) {
  std::string path;
  bool json = false;
  bool fused = false;
  RunSettings settings;
  Flags flags(kInspectIntroduction);
  flags.SetPositional("PATH", path);
  AddRunFlagGroup(flags, settings, RunFlag::Group::kThreads);
  flags.AddSwitch("fused", "List the main program as it runs, after fusion", fused);
  flags.AddSwitch("json", "Print one JSON document", json);
  if (!flags.Parse(arguments)) return 0;

  const SavedTrial trial = SavedTrial::Find(path);
  const Inspection inspection = Inspect(trial.contexts.at(trial.named_rank), settings, fused);
  std::cout << (json ? ToJson(inspection) : ToText(inspection));
  return 0;
}

}  // namespace shakedown
