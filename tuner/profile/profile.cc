#include "tuner/profile/profile.h"

#include <algorithm>

#include "base/process.h"
#include "tuner/cost/machine.h"
#include "tuner/import/load_context.h"
#include "tuner/launch/launcher.h"
#include "tuner/launch/replay.h"

namespace shakedown {
namespace {

struct OpenedTrial {
  const ProfileRequest::Trial& given;
  SavedTrial saved;
  TrialContext context;
};

struct RecordedRun {
  TrialResult result;
  // Of the ranks that got as far as their plans.
  std::vector<RankProfile> ranks;
};

class Profiler {
 public:
  Profiler(const ProfileRequest& request,
           const std::function<void(const std::string&)>& on_progress)
      : request_(request), on_progress_(on_progress) {
    RequireRunnable(request.program);
    for (const ProfileRequest::Trial& given : request.trials) {
      given.settings.CheckWindow();
      const SavedTrial saved = SavedTrial::Find(given.path);
      trials_.push_back({given, saved, LoadContext(saved.contexts.front())});
      const int64_t ranks = std::ssize(saved.contexts);
      Require(request.rank.value_or(0) < ranks, "--rank is {}, but {} has {} rank(s)",
              request.rank.value_or(0), given.name, ranks);
      Require(!request.rank || given.settings.only_rank < 0 ||
                  given.settings.only_rank == *request.rank,
              "--rank names a rank that --only_rank does not run");
    }
  }

  ProfileReport Run() {
    ProfileReport report;
    for (const OpenedTrial& trial : trials_) report.trials.push_back(TimeTrial(trial));
    if (trials_.size() == 2) CompareNumbers(report);
    return report;
  }

 private:
  RecordedRun Record(const OpenedTrial& trial, RunSettings settings) const {
    RequireRoomOnHost(trial.saved, settings);
    const ScratchFolder folder = ScratchForRanks(settings);
    settings.profile_folder = fs::absolute(folder.path());
    Watch watch{.speaker = -1};
    RecordedRun run{LaunchRanks(request_.program, trial.saved.contexts, settings,
                                folder.path() / kDefaultResultFile, &watch)};
    if (watch.signal != 0) Fail(ErrorType::kFatal, "stopped by {}", DescribeSignal(watch.signal));
    for (int rank = 0; rank < std::ssize(trial.saved.contexts); ++rank) {
      if (std::optional<RankProfile> profile = LoadRankProfile(folder.path(), rank))
        run.ranks.push_back(std::move(*profile));
    }
    if (!run.result.error_type && run.ranks.size() != run.result.rank_mean_step_seconds.size()) {
      Fail(ErrorType::kNotFound, "only {} rank(s) left a profile in {}, which all hosts must see",
           run.ranks.size(), folder.path().string());
    }
    return run;
  }

  const Hardware& HardwareOf(const TrialResult& result, RunSettings settings, int ranks) {
    if (request_.hardware) return *request_.hardware;
    settings.device = result.device;
    settings.threads = result.provenance.threads;
    const std::tuple key(settings.device, settings.threads, ranks);
    if (!probed_.contains(key)) {
      on_progress_("Measuring the machine's roofline");
      probed_[key] = Machine::Probe(settings, ranks).hardware;
    }
    return probed_.at(key);
  }

