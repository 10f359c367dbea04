#include "tuner/train/training_run.h"

#include <algorithm>
#include <exception>
#include <numeric>
#include <utility>

#include "base/process.h"
#include "dataloader/dataset.h"
#include "tuner/launch/launcher.h"
#include "tuner/launch/saved_trial.h"

namespace shakedown {
namespace {

class TrainingRun {
 public:
  TrainingRun(const ModelPacker& packer, const TrainingOptions& options,
              const TrainingListener& listener)
      : packer_(packer),
        options_(options),
        listener_(listener),
        parallel_(packer.Divide(options.strategy, options.budget)),
        draft_(packer.Draft(options.strategy, parallel_)) {
    draft_.refers_to_files = true;
  }

  TrainingOutcome KeepingNothing() {
    ScratchFolder trial = ScratchForRanks(options_.settings);
    SaveTrial(draft_, trial.path(), false, packer_.ops());
    Conclude(Launch(trial.path(), SettingsFor(0, options_.steps), [] {}));
    if (HasBadInputs()) trial.Keep();
    return outcome_;
  }

  TrainingOutcome Keeping() {
    experiment_.emplace(options_.out, packer_, parallel_.global_step, draft_, options_.resume);
    Experiment& experiment = *experiment_;
    outcome_.first_step = next_step_ = SavedSteps(experiment);
    Require(outcome_.first_step < options_.steps,
            "the checkpoint has {} steps already; ask for more, or choose another --out",
            outcome_.first_step);
    outcome_.weights_file = packer_.weights_file();
    Conclude(options_.validation != nullptr ? TrainAndValidate(experiment)
                                            : LaunchAndSave(experiment, options_.steps));
    if (HasBadInputs()) KeepBadInputs(experiment);
    SaveStepsBeforeBadData(experiment);
    outcome_.checkpoint = experiment.checkpoint();
    if (!outcome_.result.losses.empty()) experiment.WriteSummary(listener_.summarize(outcome_));
    return outcome_;
  }

 private:
  static int64_t SavedSteps(const Experiment& experiment) {
    const std::optional<TrainingCheckpoint>& checkpoint = experiment.checkpoint();
    return checkpoint ? checkpoint->steps : 0;
  }

  RunSettings SettingsFor(int64_t first_step, int64_t end_step) const {
    Require(end_step - first_step <= RunSettings::kMaxSteps,
            "{} steps are past the limit of {} for one command; give --steps, and resume for more",
            end_step - first_step, RunSettings::kMaxSteps);
    RunSettings settings = options_.settings;
    settings.follow_links = true;
    settings.first_step = first_step;
    settings.profile_end_step = end_step - first_step;
    settings.profile_start_step = std::min(options_.untimed_steps, settings.profile_end_step / 2);
    return settings;
  }

  TrialResult LaunchAndSave(Experiment& experiment, int64_t end_step) {
    RunSettings settings = SettingsFor(SavedSteps(experiment), end_step);
    const StagingFolder staging = experiment.NewStaging();
    settings.staging_folder = staging.path();
    staging.WritePlan({CheckpointVariables(parallel_.global_step), options_.checkpoint_every,
                       60 * options_.checkpoint_minutes});
    TrialDraft draft = draft_;
    if (const std::optional<TrainingCheckpoint>& checkpoint = experiment.checkpoint())
      checkpoint->Restore(parallel_.global_step, draft);
    const fs::path trial = staging.path() / "trial";
    SaveTrial(draft, trial, false, packer_.ops());
    experiment.RequireRoom();

    // From here on a signal waits until the last checkpoint is committed.
    if (!gate_) gate_.emplace();
    return Launch(trial, settings, [&] { experiment.CommitStaged(staging); });
  }

