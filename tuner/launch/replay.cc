#include "tuner/launch/replay.h"

#include <algorithm>
#include <cmath>

#include "base/strings.h"
#include "runtime/cpu/cpu_device.h"
#include "tuner/format/context.h"
#include "tuner/format/own_outputs.h"
#include "tuner/format/run_flags.h"
#include "tuner/launch/launcher.h"
#include "tuner/trial/inspection.h"

namespace shakedown {
namespace {

// Another processor rounds differently, so losses need only agree this closely.
constexpr double kLossTolerance = 1e-4;

TrialResult ReadRecord(const SavedTrial& trial) {
  const std::string text = ReadFile(trial.recorded_result);
  return Within(trial.recorded_result.string(), [&] { return ParseResult(text); });
}

std::string Outcome(const TrialResult& result) {
  if (!result.error_type) return "succeeded";
  return fmt::format("failed with {}{}", Name(*result.error_type),
                     result.error_step ? fmt::format(" in step {}", *result.error_step) : "");
}

// The flags that can change how a run ends.
Strings DecidingFlags(const RunSettings& settings) {
  return ToArguments(RunSettings{.profile_start_step = settings.profile_start_step,
                                 .profile_end_step = settings.profile_end_step,
                                 .device = settings.device,
                                 .memory_limit = settings.memory_limit,
                                 .timeout = settings.timeout,
                                 .tf32 = settings.tf32});
}

void RequireEvidenceIsSafe(const SavedTrial& trial, const RunSettings& settings,
                           const fs::path& out) {
  RequireDistinct(settings.OutputFiles(), trial.files);
  std::error_code absent;
  Require(out.empty() || (!fs::equivalent(out, trial.folder, absent) && CountContexts(out) == 0),
          "--out {} holds a saved trial, whose result and logs a replay never changes",
          out.string());
  if (out.empty()) return;
  RequireResultIsReplaceable(out / kDefaultResultFile);
  for (int rank = 0; rank < std::ssize(trial.contexts); ++rank) RequireLogIsReplaceable(out, rank);
}

}  // namespace

void RequireRoomOnHost(const SavedTrial& trial, const RunSettings& settings) {
  constexpr int64_t kLeastRanksToCheck = 16;
  const int64_t ranks = settings.RunningRanks(static_cast<int>(trial.contexts.size()));
  if (ranks < kLeastRanksToCheck || !settings.launcher.empty()) return;
  const Inspection first = Inspect(trial.contexts.front(), settings);
  const bool on_gpus =
      settings.device == "cuda" || (settings.device == "auto" && first.context.device == "cuda");
  if (on_gpus || !first.memory) return;
  const int64_t each = first.memory->total + first.memory->on_host;
  if (const int64_t free = CpuDevice().FreeBytes(); each > free / ranks) {
    Fail(ErrorType::kResourceExhausted,
         "{} ranks of {} each do not fit in the host's {}; --only_rank runs one alone", ranks,
         FormatBytes(each), FormatBytes(free));
  }
}

RunSettings RecordedSettings(const SavedTrial& trial) {
  if (trial.recorded_result.empty())
    Fail(ErrorType::kNotFound, "there is no {}", trial.contexts[0].string());
  if (!fs::exists(trial.recorded_result))
    Fail(ErrorType::kNotFound, "there is no {}, so no run is on record; leave the flag out",
         trial.recorded_result.string());
  const Provenance recorded = ReadRecord(trial).provenance;
  RunSettings settings = recorded.settings;
  settings.threads = recorded.threads;
  return settings;
}

Recurrence Compare(const TrialResult& recorded, const TrialResult& replayed) {
  if (!recorded.real || !replayed.real) {
    return {.explanation = "A rank that ran alone cannot be compared with another run."};
  }
  const bool same_step = !recorded.error_step || recorded.error_step == replayed.error_step;
  if (recorded.error_type != replayed.error_type || !same_step) {
    std::string text =
        fmt::format("The recorded outcome did not recur: that run {}, and this one {}.",
                    Outcome(recorded), Outcome(replayed));
    const Strings flags = DecidingFlags(recorded.provenance.settings);
    if (flags != DecidingFlags(replayed.provenance.settings)) {
      text += fmt::format(
          " That run had {} (see --as_recorded).",
          flags.empty() ? "the default settings" : "the settings " + ShellCommand(flags));
    }
    return {false, text};
  }

  const size_t shared = std::min(recorded.losses.size(), replayed.losses.size());
  size_t step = 0;
  while (step < shared && std::abs(recorded.losses[step] - replayed.losses[step]) <=
                              kLossTolerance * std::max(1.0, std::abs(recorded.losses[step]))) {
    ++step;
  }
  if (step == shared) {
    return {true, fmt::format(
                      "The recorded outcome recurred: both runs {}{}.", Outcome(recorded),
                      shared > 0 ? fmt::format(", and their losses agree up to step {}", shared - 1)
                                 : "")};
  }
  // A run that diverges magnifies rounding, so the same failure counts whatever led up to it.
  const bool recurred = recorded.error_type.has_value();
  return {recurred, fmt::format("The recorded outcome {}: both runs {}, but the loss of step {} "
                                "was {:.7g} and is now {:.7g}.",
                                recurred ? "recurred" : "did not recur", Outcome(recorded), step,
                                recorded.losses[step], replayed.losses[step])};
}

TrialResult Replay(const SavedTrial& trial, const RunSettings& settings, const fs::path& out) {
  RequireEvidenceIsSafe(trial, settings, out);
  RequireRoomOnHost(trial, settings);
  const std::unique_ptr<ScratchFolder> scratch(
      out.empty() ? new ScratchFolder(ScratchForRanks(settings)) : nullptr);
  if (!out.empty()) fs::create_directories(out);
  const fs::path result_file = (scratch ? scratch->path() : out) / kDefaultResultFile;
  Watch watch{.speaker = trial.reporting_rank};
  TrialResult result = LaunchRanks(TrialProgram(), trial.contexts, settings, result_file, &watch);

  try {
    result.replay = fs::exists(trial.recorded_result)
                        ? Compare(ReadRecord(trial), result)
                        : Recurrence{.explanation = "There is no recorded result to compare with."};
  } catch (...) {
    result.replay = {.explanation = fmt::format("The recorded result cannot be read: {}",
                                                CurrentError().what())};
  }
  result.provenance.settings.digest = settings.digest;
  WriteFileAtomically(result_file, ToJson(result));
  if (scratch && result.bad_value && !result.bad_value->saved_inputs.empty()) scratch->Keep();
  return result;
}

}  // namespace shakedown