  TrialProfile TimeTrial(const OpenedTrial& trial) {
    const RunSettings& settings = trial.given.settings;
    on_progress_(
        fmt::format("Running {} steps of {}", settings.profile_end_step, trial.given.name));
    const RecordedRun run = Record(trial, settings);
    TrialProfile profile{trial.given.name, run.result, request_.rank};
    for (const RankProfile& rank : run.ranks) {
      const bool is_largest = !profile.memory || rank.memory.total() > profile.memory->total();
      if (request_.rank ? rank.rank != *request_.rank : !is_largest) continue;
      profile.memory = rank.memory;
      profile.memory_rank = rank.rank;
    }
    if (run.result.error_type) return profile;

    profile.roofline = Roofline::Of(
        HardwareOf(run.result, settings, static_cast<int>(run.ranks.size())), settings.tf32);
    if (run.result.device == "cpu" && !request_.hardware) {
      for (const RankProfile& rank : run.ranks) profile.roofline.RaiseTo(rank);
    }
    for (size_t i = 0; i < run.ranks.size(); ++i) {
      profile.ranks.push_back(
          TimesOf(run.ranks[i], run.result.rank_mean_step_seconds[i], profile.roofline));
    }
    std::span<const RankTimes> shown = profile.ranks;
    if (request_.rank) shown = {std::ranges::find(shown, *request_.rank, &RankTimes::rank), 1};
    profile.time = MeanOver(shown);
    profile.waits = WaitsAtCollectives(run.ranks, profile.ranks);
    return profile;
  }

  // Leaves the report's values as they are if a run fails.
  void CompareStep(int64_t step, ProfileReport& report) const {
    on_progress_(fmt::format("Comparing the values of step {}", step));
    std::vector<DigestedRun> runs;
    for (const OpenedTrial& trial : trials_) {
      RunSettings settings = trial.given.settings;
      settings.profile_start_step = step;
      settings.profile_end_step = step + 1;
      settings.digest_values = true;
      RecordedRun run = Record(trial, settings);
      if (run.result.error_type) {
        report.why_no_values = fmt::format("{} fails in step {} with {}", trial.given.name, step,
                                           Name(*run.result.error_type));
        if (report.failed() == nullptr)
          report.why_no_values += " while its values are read: " + run.result.error_message;
        return;
      }
      runs.push_back({trial.context, std::move(run.ranks)});
      if (!run.result.losses.empty()) runs.back().loss = run.result.losses.back();
    }
    report.values = CompareValues(runs[0], runs[1], request_.tolerance);
    report.values->step = step;
  }

  // The first step whose losses differ, or in which only one run has failed for its loss.
  static std::optional<int64_t> StepOfDifferentLosses(const ProfileReport& report) {
    const TrialResult& one = report.trials[0].result;
    const TrialResult& other = report.trials[1].result;
    const auto [end, other_end] = std::ranges::mismatch(
        one.losses, other.losses,
        [&](double a, double b) { return LossesAgree(a, b, report.values->tolerance); });
    const auto ends_here = [step = end - one.losses.begin()](const TrialResult& result) {
      return result.error_type == ErrorType::kPreconditionNotMet && result.error_step == step;
    };
    if ((end == one.losses.end() || other_end == other.losses.end()) &&
        ends_here(one) == ends_here(other))
      return std::nullopt;
    return end - one.losses.begin();
  }

  void CompareNumbers(ProfileReport& report) const {
    for (const TrialProfile& trial : report.trials) {
      if (!trial.result.real)
        report.why_no_values = "a rank that runs without its peers has no real values";
      if (trial.result.error_type && !trial.result.error_step)
        report.why_no_values = trial.name + " failed outside its steps";
    }
    if (report.why_no_values.empty()) CompareStep(0, report);
    if (!report.values) return;
    const std::optional<int64_t> loss_step = StepOfDifferentLosses(report);
    if (!report.values->first && loss_step > 0) CompareStep(*loss_step, report);
    report.values->loss_step = loss_step;
  }

  const ProfileRequest& request_;
  const std::function<void(const std::string&)>& on_progress_;
  std::vector<OpenedTrial> trials_;
  // By device, threads and ranks.
  std::map<std::tuple<std::string, int64_t, int>, Hardware> probed_;
};

}  // namespace

const TrialProfile* ProfileReport::failed() const {
  const auto found = std::ranges::find_if(
      trials, [](const TrialProfile& trial) { return trial.result.error_type.has_value(); });
  return found == trials.end() ? nullptr : &*found;
}

ProfileReport ProfileTrials(const ProfileRequest& request,
                            const std::function<void(const std::string&)>& on_progress) {
  return Profiler(request, on_progress).Run();
}

}  // namespace shakedown
