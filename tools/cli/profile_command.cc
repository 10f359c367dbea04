#include <iostream>

#include "base/log.h"
#include "tools/cli/commands.h"
#include "tools/cli/notes.h"
#include "tools/cli/run_flags.h"
#include "tuner/launch/launcher.h"
#include "tuner/launch/saved_trial.h"
#include "tuner/profile/profile_output.h"

namespace shakedown {
namespace {

constexpr const char* kProfileIntroduction =
    R"(Runs a saved trial, and shows where its time and memory go: by op, module, phase and rank. With two
trials it shows what accounts for their difference, and the first value at which their numbers differ.
It never changes a trial. The exit status is 0 if the runs succeed.

Usage: shakedown profile TRIAL [OTHER] [options]     Each is a trial's folder or one of its contexts

Examples:
  shakedown profile trial --html profile.html
  shakedown profile data_parallel tensor_parallel
  shakedown profile trial --other_flags=--no_fusion
)";

struct ProfileFlags {
  Strings paths;
  RunSettings settings;
  Strings other_flags;
  std::string html;
  std::string hardware;
  int64_t top = 10;
  bool json = false;
};

void AddProfileRunFlags(Flags& flags, RunSettings& settings) {
  AddTimingFlags(flags, settings);
  AddLauncherFlags(flags, settings);
  flags.Section("What to change");
  AddRunFlagGroup(flags, settings, RunFlag::Group::kChange);
}

void AddProfileFlags(Flags& flags, ProfileFlags& given, ProfileRequest& request) {
  flags.SetPositionals("TRIAL", given.paths);
  flags.Add("html", "FILE", "Also write a page, with a chart of the memory over the step",
            SetText(given.html));
  flags.AddSwitch("json", "Print one JSON document, with every row", given.json);
  flags.Add("top", "N", "The rows to show of each long table (default 10)", SetWhole(given.top, 1));
  flags.Add("rank", "R",
            "Show this rank's time and memory (default: the mean time, and the largest memory)",
            SetWhole(request.rank, 0));
  flags.Add("hardware", "NAME|FILE",
            "Take the roofline from a GPU that `plan` knows, or a JSON file such as doctor writes "
            "(default: this machine)",
            SetText(given.hardware));
  flags.Add("trial_program", "FILE", "Start this for each rank, in place of shakedown-trial",
            SetText(request.program));
  flags.Section("With two trials");
  flags.Add("other_flags", "FLAGS",
            "More of the flags below, for the second run alone. Write it with '='. Without OTHER, "
            "TRIAL runs twice",
            [&](const std::string& text) { given.other_flags = CommandWords(text); });
  flags.Add("tolerance", "X",
            "The relative difference up to which values agree (default 1e-4, or 5e-2 in 16 bits)",
            SetNonNegative(request.tolerance));
  AddProfileRunFlags(flags, given.settings);
}

std::vector<ProfileRequest::Trial> TrialsToProfile(const ProfileFlags& given) {
  if (given.paths.size() > 2) throw UsageError("profile takes one trial, or two to compare");
  std::vector<ProfileRequest::Trial> trials;
  for (const std::string& path : given.paths) trials.push_back({path, given.settings, path});
  if (given.other_flags.empty()) return trials;
  trials.resize(2, ProfileRequest::Trial(trials.front()));
  trials.back().name += " " + ShellCommand(given.other_flags);
  Flags flags("");
  AddProfileRunFlags(flags, trials.back().settings);
  try {
    if (!flags.Parse(given.other_flags)) throw UsageError("it takes flags that say how to run");
  } catch (const UsageError& error) {
    throw UsageError(error.In("--other_flags").what());
  }
  return trials;
}

void CheckPageFile(const ProfileFlags& given) {
  RequireRoomForPage(given.html);
  const fs::path page = fs::weakly_canonical(fs::absolute(given.html));
  for (const std::string& path : given.paths) {
    for (const fs::path& file : SavedTrial::Find(path).files) {
      Require(fs::weakly_canonical(fs::absolute(file)) != page, "{} is the name of a file of {}",
              given.html, path);
    }
  }
}

}  // namespace

int ProfileCommand(const Strings& arguments) {
  ProfileFlags given;
  ProfileRequest request{.program = TrialProgram()};
  Flags flags(kProfileIntroduction);
  AddProfileFlags(flags, given, request);
  if (!flags.Parse(arguments)) return 0;
  request.trials = TrialsToProfile(given);
  if (request.tolerance && request.trials.size() == 1)
    throw UsageError("--tolerance is for comparing two trials, and only one is given");
  if (!given.hardware.empty()) request.hardware = Hardware::Load(given.hardware);
  if (!given.html.empty()) Within("--html", [&] { CheckPageFile(given); });

  const Logger console = Logger::Console();
  const ProfileReport report =
      ProfileTrials(request, [&](const std::string& next) { console.Info(next); });
  if (report.trials.front().result.device == report.trials.back().result.device)
    NoteFlagsOfOtherDevice(flags, report.trials.front().result.device);
  if (!given.html.empty()) {
    WriteFileAtomically(given.html, ProfilePage(report, given.top));
    console.Info("Wrote " + given.html);
  }
  std::cout << (given.json ? ToJson(report) : ToText(report, given.top));
  return report.failed() == nullptr ? 0 : 1;
}

}  // namespace shakedown
