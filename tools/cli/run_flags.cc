#include "tools/cli/run_flags.h"

namespace shakedown {

void AddRunFlagGroup(Flags& flags, RunSettings& settings, RunFlag::Group group) {
  for (const RunFlag& flag : RunFlags()) {
    if (flag.group != group) continue;
    if (flag.read) {
      flags.Add(flag.name, flag.value_name, flag.help, [&flag, &settings](const std::string& text) {
        flag.read(flag.member, text, settings);
      });
    } else {
      flags.AddSwitch(flag.name, flag.help, settings.*std::get<bool RunSettings::*>(flag.member));
    }
  }
}

void AddDeviceFlags(Flags& flags, RunSettings& settings) {
  AddRunFlagGroup(flags, settings, RunFlag::Group::kDevice);
  AddRunFlagGroup(flags, settings, RunFlag::Group::kThreads);
}

void AddExecutionFlags(Flags& flags, RunSettings& settings) {
  AddRunFlagGroup(flags, settings, RunFlag::Group::kExecution);
  flags.Section("On a GPU");
  AddRunFlagGroup(flags, settings, RunFlag::Group::kGpu);
}

void AddTimingFlags(Flags& flags, RunSettings& settings) {
  flags.Section("How to run");
  AddRunFlagGroup(flags, settings, RunFlag::Group::kWindow);
  AddDeviceFlags(flags, settings);
  AddExecutionFlags(flags, settings);
}

void AddLauncherFlags(Flags& flags, RunSettings& settings) {
  flags.Section("On several hosts");
  flags.Add("launcher", "COMMAND",
            "Start each trial's ranks with this, such as 'srun -n {ranks}' or 'mpirun -n 8'",
            [&](const std::string& text) { settings.launcher = CommandWords(text); });
  AddRunFlagGroup(flags, settings, RunFlag::Group::kRendezvous);
}

void AddRunFlags(Flags& flags, RunSettings& settings) {
  AddTimingFlags(flags, settings);
  flags.Section("What to change");
  AddRunFlagGroup(flags, settings, RunFlag::Group::kChange);
  flags.Section("What to record");
  AddRunFlagGroup(flags, settings, RunFlag::Group::kProgress);
  AddRunFlagGroup(flags, settings, RunFlag::Group::kRecord);
}

}  // namespace shakedown
