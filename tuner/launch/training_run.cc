#include "tuner/launch/training_run.h"

#include <numeric>

#include "dataloader/dataset.h"
#include "tuner/launch/checkpoint.h"
#include "tuner/launch/launcher.h"
#include "tuner/launch/saved_trial.h"
#include "tuner/trial/process.h"

namespace shakedown {
namespace {

// Adds a launch's result to those before it.
void Extend(TrialResult& total, TrialResult next) {
  next.losses.insert(next.losses.begin(), total.losses.begin(), total.losses.end());
  next.step_seconds.insert(next.step_seconds.begin(), total.step_seconds.begin(),
                           total.step_seconds.end());
  next.host_peak_bytes = std::max(next.host_peak_bytes, total.host_peak_bytes);
  if (!next.error_type) {
    const double throughput = static_cast<double>(next.step_seconds.size()) /
                              std::reduce(next.step_seconds.begin(), next.step_seconds.end());
    for (double* rate : {&next.samples_per_second, &next.model_tflops_per_second,
                         &next.hardware_tflops_per_second})
      *rate *= throughput / next.throughput;
    next.throughput = throughput;
  }
  total = std::move(next);
}

}  // namespace

TrainingOutcome Train(const ModelPacker& packer, const TrainingOptions& options,
                      const Experiment* experiment,
                      const std::function<void(const StepProgress&)>& on_step) {
  const Division division = packer.Divide(options.strategy);
  std::optional<TrainingCheckpoint> checkpoint =
      experiment == nullptr ? std::nullopt : TrainingCheckpoint::Find(experiment->folder());
  TrainingOutcome outcome{.first_step = checkpoint ? checkpoint->steps : 0};
  Require(outcome.first_step < options.steps,
          "the checkpoint has {} steps already; ask for more, or choose another --out",
          outcome.first_step);

  // The kernel's own record of the peak can lag.
  int64_t most_host_bytes = 0;
  for (int64_t taken = outcome.first_step; taken < options.steps;) {
    const ScratchFolder trial = ScratchForRanks(options.settings);
    TrialDraft draft = packer.Draft(options.strategy, division);
    if (checkpoint) checkpoint->Restore(division.undivided, draft);
    draft.refers_to_files = true;
    SaveTrial(draft, trial.path(), false, packer.ops());

    RunSettings settings = options.settings;
    settings.follow_links = true;
    settings.first_step = taken;
    settings.profile_end_step = options.checkpoint_every > 0
                                    ? std::min(options.checkpoint_every, options.steps - taken)
                                    : options.steps - taken;
    settings.profile_start_step = std::min(options.warmup_steps, settings.profile_end_step / 2);
    settings.progress_file = trial.path() / "progress.jsonl";
    std::optional<CheckpointWriter> writer;
    if (experiment != nullptr)
      writer.emplace(experiment->folder(), packer, division.undivided, settings);

    ProgressReader progress(settings.progress_file);
    Watch watch{.should_stop =
                    [&] {
                      for (StepProgress step : progress.Read()) {
                        outcome.host_bytes_after = step.host_bytes;
                        most_host_bytes = std::max(most_host_bytes, step.host_bytes);
                        step.step += taken;
                        on_step(step);
                      }
                      return false;
                    },
                .speaker = -1};
    Extend(outcome.result, LaunchRanks(TrialProgram(), SavedTrial::Find(trial.path()).contexts,
                                       settings, trial.path() / kDefaultResultFile, &watch));
    watch.should_stop();
    taken += settings.profile_end_step;
    if (outcome.result.error_type) break;
    if (writer) {
      experiment->Record();
      checkpoint = writer->Commit(taken);
    }
    if (watch.signal != 0 && taken < options.steps) {
      Fail(ErrorType::kFatal, "stopped by {} after {} steps, which the checkpoint has",
           DescribeSignal(watch.signal), taken);
    }
  }
  outcome.result.host_peak_bytes = std::max(outcome.result.host_peak_bytes, most_host_bytes);
  return outcome;
}

std::optional<int64_t> StepsInEpoch(const ModelPacker& packer, const Strategy& strategy) {
  const TrialDraft draft = packer.Draft(strategy, packer.Divide(strategy));
  const Dataset dataset(draft.context.dataset, 0,
                        [&](const std::string& file) { return draft.files.at(file); });
  return dataset.batches();
}

}  // namespace shakedown
