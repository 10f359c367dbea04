#include <iostream>

#include "base/flag_values.h"
#include "base/json.h"
#include "base/log.h"
#include "base/strings.h"
#include "ops/registries.h"
#include "tools/cli/commands.h"
#include "tools/cli/model_flags.h"
#include "tools/cli/notes.h"
#include "tuner/cost/machine.h"
#include "tuner/format/run_settings.h"
#include "tuner/pack/ir_dump.h"

namespace shakedown {
namespace {

constexpr const char* kPackIntroduction =
    R"(Writes a saved trial: a folder with a context for each rank, and the data and weights they read.
The folder can be moved. Run it with `shakedown replay DIR`.

Usage: shakedown pack --out DIR --model NAME [options]     from a model
       shakedown pack --out DIR --main FILE [options]      from a program that Paddle saved

Examples:
  shakedown pack --out trial --model gpt2 --layers 4 --dimension 256 --seq_len 128 --strategy dp=2
  shakedown pack --out trial --main model.pdmodel --params model.pdiparams --feed image=cat.npy
)";

constexpr const char* kPaddleSection = "From Paddle files";

struct PackRequest {
  std::string out;
  std::string dump_ir;
  std::string hardware;
  std::optional<int64_t> memory_limit;
  bool overwrite = false;
  bool json = false;
  ModelRequest model;
  PaddleSource paddle;
};

void AddCommonFlags(Flags& flags, PackRequest& request) {
  flags.Add("out", "DIR", "The folder to write", SetText(request.out));
  request.model.AddDataFlags(flags);
  flags.Add("device", "auto|cpu|cuda", "cuda marks the trial as made for a GPU",
            [&](const std::string& text) {
              request.model.options.device = OneOf(text, {"auto", "cpu", "cuda"});
            });
  flags.AddSwitch("overwrite", "Replace a saved trial in DIR, with its result and logs",
                  request.overwrite);
  flags.Add("dump_ir", "DIR", "With --model, write the program there as text after each pass",
            SetText(request.dump_ir));
  flags.Add("hardware", "NAME|FILE",
            "What recompute=auto fits into, as for plan (default: this machine)",
            SetText(request.hardware));
  flags.Add("memory_limit", "SIZE", "The memory of each rank for recompute=auto, such as 80GiB",
            [&](const std::string& text) { request.memory_limit = ByteSize(text); });
  flags.AddSwitch("json", "Print one JSON document", request.json);
}

void AddPaddleFlags(Flags& flags, PaddleSource& paddle) {
  flags.Section(kPaddleSection);
  flags.Add("main", "FILE",
            "The main program: a .pdmodel, __model__ or other ProgramDesc, or Paddle 3's .json",
            SetText(paddle.main));
  flags.Add("startup", "FILE", "The startup program. Without it or --params, weights are synthetic",
            SetText(paddle.startup));
  flags.Add("loss", "VAR", "The loss (default: the one that Paddle marked, if any)",
            SetText(paddle.loss));
}

MemoryBudget BudgetOf(const PackRequest& request) {
  const Strategy& strategy = request.model.source.strategy;
  if (strategy.recompute.kind != Recomputation::Kind::kAuto) {
    if (request.hardware.empty() && !request.memory_limit) return {};
    throw UsageError("--hardware and --memory_limit are for a strategy with recompute=auto");
  }
  RunSettings settings;
  if (!request.model.options.device.empty()) settings.device = request.model.options.device;
  MemoryBudget budget = request.hardware.empty()
                            ? BudgetHere(strategy, settings)
                            : BudgetOn(Hardware::Load(request.hardware), settings);
  budget.bytes = request.memory_limit.value_or(budget.bytes);
  return budget;
}

TrialDraft Draft(const Flags& flags, PackRequest& request, const Strings& arguments,
                 const OpRegistry& ops) {
  ModelRequest& model = request.model;
  const bool from_model = !model.source.spec.name.empty();
  if (request.out.empty()) throw UsageError("--out is missing");
  if (!from_model && request.paddle.main.empty()) throw UsageError("give --model or --main");
  const Strings recipe = flags.GivenIn(ModelRequest::kRecipeSection);
  Strings misplaced = flags.GivenIn(from_model ? kPaddleSection : ModelRequest::kModelSection);
  for (const std::string flag : {"dump_ir", "hardware", "memory_limit"}) {
    if (!from_model && flags.Given(flag)) misplaced.push_back("--" + flag);
  }
  if (!from_model) misplaced.insert(misplaced.end(), recipe.begin(), recipe.end());
  if (!misplaced.empty()) {
    throw UsageError(
        fmt::format("{} cannot go with {}", Join(misplaced), from_model ? "--model" : "--main"));
  }
  if (!from_model) {
    model.options.packed_with = "shakedown pack " + ShellCommand(arguments);
    request.paddle.batch_size = model.batch_size;
    request.paddle.shapes = model.source.spec.shapes;
    return DraftFromPaddle(request.paddle, model.options, ops);
  }
  model.Settle(flags, "pack", arguments);
  model.source.strategy = model.OneStrategy(1);
  model.options.budget = BudgetOf(request);
  return DraftFromModel(model.source, model.options, ops,
                        request.dump_ir.empty() ? PassObserver() : DumpIrInto(request.dump_ir));
}

}  // namespace

int PackCommand(const Strings& arguments) {
  PackRequest request;
  Flags flags(kPackIntroduction);
  AddCommonFlags(flags, request);
  request.model.AddModelFlags(flags, "The parallel strategy (default dp=1)");
  AddPaddleFlags(flags, request.paddle);
  if (!flags.Parse(arguments)) return 0;

  const OpRegistry ops = AllOps();
  const TrialDraft draft = Draft(flags, request, arguments, ops);
  const std::optional<std::string> obstacle = SaveTrial(draft, request.out, request.overwrite, ops);
  const TrialContext& context = draft.context;
  for (const std::string& note : draft.notes) Note(note);
  if (obstacle) Logger::Console("shakedown: ").Warning("this trial will not run: " + *obstacle);
  if (request.json) {
    const Json json = {{"schema_version", 1},
                       {"ErrorType", nullptr},
                       {"folder", request.out},
                       {"world_size", context.world_size},
                       {"warning", obstacle ? Json(*obstacle) : Json()}};
    std::cout << JsonText(json);
    return 0;
  }
  std::cout << fmt::format("Packed {} for {} rank(s) in {}\n", context.model, context.world_size,
                           request.out);
  for (const FieldSpec& field : context.dataset.fields)
    std::cout << "  input " << Describe(field) << "\n";
  std::cout << "  loss: " << (context.loss_variable.empty() ? "none" : context.loss_variable)
            << "\n";
  return 0;
}

}  // namespace shakedown
