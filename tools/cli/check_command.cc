#include <iostream>
#include <set>

#include "base/strings.h"
#include "tools/cli/commands.h"
#include "tools/cli/notes.h"
#include "tools/cli/run_flags.h"
#include "tuner/check/check_report.h"

namespace shakedown {
namespace {

constexpr const char* kCheckIntroduction =
    R"(Asks whether saved programs still execute as they did on record. It finds the saved trials and
Paddle models in each PATH, runs each in a process of its own, and changes none of them. The exit
status is 1 if any fails, if a PATH holds none, or if all are skipped.

Usage: shakedown check PATH... [options]

Examples:
  shakedown check models --record
  shakedown check models --max_slowdown 25% --junit check.xml
  shakedown check trials --static --memory_limit 80GB
)";

// Takes "0.25" or "25%".
template <typename Target>
Flags::Setter SetFraction(Target& target) {
  return [&target](const std::string& text) {
    target = text.ends_with('%') ? NonNegativeNumber(text.substr(0, text.size() - 1)) / 100
                                 : NonNegativeNumber(text);
    Require(text.ends_with('%') || target <= 1, "write a share above 1 in percent, as in {}%",
            text);
  };
}

Flags::Setter SetFile(fs::path& target) {
  return [&target](const std::string& text) {
    Require(!text.empty(), "the file's name is empty");
    target = text;
  };
}

void AddRecordFlags(Flags& flags, CheckRequest& request) {
  CheckSettings& settings = request.settings;
  flags.Section("The record");
  flags.AddSwitch("record", "Write the record, and compare with none", settings.records);
  flags.Add("record_file", "FILE",
            fmt::format("The record to compare with or write (default {})", kUsualRecordFile),
            SetFile(request.record_file));
  flags.AddSwitch("require_record", "Fail a program that is not on record",
                  settings.requires_record);
  flags.Add("rtol", "X", "How far losses and outputs may be from it, relatively (default 1e-4)",
            SetNonNegative(settings.tolerances.rtol));
  flags.Add("max_growth", "0.05|5%",
            "How much planned memory, FLOPs and collective bytes may grow (default 0)",
            SetFraction(settings.tolerances.max_growth));
  flags.Add("max_slowdown", "0.25|25%",
            "How much longer a step may take on the same hardware (default: any)",
            SetFraction(settings.tolerances.max_slowdown));
}

void AddSizeFlags(Flags& flags, InputSizes& sizes) {
  flags.Section("For Paddle models' inputs that have no .npy file");
  flags.Add("batch_size", "N", "The first dimension, where it is dynamic (default 1)",
            SetWhole(sizes.batch_size, 1));
  flags.Add("shape", "VAR=1,3,48,192", "The shape of a dynamic input. May be repeated",
            [&](const std::string& text) {
              const auto [name, dimensions] = NameAndValue(text);
              Shape shape;
              for (const std::string& size : Split(dimensions, ','))
                shape.push_back(WholeNumber(size, 1));
              Require(sizes.shapes.emplace(name, shape).second, "{} is given twice", name);
            });
}

}  // namespace

int CheckCommand(const Strings& arguments) {
  Strings paths;
  bool json = false;
  CheckRequest request;
  CheckSettings& settings = request.settings;
  Flags flags(kCheckIntroduction);
  flags.SetPositionals("PATH", paths);
  flags.AddSwitch("static", "Verify and plan every rank and match their collectives; run nothing",
                  settings.only_static);
  flags.Add("skip", "PATTERN", "Skip programs with such a path, folder or file. May be repeated",
            [&](const std::string& text) { request.skipped.push_back(text); });
  flags.Add("deadline", "SECONDS", "Fail a program that takes longer in all (default 600)",
            [&](const std::string& text) {
              request.deadline = NonNegativeNumber(text);
              Require(request.deadline > 0, "it must be more than 0");
            });
  flags.AddSwitch("json", "Print one JSON document, and the lines on standard error", json);
  flags.Add("junit", "FILE", "Write a JUnit XML report", SetFile(request.report_file));
  AddRecordFlags(flags, request);
  AddSizeFlags(flags, settings.sizes);
  AddTimingFlags(flags, settings.run);
  if (!flags.Parse(arguments)) return 0;
  if (settings.only_static && settings.tolerances.max_slowdown)
    throw UsageError("--max_slowdown cannot go with --static, which runs nothing");
  for (const char* flag : {"max_growth", "max_slowdown", "require_record"}) {
    if (settings.records && flags.Given(flag))
      throw UsageError(
          fmt::format("--{} cannot go with --record, which compares with no record", flag));
  }

  request.paths.assign(paths.begin(), paths.end());
  settings.takes_recorded_window =
      !flags.Given("profile_start_step") && !flags.Given("profile_end_step");
  std::ostream& lines = json ? std::cerr : std::cout;
  const CheckReport report = RunCheck(
      request, [&](const CheckOutcome& outcome) { lines << OutcomeLine(outcome) << std::flush; });
  lines << TallyLine(report) << std::flush;
  for (const std::string& flag : report.unused_flags)
    Note(flag + " applies to none of the programs");
  std::set<std::string> devices;
  for (const CheckOutcome& outcome : report.outcomes) devices.insert(outcome.device);
  devices.erase("");
  if (devices.size() == 1) NoteFlagsOfOtherDevice(flags, *devices.begin());
  if (!request.report_file.empty()) WriteFileAtomically(request.report_file, ToJUnit(report));
  if (json) std::cout << ToJson(report);
  return report.passed() ? 0 : 1;
}

}  // namespace shakedown
