#include <algorithm>
#include <iostream>
#include <map>

#include "base/build_info.h"
#include "base/log.h"
#include "base/suggestion.h"
#include "tools/cli/abrupt_end.h"
#include "tools/cli/commands.h"
#include "tools/cli/flags.h"
#include "tuner/format/summary.h"

namespace shakedown {
namespace {

constexpr const char* kHelp =
    R"(Finds the fastest way to train a model, by running each candidate for a few steps.

Usage: shakedown COMMAND [options]

Commands:
  tune      Search for the fastest strategy that fits and trains correctly
  bench     Run a fixed list of strategies side by side
  plan      Predict memory and speed without running, for any number of devices
  train     Train with one strategy, and save the weights
  pack      Write a saved trial, from a built-in model or from Paddle files
  replay    Run a saved trial, leaving it untouched
  inspect   Show a saved trial's programs, data and memory plan
  profile   Show where a saved trial's time and memory go, or what differs between two
  check     For CI: do saved programs still execute as they did on record?
  doctor    List devices and libraries, and test every kernel on this machine

`shakedown COMMAND --help` explains a command, and `shakedown --version` names this build.
Exit status: 0 done, 1 the work failed, 2 wrong usage.
)";

int Main(const std::string& command, const Strings& arguments) {
  const std::map<std::string, int (*)(const Strings&)> commands = {
      {"pack", PackCommand},      {"replay", ReplayCommand}, {"inspect", InspectCommand},
      {"doctor", DoctorCommand},  {"tune", TuneCommand},     {"bench", BenchCommand},
      {"plan", PlanCommand},      {"train", TrainCommand},   {"check", CheckCommand},
      {"profile", ProfileCommand}};
  if (command == "--help" || command == "-h" || command == "help" || command == "--version") {
    std::cout << (command == "--version" ? BuildDescription() + "\n" : kHelp);
    return 0;
  }
  if (command.empty()) {
    std::cerr << kHelp;
    return 2;
  }

  const bool json = command == "--json" || std::ranges::count(arguments, "--json") > 0;
  const auto report = [&](const Error& error) {
    Logger::Console("shakedown: ").Failure(error);
    if (json) std::cout << ErrorJson(error);
  };
  try {
    ReportAbruptEnds("shakedown", json);
    if (!commands.contains(command)) {
      Strings names = {"--help", "--version"};
      for (const auto& [name, run] : commands) names.push_back(name);
      throw UsageError("there is no command '" + command + "'" + Suggestion(command, names));
    }
    const int status = commands.at(command)(arguments);
    if (!std::cout.flush()) throw SystemError(errno, "cannot write to standard output");
    return status;
  } catch (const UsageError& error) {
    report(error);
    std::cerr << "See `shakedown " << (commands.contains(command) ? command + " " : "")
              << "--help`.\n";
    return 2;
  } catch (...) {
    report(CurrentError());
    return 1;
  }
}

}  // namespace
}  // namespace shakedown

int main(int argc, char** argv) {
  if (argc < 2) return shakedown::Main("", {});
  return shakedown::Main(argv[1], {argv + 2, argv + argc});
}
