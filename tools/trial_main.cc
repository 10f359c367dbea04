#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <span>

#include "base/build_info.h"
#include "base/log.h"
#include "base/strings.h"
#include "comm/group_map.h"
#include "tools/cli/abrupt_end.h"
#include "tools/cli/run_flags.h"
#include "tuner/cost/machine.h"
#include "tuner/launch/supervisor.h"

namespace shakedown {
namespace {

constexpr const char* kIntroduction =
    R"(Runs one rank of a saved trial, and writes a JSON result with the throughput or a classified error.
Start it once for each rank; every rank waits until the result is on disk.

Usage: shakedown-trial --rank R --device_id D --ctx_filename FILE [options]
       srun|mpirun|torchrun --no-python ... shakedown-trial --ctx_filename FOLDER [options]

`shakedown pack` writes contexts, and `shakedown replay` starts all the ranks for you.
Exit status: 0 done, 1 the trial failed, 2 wrong usage.
)";

// Overwrites the value of --token in the process's own arguments, which process lists show.
void HideToken(std::span<char*> words) {
  constexpr std::string_view kJoined = "--token=";
  for (size_t i = 1; i < words.size(); ++i) {
    char* value = nullptr;
    if (std::string_view(words[i - 1]) == "--token") value = words[i];
    if (std::string_view(words[i]).starts_with(kJoined)) value = words[i] + kJoined.size();
    if (value != nullptr) std::fill_n(value, std::strlen(value), 'x');
  }
}

// --token wins over --token_file, and that over the environment.
void AddTokenFlags(Flags& flags, RunSettings& settings) {
  std::string& token = settings.token;
  if (const char* const secret = std::getenv("SHAKEDOWN_TOKEN")) token = secret;
  AddRunFlagGroup(flags, settings, RunFlag::Group::kToken);
  flags.Add("token_file", "FILE", "Read the token from the first line of this file",
            [&](const std::string& file) {
              const Strings lines = Split(ReadFile(file), '\n');
              Require(!lines.empty() && !lines.front().empty(), "{} does not start with a token",
                      file);
              if (!flags.Given("token")) token = lines.front();
            });
}

int Main(std::span<char*> words) {
  const Strings command(words.begin(), words.end());
  HideToken(words);
  ReportAbruptEnds("shakedown-trial", false);
  TrialRequest request{.command = Strings(words.begin(), words.end())};
  bool version = false;
  fs::path probe_folder;
  Flags flags(kIntroduction);
  flags.Add("ctx_filename", "FILE", "This rank's context, or the trial's folder",
            SetText(request.context_file));
  flags.Add("rank", "R", "This rank (default: the launcher's, or the context's)",
            SetWhole(request.rank, 0, kMaxRanks - 1));
  flags.Add("device_id", "D", "The GPU to use (default: the launcher's local rank, or 0)",
            SetWhole(request.device_id, 0));
  flags.Add("result_filename", "FILE",
            "Where the result goes, with the logs beside it (default: where the context says)",
            SetText(request.result_file));
  flags.AddSwitch("version", "Name this build", version);
  AddRunFlags(flags, request.settings);
  flags.Section("On several hosts");
  AddRunFlagGroup(flags, request.settings, RunFlag::Group::kRendezvous);
  AddTokenFlags(flags, request.settings);
  flags.AddSwitch("allow_spares", "Let processes that the launcher starts beyond the ranks leave",
                  request.allows_spares);
  flags.Add("probe", "DIR", "Run no trial, but describe this host there, for `shakedown tune`",
            SetText(probe_folder));
  try {
    if (!flags.Parse({command.begin() + 1, command.end()})) return 0;
    if (version) {
      std::cout << BuildDescription() << "\n";
      return 0;
    }
    if (request.context_file.empty() && probe_folder.empty())
      throw UsageError("--ctx_filename is missing");
  } catch (const UsageError& error) {
    request.usage_error =
        Error(error.type(), error.what() + std::string("; see `shakedown-trial --help`"));
  }

  const int failure = request.usage_error ? 2 : 1;
  try {
    if (!probe_folder.empty() && !request.usage_error) {
      DescribeLaunchedHost(request.settings, probe_folder);
      return 0;
    }
    // Even a faulty command line gets a result, if it says where that goes.
    if (request.context_file.empty() && request.result_file.empty())
      throw Error(*request.usage_error);
    return SuperviseTrial(request) ? 0 : failure;
  } catch (...) {
    Logger::Console("shakedown-trial: ").Failure(CurrentError());
    return failure;
  }
}

}  // namespace
}  // namespace shakedown

int main(int argc, char** argv) { return shakedown::Main(std::span(argv, argc)); }
