#include "tuner/search/trial_store.h"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "base/clock.h"
#include "base/strings.h"
#include "tuner/format/run_flags.h"
#include "tuner/launch/progress_reader.h"
#include "tuner/launch/saved_trial.h"

namespace shakedown {
namespace {

// These say more about the host just then than about the candidate.
bool BlamesEnvironment(ErrorType type) {
  return type == ErrorType::kUnavailable || type == ErrorType::kPermissionDenied ||
         type == ErrorType::kNotFound || type == ErrorType::kResourceExhausted ||
         type == ErrorType::kExternal || type == ErrorType::kAlreadyExists;
}

std::string Slug(const Strategy& strategy) {
  std::string slug = ToString(strategy);
  std::erase(slug, '=');
  std::ranges::replace(slug, ',', '-');
  return slug;
}

// A failure counts as finished only with a marker, since a run that was cut short leaves one too. A
// stall gets another chance under a longer timeout.
std::optional<TrialStore::Outcome> Recall(const fs::path& run, double timeout) {
  try {
    TrialStore::Outcome outcome{ParseResult(ReadFile(run / kDefaultResultFile)),
                                fs::exists(run / "gave_up")};
    const TrialResult& result = outcome.result;
    const bool hasty = result.error_type == ErrorType::kExecutionTimeout &&
                       result.provenance.settings.timeout < timeout;
    const bool measured = !result.step_seconds.empty() && result.batch_size > 0;
    if (result.error_type ? outcome.gave_up || (fs::exists(run / "failed") && !hasty) : measured)
      return outcome;
  } catch (const Error&) {
    // It is run again.
  }
  return std::nullopt;
}

}  // namespace

TrialStore::TrialStore(fs::path folder, const ModelPacker& packer, const std::string& identity,
                       RunSettings settings, fs::path program, MemoryBudget budget)
    : folder_(std::move(folder)),
      packer_(packer),
      program_(std::move(program)),
      budget_(std::move(budget)) {
  // These change no run that ends well.
  settings.profile_start_step = settings.profile_end_step = settings.memory_limit = 0;
  settings.timeout = settings.setup_timeout = 0;
  settings.rendezvous.clear();
  identity_ = identity + packer_.DescribeFiles() + Join(ToArguments(settings));
}

fs::path TrialStore::Pack(const Strategy& strategy) {
  fs::path& trial = packed_[ToString(strategy)];
  if (!trial.empty()) return trial;
  TrialDraft draft = packer_.Draft(strategy, packer_.Divide(strategy, budget_));
  std::string facts = identity_;
  for (int64_t stage = 0; stage < strategy.pp; ++stage) {
    TrialContext context =
        draft.ContextOf(static_cast<int>(stage * strategy.ranks() / strategy.pp));
    context.packed_with.clear();
    facts += Serialize(context);
  }
  const fs::path folder = fs::path("trials") / fmt::format("{}-{:012x}", Slug(strategy),
                                                           std::hash<std::string>()(facts) >> 16);
  if (CountContexts(folder_ / folder) != strategy.ranks()) {
    draft.linked_to = first_;
    draft.shares_files_in = folder_ / "trials";
    SaveTrial(draft, folder_ / folder, true, packer_.ops());
  }
  if (first_.empty()) first_ = folder_ / folder;
  return trial = folder;
}

TrialStore::Outcome TrialStore::Run(const Strategy& strategy, const std::string& name,
                                    RunSettings settings, double give_up_seconds) {
  const fs::path trial = Pack(strategy);
  const fs::path run = folder_ / trial / "runs" / name;
  if (std::optional<Outcome> earlier = Recall(run, settings.timeout)) {
    earlier->folder = trial;
    return *earlier;
  }
  fs::create_directories(run);
  settings.progress_file = run / "progress.jsonl";
  fs::remove(settings.progress_file);
  fs::remove(run / "failed");
  Outcome outcome{.folder = trial};
  ProgressReader progress(settings.progress_file);
  // In a row. They must last long enough not to be a passing disturbance.
  int slow_steps = 0;
  double slow_seconds = 0;
  // A step that stalls is the supervisor's to report. This is for a supervisor that stalls.
  const double patience = 3 * settings.timeout + settings.setup_timeout + 2;
  double heard_at = Now();
  bool hung = false;
  Watch watch{.should_stop =
                  [&] {
                    for (const StepProgress& step : progress.Read()) {
                      heard_at = Now();
                      const bool slow = give_up_seconds > 0 &&
                                        step.step >= settings.profile_start_step &&
                                        step.seconds > give_up_seconds;
                      slow_steps = slow ? slow_steps + 1 : 0;
                      slow_seconds = slow ? slow_seconds + step.seconds : 0;
                    }
                    outcome.gave_up = slow_steps >= 2 && slow_seconds >= 1;
                    hung = Now() - heard_at > patience;
                    return outcome.gave_up || hung;
                  },
              .speaker = -1};

  ++trials_run_;
  try {
    outcome.result = LaunchRanks(program_, SavedTrial::Find(folder_ / trial).contexts, settings,
                                 run / kDefaultResultFile, &watch);
  } catch (const Error& error) {
    outcome.result = {.error_type = error.type(), .error_message = error.what()};
  }
  if (watch.signal != 0) throw Interrupted{watch.signal};
  if (!outcome.result.error_type) return {outcome.result, false, trial};
  if (hung)
    outcome.result = {
        .error_type = ErrorType::kExecutionTimeout,
        .error_message = fmt::format("it ended no step in {} s, and was stopped", patience)};
  outcome.result.provenance.settings = settings;
  // A supervisor reports its worker's crash, so with no result the trial program itself is at
  // fault.
  const bool reported = fs::exists(run / kDefaultResultFile);
  if (outcome.gave_up || hung || (reported && !BlamesEnvironment(*outcome.result.error_type))) {
    WriteFileAtomically(run / kDefaultResultFile, ToJson(outcome.result));
    WriteFileAtomically(run / (outcome.gave_up ? "gave_up" : "failed"), "");
  }
  return outcome;
}

TrialStore::Outcome TrialStore::RunUntilUpdate(const Strategy& strategy, const std::string& name,
                                               RunSettings settings, double give_up_seconds) {
  Outcome outcome = Run(strategy, name, settings, give_up_seconds);
  if (outcome.result.skipped_steps < settings.profile_end_step) return outcome;
  const auto halvings = static_cast<int64_t>(std::ceil(std::log2(first_loss_scale())));
  settings.profile_start_step += halvings;
  settings.profile_end_step += halvings;
  return Run(strategy, name + "-longer", settings, give_up_seconds);
}

}  // namespace shakedown
