#include <iostream>

#include "graph/strings.h"
#include "ops/registries.h"
#include "tools/cli/commands.h"
#include "tools/cli/model_flags.h"
#include "tools/cli/run_flags.h"
#include "tuner/launch/training_run.h"
#include "tuner/report/progress_bar.h"
#include "tuner/report/training_summary.h"
#include "tuner/search/machine.h"

namespace shakedown {
namespace {

constexpr const char* kIntroduction =
    R"(Trains a model under one strategy, with the program that tune and bench measure.

Usage: shakedown train --model MODEL --strategy S (--steps N | --epochs N) [options]

Examples:
  shakedown train --model gpt2 --data train.bin --strategy dp=2,zero=1 --epochs 1 --out run
)";

struct TrainRequest {
  ModelRequest model;
  TrainingOptions options;
  fs::path out;
  int64_t epochs = 0;
  bool json = false;
  bool yaml = false;
};

void AddFlags(Flags& flags, TrainRequest& request) {
  TrainingOptions& options = request.options;
  flags.Add("steps", "N", "Steps in all (default 100, or one epoch of a data file)",
            SetWhole(options.steps, 1, RunSettings::kMaxSteps));
  flags.Add("epochs", "N", "Passes over the data, or over --samples synthetic samples",
            SetWhole(request.epochs, 1));
  flags.Add("warmup_steps", "N", "Steps that the speed leaves out (default 10, and at most half)",
            SetWhole(options.warmup_steps, 0));
  flags.Add(
      "out", "DIR",
      "Keep a log, the settings, a checkpoint and model.safetensors here, and resume from there",
      SetText(request.out));
  flags.Add("checkpoint_every", "N", "Steps between checkpoints (default: only at the end)",
            SetWhole(options.checkpoint_every, 1));
  flags.AddSwitch("json", "Print one JSON document", request.json);
  flags.AddSwitch("yaml", "Print the same as YAML", request.yaml);
  request.model.AddDataFlags(flags);
  request.model.AddModelFlags(flags, "How to divide the work (default: data parallelism)");
  flags.Section("How to run");
  AddDeviceFlags(flags, options.settings);
  flags.AddSwitch("check_numerics", "Stop at the first NaN or infinity, and name its op",
                  options.settings.check_numerics);
  AddExecutionFlags(flags, options.settings);
  AddLauncherFlags(flags, options.settings);
}

int64_t StepsOf(const TrainRequest& request, const ModelPacker& packer) {
  if (request.options.steps > 0 && request.epochs > 0)
    throw UsageError("give --steps or --epochs, not both");
  if (request.options.steps > 0) return request.options.steps;
  const std::optional<int64_t> epoch = StepsInEpoch(packer, request.options.strategy);
  if (request.epochs > 0 && !epoch)
    throw UsageError("--epochs needs --data, --feed or --samples, as synthetic data never ends");
  return epoch ? *epoch * std::max<int64_t>(request.epochs, 1) : 100;
}

}  // namespace

int TrainCommand(const Strings& arguments) {
  TrainRequest request;
  Flags flags(kIntroduction);
  AddFlags(flags, request);
  if (!flags.Parse(arguments)) return 0;
  request.model.Settle(flags, "train", arguments);
  TrainingOptions& options = request.options;
  if (request.out.empty() && (options.checkpoint_every > 0 || flags.Given("out")))
    throw UsageError("--out needs a folder to keep checkpoints in");
  const ModelPacker packer(request.model.source, request.model.options, AllOps());
  for (const std::string& note : packer.notes()) std::cerr << "shakedown: note: " << note << "\n";
  options.strategy =
      request.model.OneStrategy(request.model.devices ? 0 : Machine::UsualRanks(options.settings));
  options.steps = StepsOf(request, packer);
  if (const int64_t end = request.model.source.recipe.lr_decay_steps;
      end > 0 && end < options.steps) {
    std::cerr << fmt::format(
        "shakedown: note: the learning rate is 0 from step {} on (--lr_decay_steps)\n", end);
  }
  std::optional<Experiment> experiment;
  if (!request.out.empty()) experiment.emplace(request.out, packer, options.strategy);

  std::optional<ProgressBar> bar;
  double shown_at = 0;
  const TrainingOutcome outcome =
      Train(packer, options, experiment ? &*experiment : nullptr, [&](const StepProgress& step) {
        const std::string status = fmt::format(
            "loss {:.6f}, {:.3f} ms a step, device {}, host {}", step.loss.value_or(0),
            1e3 * step.seconds, FormatBytes(step.device_bytes), FormatBytes(step.host_bytes));
        if (experiment) experiment->Log(fmt::format("step {}: {}", step.step, status));
        if (!bar) bar.emplace(step.step + 1);
        if (Now() - shown_at < (bar->redraws() ? 0.1 : 2) && step.step + 1 < options.steps) return;
        shown_at = Now();
        bar->Show(step.step + 1, options.steps, status);
      });
  bar.reset();

  const TrainingSummary summary(outcome, packer.model());
  if (experiment && !outcome.result.losses.empty())
    WriteFileAtomically(request.out / "summary.json", summary.Json());
  std::cout << (request.json ? summary.Json() : request.yaml ? summary.Yaml() : summary.Text());
  return outcome.result.error_type ? 1 : 0;
}

}  // namespace shakedown
