#include "tuner/launch/training_run.h"

#include <numeric>

#include "dataloader/dataset.h"
#include "tuner/launch/checkpoint.h"
#include "tuner/launch/launcher.h"
#include "tuner/launch/saved_trial.h"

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
                      const std::function<void(const StepProgress&)>& on_step) {
  const Division division = packer.Divide(options.strategy);
  std::optional<TrainingCheckpoint> checkpoint =
      options.out.empty() ? std::nullopt : TrainingCheckpoint::Find(options.out);
  TrainingOutcome outcome{.first_step = checkpoint ? checkpoint->steps : 0};
  Require(outcome.first_step < options.steps,
          "{} has {} steps already; ask for more, or choose another --out", options.out.string(),
          outcome.first_step);

  for (int64_t taken = outcome.first_step; taken < options.steps && !outcome.result.error_type;) {
    const ScratchFolder trial;
    TrialDraft draft = packer.Draft(options.strategy, division);
    if (checkpoint) checkpoint->Restore(division.undivided, draft);
    SaveTrial(draft, trial.path(), false, packer.ops());

    RunSettings settings = options.settings;
    settings.first_step = taken;
    settings.profile_end_step = options.checkpoint_every > 0
                                    ? std::min(options.checkpoint_every, options.steps - taken)
                                    : options.steps - taken;
    settings.profile_start_step = std::min(options.warmup_steps, settings.profile_end_step / 2);
    settings.progress_file = trial.path() / "progress.jsonl";
    std::optional<CheckpointWriter> writer;
    if (!options.out.empty()) writer.emplace(options.out, packer, division.undivided, settings);

    ProgressReader progress(settings.progress_file);
    Watch watch{.should_stop =
                    [&] {
                      for (StepProgress step : progress.Read()) {
                        outcome.host_bytes_after = step.host_bytes;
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
    if (writer && !outcome.result.error_type) checkpoint = writer->Commit(taken);
  }
  return outcome;
}

std::optional<int64_t> StepsInEpoch(const ModelPacker& packer, const Strategy& strategy) {
  const TrialDraft draft = packer.Draft(strategy, packer.Divide(strategy));
  const Dataset dataset(draft.context.dataset, 0,
                        [&](const std::string& file) { return draft.files.at(file); });
  return dataset.batches();
}

}  // namespace shakedown