  // The ranks end before each validation, so that it has their devices to itself.
  TrialResult TrainAndValidate(Experiment& experiment) {
    Strategy strategy = options_.strategy;
    strategy.recompute = {};
    strategy.offload = Offload::kNone;
    const ParallelProgram evaluation = options_.validation->Divide(strategy);
    const int64_t every = options_.validate_every > 0 ? options_.validate_every : options_.steps;
    std::vector<double> losses;
    for (;;) {
      const int64_t end = std::min(RoundUp(SavedSteps(experiment) + 1, every), options_.steps);
      TrialResult result = LaunchAndSave(experiment, end);
      result.losses.insert(result.losses.begin(), losses.begin(), losses.end());
      losses = result.losses;
      if (!result.error_type && signal_ == 0) Validate(experiment, strategy, evaluation, result);
      if (!result.error_type && signal_ != 0 && end < options_.steps)
        result.error_type = ErrorType::kFatal;
      if (result.error_type || end == options_.steps) return result;
    }
  }

  // A failure becomes that of `training`.
  void Validate(Experiment& experiment, const Strategy& strategy, const ParallelProgram& evaluation,
                TrialResult& training) {
    const ModelPacker& packer = *options_.validation;
    TrialDraft draft = packer.Draft(strategy, evaluation);
    if (const std::optional<TrainingCheckpoint>& checkpoint = experiment.checkpoint())
      checkpoint->Restore(evaluation.global_step, draft);
    const fs::path trial = experiment.NewStaging().path() / "validation";
    SaveTrial(draft, trial, false, packer.ops());
    validating_ = true;
    const TrialResult result =
        Launch(trial, SettingsFor(0, StepsInEpoch(packer).value_or(1)), [] {});
    validating_ = false;
    if (result.error_type) {
      training.error_type = result.error_type;
      training.error_message = "validation: " + result.error_message;
      return;
    }
    const double loss = std::accumulate(result.losses.begin(), result.losses.end(), 0.0) /
                        static_cast<double>(result.losses.size());
    outcome_.validation.push_back({next_step_, loss});
    const std::string line = fmt::format("validation loss {:.5g} after {} steps", loss, next_step_);
    experiment.Log(line);
    listener_.on_note(line);
  }

  // Calls `tend` while the ranks run, and once more when they have ended, however they ended.
  TrialResult Launch(const fs::path& trial, RunSettings settings,
                     const std::function<void()>& tend) {
    settings.progress_file = trial / "progress.jsonl";
    ProgressReader progress(settings.progress_file);
    // After a failure here, such as a full disk, the ranks still get to save as they stop.
    std::exception_ptr failure;
    const auto attempt = [&](const std::function<void()>& work) {
      try {
        work();
      } catch (...) {
        if (!failure) failure = std::current_exception();
      }
    };
    const auto report = [&] {
      for (const StepProgress& step : progress.Read()) Report(step, settings.first_step);
    };
    Watch watch{.speaker = -1};
    watch.should_stop = [&] {
      if (watch.signal != 0 && !failure && !std::exchange(announced_stop_, true) && experiment_)
        listener_.on_note("saving before it stops; Ctrl-\\ (SIGQUIT) stops at once");
      if (!failure) attempt(report);
      if (!failure) attempt(tend);
      return failure != nullptr;
    };

    TrialResult result;
    attempt([&] {
      try {
        result = LaunchRanks(TrialProgram(), SavedTrial::Find(trial).contexts, settings,
                             trial / kDefaultResultFile, &watch);
      } catch (const Error&) {
        // Ranks that the signal met as they started leave no result.
        if (watch.signal == 0) throw;
        result.error_type = ErrorType::kFatal;
      }
    });
    attempt(report);
    attempt(tend);
    if (failure) std::rethrow_exception(failure);
    signal_ = watch.signal;
    return result;
  }

  void Report(StepProgress step, int64_t first_step) {
    step.step += first_step;
    if (validating_ || step.step < next_step_) return;
    next_step_ = step.step + 1;
    outcome_.host_bytes_after = step.host_bytes;
    most_host_bytes_ = std::max(most_host_bytes_, step.host_bytes);
    if (experiment_) experiment_->Log(fmt::format("step {}: {}", step.step, Describe(step)));
    listener_.on_step(step);
  }

  void Conclude(TrialResult result) {
    // The kernel's own record of the peak can lag.
    result.host_peak_bytes = std::max(result.host_peak_bytes, most_host_bytes_);
    // Ranks that are stopped as they start may blame each other's absence.
    const bool follows_from_signal =
        result.error_type == ErrorType::kFatal ||
        (result.error_type == ErrorType::kUnavailable && result.losses.empty());
    outcome_.stopped = signal_ != 0 && follows_from_signal;
    if (outcome_.stopped) {
      result.error_type = ErrorType::kFatal;
      result.error_message =
          fmt::format("stopped by {} after {} steps", DescribeSignal(signal_), next_step_);
    }
    outcome_.result = std::move(result);
  }

