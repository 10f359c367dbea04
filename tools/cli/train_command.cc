#include <fcntl.h>
#include <sys/file.h>
#include <iostream>
#include <nlohmann/json.hpp>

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
      SetText(options.out));
  flags.Add("checkpoint_every", "N", "Steps between checkpoints (default: only at the end)",
            SetWhole(options.checkpoint_every, 1));
  flags.AddSwitch("json", "Print one JSON document", request.json);
  flags.AddSwitch("yaml", "Print the same as YAML", request.yaml);
  request.model.AddDataFlags(flags);
  request.model.AddModelFlags(flags, "How to divide the work (default: data parallelism)");
  flags.Section("How to run");
  AddDeviceFlags(flags, options.settings);
  AddExecutionFlags(flags, options.settings);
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

// Returns the log, locked. A checkpoint must be of the same model.
Descriptor OpenExperiment(const TrainRequest& request, const ModelPacker& packer) {
  using Json = nlohmann::ordered_json;
  const fs::path& out = request.options.out;
  fs::create_directories(out);
  if (!fs::is_empty(out) && !fs::exists(out / "train.log")) {
    Fail(ErrorType::kAlreadyExists,
         "{} holds other files than a training run's; choose another --out", out.string());
  }
  Descriptor log = Descriptor::Open(out / "train.log", O_WRONLY | O_CREAT | O_APPEND);
  if (flock(log.number(), LOCK_EX | LOCK_NB) != 0)
    Fail(ErrorType::kAlreadyExists, "another run is using {}", out.string());
  const std::string model =
      Json(packer.model().description).dump(-1, ' ', false, Json::error_handler_t::replace);
  if (fs::exists(out / "model.safetensors")) {
    const Json earlier = Json::parse(ReadFile(out / "settings.json"), nullptr, false);
    Require(earlier.contains("model") && earlier["model"].dump() == model,
            "{} holds a checkpoint of another model; choose another --out", out.string());
  }
  const Json settings = {{"schema_version", 1},
                         {"command", request.model.options.packed_with},
                         {"model", packer.model().description},
                         {"strategy", ToString(request.options.strategy)},
                         {"batch_size", packer.model().batch_size},
                         {"steps", request.options.steps}};
  WriteFileAtomically(out / "settings.json",
                      settings.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
  const fs::path given = request.model.source.spec.name;
  const fs::path config = fs::is_directory(given) ? given / "config.json" : given;
  if (config.extension() == ".json" && fs::exists(config))
    WriteFileAtomically(out / "config.json", ReadFile(config));
  log.Write(request.model.options.packed_with + "\n", out / "train.log");
  return log;
}

}  // namespace

int TrainCommand(const Strings& arguments) {
  TrainRequest request;
  Flags flags(kIntroduction);
  AddFlags(flags, request);
  if (!flags.Parse(arguments)) return 0;
  request.model.Settle(flags, "train", arguments);
  TrainingOptions& options = request.options;
  if (options.checkpoint_every > 0 && options.out.empty())
    throw UsageError("--checkpoint_every needs --out");
  const ModelPacker packer(request.model.source, request.model.options, AllOps());
  for (const std::string& note : packer.notes()) std::cerr << "shakedown: note: " << note << "\n";
  options.strategy =
      request.model.OneStrategy(request.model.devices ? 0 : Machine::UsualRanks(options.settings));
  options.steps = StepsOf(request, packer);
  const Descriptor log = options.out.empty() ? Descriptor() : OpenExperiment(request, packer);

  std::optional<ProgressBar> bar(std::in_place);
  double shown_at = 0;
  const TrainingOutcome outcome = Train(packer, options, [&](const StepProgress& step) {
    const std::string status = fmt::format(
        "loss {:.6f}, {:.3f} ms a step, device {}, host {}", step.loss.value_or(0),
        1e3 * step.seconds, FormatBytes(step.device_bytes), FormatBytes(step.host_bytes));
    if (log.number() >= 0)
      log.Write(fmt::format("step {}: {}\n", step.step, status), options.out / "train.log");
    if (Now() - shown_at < (bar->redraws() ? 0.1 : 2) && step.step + 1 < options.steps) return;
    shown_at = Now();
    bar->Show(step.step + 1, options.steps, status);
  });
  bar.reset();

  const TrainingSummary summary(outcome, packer.model());
  if (!options.out.empty()) WriteFileAtomically(options.out / "summary.json", summary.Json());
  std::cout << (request.json ? summary.Json() : request.yaml ? summary.Yaml() : summary.Text());
  return outcome.result.error_type ? 1 : 0;
}

}  // namespace shakedown
