#include <iostream>
#include <optional>
#include <ranges>
#include <string>
#include <system_error>

#include "base/clock.h"
#include "base/progress_bar.h"
#include "base/strings.h"
#include "ops/registries.h"
#include "tools/cli/commands.h"
#include "tools/cli/model_flags.h"
#include "tools/cli/notes.h"
#include "tools/cli/run_flags.h"
#include "tuner/cost/machine.h"
#include "tuner/train/training_run.h"
#include "tuner/train/training_summary.h"

namespace shakedown {
namespace {

constexpr const char* kTrainIntroduction =
    R"(Trains a model under one strategy, with the program that tune and bench measure.

Usage: shakedown train --model MODEL --strategy S (--steps N | --epochs N) [options]

Examples:
  shakedown train --model gpt2 --data train.bin --strategy dp=2,zero=1 --epochs 1 --out run

It saves a checkpoint every ten minutes, on Ctrl-C or SIGTERM, and at the end. The same command,
with that run's --out, resumes from there.
)";

struct TrainRequest {
  ModelRequest model;
  TrainingOptions options;
  int64_t epochs = 0;
  std::string validation_model;
  std::vector<fs::path> validation_data;
  std::map<std::string, fs::path> validation_feeds;
  bool no_save = false;
  bool allow_synthetic = false;
  bool json = false;
  bool yaml = false;
};

void AddFlags(Flags& flags, TrainRequest& request) {
  TrainingOptions& options = request.options;
  flags.Add("steps", "N", "Steps in all (default 100, or one epoch of a data file)",
            SetWhole(options.steps, 1, RunSettings::kMaxSteps));
  flags.Add("epochs", "N", "Passes over the data, or over --samples synthetic samples",
            SetWhole(request.epochs, 1));
  flags.Add("profile_start_step", "N",
            "Steps that the speed leaves out (default 10, and at most half)",
            SetWhole(options.untimed_steps, 0));
  flags.Add("warmup_steps", "N", "The same. For the learning rate, see --lr_warmup_steps",
            SetWhole(options.untimed_steps, 0));
  flags.AddSwitch(
      "allow_synthetic",
      "Train given weights on synthetic data or labels, or repeat one batch of an input",
      request.allow_synthetic);
  flags.AddSwitch("json", "Print one JSON document", request.json);
  flags.AddSwitch("yaml", "Print the same as YAML", request.yaml);
  request.model.AddDataFlags(flags);

  flags.Section("Validation");
  flags.AddList("validation_data", "FILE...", "As --data, for the validation loss",
                [&](const std::string& text) { request.validation_data.emplace_back(text); });
  flags.Add("validation_feed", "VAR=F.npy", "As --feed, for the validation loss",
            [&](const std::string& text) {
              Require(request.validation_feeds.insert(NameAndValue(text)).second,
                      "{} is given twice", NameAndValue(text).first);
            });
  flags.Add("validation_model", "FILE.pt2",
            "The same module, exported in evaluation mode (default: --model with no dropout)",
            [&](const std::string& text) { request.validation_model = text; });
  flags.Add("validate_every", "N", "Save and validate after every N steps (default: at the end)",
            SetWhole(options.validate_every, 1));

  flags.Section("What to keep");
  flags.Add("out", "DIR",
            "Keep a log, the settings, a checkpoint and model.safetensors here, and resume from "
            "there (default with real data or weights: a new folder train-N)",
            SetText(options.out));
  flags.AddSwitch("no_save", "Keep nothing", request.no_save);
  flags.Add("checkpoint_minutes", "X", "The longest time between checkpoints (default 10)",
            [&](const std::string& text) {
              options.checkpoint_minutes = NonNegativeNumber(text);
              Require(options.checkpoint_minutes > 0 && options.checkpoint_minutes < 1e9,
                      "it must be more than 0, and less than 1e9");
            });
  flags.Add("checkpoint_every", "N", "Also save after every N steps",
            SetWhole(options.checkpoint_every, 1));
  flags.AddSwitch("allow_new_data", "Resume although the data has changed, as after fixing it",
                  options.resume.allows_new_data);

  request.model.AddModelFlags(flags, "The parallel strategy (default: data parallelism)");
  flags.Section("How to run");
  AddDeviceFlags(flags, options.settings);
  flags.AddSwitch("check_numerics", "Stop at the first NaN or infinity, and name its op",
                  options.settings.check_numerics);
  AddExecutionFlags(flags, options.settings);
  AddLauncherFlags(flags, options.settings);
}

// Reads what the command that is being resumed asked for.
void RecallCommand(const RecordedRun& run, TrainRequest& request) {
  TrainRequest earlier;
  Flags flags(kTrainIntroduction);
  AddFlags(flags, earlier);
  try {
    const Strings words = CommandWords(run.command);
    flags.Parse({words.begin() + 2, words.end()});
  } catch (const Error&) {
    // Every flag that is still valid has been read.
  }
  ResumeOptions& resume = request.options.resume;
  resume.recorded_recipe = earlier.model.source.recipe;
  resume.recorded_params = flags.Given("params");
  resume.has_params = !request.model.options.params.empty();
  // A run at the default rate keeps that rate, even if the default has changed since.
  ModelSource& source = request.model.source;
  // So does a BERT keep its head.
  std::optional<bool>& masked_lm = source.spec.architecture.masked_lm;
  if (!masked_lm && run.model.starts_with("bert:"))
    masked_lm = run.model.find("masked LM") != std::string::npos;
  if (source.default_learning_rate && !flags.Given("learning_rate")) {
    source.default_learning_rate = false;
    source.recipe.learning_rate = run.learning_rate;
  }
}

void CheckLossScale(const RecordedRun& run, const TrainRequest& request) {
  const double recorded = request.options.resume.recorded_recipe.loss_scale;
  if (ParseStrategy(run.strategy).precision != DType::kFloat16 ||
      request.model.source.recipe.loss_scale == recorded)
    return;
  throw UsageError(fmt::format(
      "--loss_scale would have no effect, because the run began at {:g} and resumes at its "
      "checkpoint's scale",
      recorded));
}

int64_t StepsOf(const TrainRequest& request, const ModelPacker& packer) {
  if (request.options.steps > 0) return request.options.steps;
  const std::optional<int64_t> epoch = StepsInEpoch(packer);
  if (request.epochs > 0 && !epoch)
    throw UsageError("--epochs needs --data, --feed or --samples, as synthetic data never ends");
  return epoch ? *epoch * std::max<int64_t>(request.epochs, 1) : 100;
}

// Returns whether the run has real data or weights, and so a result that is worth keeping.
bool CheckInputs(const TrainRequest& request, const ModelPacker& packer) {
  const std::vector<FieldSpec>& fields = packer.common().context.dataset.fields;
  Strings synthetic;
  for (const FieldSpec& field : fields) {
    // A mask that hides nothing is no noise.
    const bool is_constant = !IsFloat(field.type.dtype) && field.high == field.low + 1;
    if (field.source == SourceKind::kSynthetic && !is_constant) synthetic.push_back(field.name);
  }
  const bool has_data =
      std::ranges::any_of(fields, [](const FieldSpec& field) { return !field.Files().empty(); });
  if (request.allow_synthetic) return has_data || packer.has_given_weights();
  if (packer.has_given_weights() && !synthetic.empty()) {
    throw UsageError(fmt::format(
        "the given weights would be trained on noise, because no file gives {}; give {}--feed "
        "{}=FILE.npy, or add --allow_synthetic",
        Join(synthetic), has_data ? "" : "--data or ", synthetic.front()));
  }
  if (const Strings repeated = RepeatedInputs(packer); !repeated.empty()) {
    throw UsageError(fmt::format(
        "the file for {} holds one batch, which would repeat beside the longer data; give it a row "
        "for each sample, or add --allow_synthetic",
        Join(repeated)));
  }
  if (has_data && !synthetic.empty())
    Note(fmt::format("no file gives {}, so it is synthetic (see --feed)", Join(synthetic)));
  return has_data || packer.has_given_weights();
}

// Each input that a file gives in training needs one for validation too.
std::unique_ptr<ModelPacker> ValidationPacker(const TrainRequest& request) {
  if (request.validation_data.empty() && request.validation_feeds.empty()) {
    if (request.options.validate_every == 0 && request.validation_model.empty()) return nullptr;
    throw UsageError("validation needs --validation_data or --validation_feed");
  }
  if (request.no_save)
    throw UsageError("validation reads a checkpoint, so it cannot go with --no_save");
  ModelSource source = request.model.source;
  PackOptions options = request.model.options;
  if (source.data.empty() != request.validation_data.empty())
    throw UsageError("give both --data and --validation_data, or neither");
  if (!std::ranges::equal(std::views::keys(options.feeds),
                          std::views::keys(request.validation_feeds)))
    throw UsageError("--validation_feed must give the same inputs as --feed");
  source.data = request.validation_data;
  source.shuffles = false;
  source.evaluates = true;
  options.feeds = request.validation_feeds;
  if (!request.validation_model.empty()) {
    if (!IsTorchArchive(source.spec.name) || !IsTorchArchive(request.validation_model))
      throw UsageError("--validation_model and --model must both be .pt2 archives");
    source.spec.name = request.validation_model;
  }
  auto packer = Within("validation",
                       [&] { return std::make_unique<ModelPacker>(source, options, AllOps()); });
  const auto draws = [](const Op& op) { return op.def->random && Flatten(op.inputs).empty(); };
  Require(!IsTorchArchive(source.spec.name) || !request.validation_model.empty() ||
              std::ranges::none_of(packer->model().forward.ops, draws),
          "the archive draws random numbers outside dropout, as stochastic depth does, and only "
          "its module knows what eval() "
          "changes; export it after eval() too, and give that as --validation_model");
  return packer;
}

// In transformers and Megatron-LM a warm-up is the learning rate's.
void CheckWarmup(const Flags& flags, const TrainRequest& request, bool is_real) {
  if (!flags.Given("warmup_steps") || flags.Given("lr_warmup_steps") ||
      request.options.untimed_steps == 0)
    return;
  const std::string text =
      "--warmup_steps only leaves steps out of the measured speed; give --lr_warmup_steps to warm "
      "up the learning rate, or --profile_start_step for the speed";
  if (is_real) throw UsageError(text);
  Note(text);
}

// The first of train-1, train-2 and so on that is free. It goes again unless it gets a checkpoint.
class NewFolder {
 public:
  NewFolder() {
    for (int number = 1; path_.empty(); ++number) {
      const fs::path path = fmt::format("train-{}", number);
      if (!fs::exists(fs::symlink_status(path)) && fs::create_directory(path)) path_ = path;
    }
  }
  NewFolder(const NewFolder&) = delete;
  NewFolder& operator=(const NewFolder&) = delete;
  ~NewFolder() {
    try {
      if (Experiment::RunToResume(path_)) return;
      Manifest manifest(path_);
      manifest.RemoveAll({manifest.names().begin(), manifest.names().end()});
      fs::remove(path_ / Manifest::kFileName);
      fs::remove(path_);
    } catch (const std::exception&) {
      // It holds a file of the user's, and stays.
    }
  }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

int RunAndReport(const Flags& flags, const TrainRequest& request, const ModelPacker& packer,
                 const std::string& command) {
  const int64_t steps = request.options.steps;
  std::optional<ProgressBar> bar;
  double shown_at = 0;
  const auto show = [&](const StepProgress& step) {
    if (!bar) bar.emplace(step.step + 1);
    if (Now() - shown_at < (bar->redraws() ? 0.1 : 2) && step.step + 1 < steps) return;
    shown_at = Now();
    bar->Show(step.step + 1, steps, Describe(step));
  };
  const auto note = [&](const std::string& text) {
    bar.reset();
    Note(text);
  };
  const auto summarize = [&](const TrainingOutcome& outcome) {
    return TrainingSummary(outcome, packer.model(), command).ToJson();
  };
  const TrainingOutcome outcome = Train(packer, request.options, {show, note, summarize});
  bar.reset();
  NoteFlagsOfOtherDevice(flags, outcome.result.device);

  const TrainingSummary summary(outcome, packer.model(), command);
  std::cout << (request.json ? summary.ToJson() : request.yaml ? summary.ToYaml() : summary.Text());
  return outcome.result.error_type ? 1 : 0;
}

}  // namespace

int TrainCommand(const Strings& arguments) {
  TrainRequest request;
  Flags flags(kTrainIntroduction);
  AddFlags(flags, request);
  if (!flags.Parse(arguments)) return 0;
  request.model.Settle(flags, "train", arguments);
  TrainingOptions& options = request.options;
  if (options.steps > 0 && request.epochs > 0)
    throw UsageError("give --steps or --epochs, not both");
  if (request.json && request.yaml) throw UsageError("give --json or --yaml, not both");
  if (request.model.strategies.size() > 1)
    throw UsageError("--strategy is given more than once, and train runs one; bench compares them");
  if (flags.Given("out") && options.out.empty()) throw UsageError("--out needs a folder");
  const Strings keeping = flags.GivenIn("What to keep");
  if (request.no_save && keeping.size() > 1)
    throw UsageError(Join(keeping, " and ") + " contradict each other");
  if (options.resume.allows_new_data && options.out.empty())
    throw UsageError("--allow_new_data needs the --out of the run to resume");

  const std::optional<RecordedRun> resumed =
      options.out.empty() ? std::nullopt : Experiment::RunToResume(options.out);
  if (resumed) RecallCommand(*resumed, request);
  const ModelPacker packer(request.model.source, request.model.options, AllOps());
  for (const std::string& note : packer.notes()) Note(note);
  const bool is_real = CheckInputs(request, packer);
  CheckWarmup(flags, request, is_real);
  const std::unique_ptr<ModelPacker> validation = ValidationPacker(request);
  options.validation = validation.get();
  options.strategy =
      request.model.OneStrategy(request.model.devices ? 0 : Machine::UsualRanks(options.settings));
  options.budget = BudgetHere(options.strategy, options.settings);
  if (resumed && resumed->strategy != ToString(options.strategy)) {
    Note(fmt::format("the checkpoint was saved under {}, and this run's strategy is {}",
                     resumed->strategy, ToString(options.strategy)));
  }
  if (resumed && flags.Given("loss_scale")) CheckLossScale(*resumed, request);
  options.steps = StepsOf(request, packer);
  if (const int64_t end = request.model.source.recipe.lr_decay_steps;
      end > 0 && end < options.steps && request.model.source.recipe.min_learning_rate == 0)
    Note(fmt::format("the learning rate is 0 from step {} on (--lr_decay_steps)", end));

  std::string command = request.model.options.packed_with;
  std::optional<NewFolder> folder;
  if (options.out.empty() && !request.no_save && (is_real || !keeping.empty())) {
    options.out = Within("there is no --out or --no_save", [&] { return folder.emplace().path(); });
    command += " --out " + options.out.string();
    Note(fmt::format("saving to {0}; add --out {0} to resume, or --no_save to keep nothing",
                     options.out.string()));
  }
  return RunAndReport(flags, request, packer, command);
}

}  // namespace shakedown