  bool HasBadInputs() const {
    const std::optional<BadValue>& bad = outcome_.result.bad_value;
    return bad && !bad->saved_inputs.empty();
  }

  // Takes what --check_numerics saved out of the staging folder, which is about to be deleted.
  void KeepBadInputs(Experiment& experiment) {
    TrialResult& result = outcome_.result;
    if (!result.bad_value) return;
    const std::string staged = fs::path(result.bad_value->saved_inputs.front()).parent_path();
    const fs::path name = fmt::format("bad_op_inputs-{}", result.error_step.value_or(next_step_));
    for (std::string& file : result.bad_value->saved_inputs)
      file = experiment.Keep(file, name / fs::path(file).filename());
    if (const size_t at = result.error_message.find(staged); at != std::string::npos)
      result.error_message.replace(at, staged.size(), experiment.folder() / name);
  }

  // A bad id or label fails in the middle of a step, when other ranks are inside collectives and a
  // GPU has already gone on to the update. The steps before it are deterministic, so they are run
  // again from the last checkpoint.
  void SaveStepsBeforeBadData(Experiment& experiment) {
    TrialResult& result = outcome_.result;
    const int64_t good_steps = result.error_step.value_or(0);
    // A loss that is not finite may follow a divergence, whose weights must replace no checkpoint.
    const bool has_bad_loss = result.error_type == ErrorType::kPreconditionNotMet &&
                              good_steps >= next_step_ && !experiment.checkpoint();
    if ((result.error_type != ErrorType::kOutOfRange && !has_bad_loss) ||
        good_steps <= SavedSteps(experiment) || signal_ != 0)
      return;
    listener_.on_note(fmt::format("step {} failed; running steps {} to {} again to save them",
                                  good_steps, SavedSteps(experiment), good_steps - 1));
    const TrialResult again = LaunchAndSave(experiment, good_steps);
    if (again.error_type)
      result.error_message += "; saving the steps before it failed too: " + again.error_message;
  }

  const ModelPacker& packer_;
  const TrainingOptions& options_;
  const TrainingListener& listener_;
  const ParallelProgram parallel_;
  TrialDraft draft_;
  std::optional<SignalGate> gate_;
  std::optional<Experiment> experiment_;

  TrainingOutcome outcome_;
  // The first that has not been reported.
  int64_t next_step_ = 0;
  int64_t most_host_bytes_ = 0;
  // That ended the last launch, or 0.
  int signal_ = 0;
  bool announced_stop_ = false;
  bool validating_ = false;
};

std::optional<int64_t> BatchesIn(const DatasetSpec& spec, const ModelPacker& packer) {
  return Dataset(spec, 0, [&](const std::string& file) { return packer.common().files.at(file); })
      .batches();
}

}  // namespace

TrainingOutcome Train(const ModelPacker& packer, const TrainingOptions& options,
                      const TrainingListener& listener) {
  TrainingRun run(packer, options, listener);
  return options.out.empty() ? run.KeepingNothing() : run.Keeping();
}

std::optional<int64_t> StepsInEpoch(const ModelPacker& packer) {
  return BatchesIn(packer.common().context.dataset, packer);
}

Strings RepeatedInputs(const ModelPacker& packer) {
  const DatasetSpec& dataset = packer.common().context.dataset;
  Strings repeated;
  int64_t most_batches = 0;
  for (const FieldSpec& field : dataset.fields) {
    // An input that has no row for each sample, such as a mask, is meant to repeat.
    if (field.Files().empty() || field.type.rank() == 0 ||
        field.global_rows() != dataset.batch_size)
      continue;
    const int64_t batches =
        BatchesIn({.fields = {field}, .batch_size = dataset.batch_size}, packer).value_or(0);
    if (batches == 1) repeated.push_back(field.name);
    most_batches = std::max(most_batches, batches);
  }
  return most_batches > 1 ? repeated : Strings();
}

}  // namespace shakedown
