#include <iostream>
#include <nlohmann/json.hpp>

#include "graph/strings.h"
#include "ops/registries.h"
#include "tools/cli/commands.h"
#include "tools/cli/flags.h"
#include "tuner/models/hugging_face/config.h"
#include "tuner/pack/pack.h"
#include "tuner/trial/run_settings.h"

namespace shakedown {
namespace {

constexpr const char* kIntroduction =
    R"(Writes a saved trial: a folder with a context for each rank, and the data and weights they read.
The folder can be moved. Run it with `shakedown replay DIR`.

Usage: shakedown pack --out DIR --model NAME [options]     from a model
       shakedown pack --out DIR --main FILE [options]      from a program that Paddle saved

Examples:
  shakedown pack --out trial --model gpt2 --layers 4 --dimension 256 --seq_len 128 --strategy dp=2
  shakedown pack --out trial --main model.pdmodel --params model.pdiparams --feed image=cat.npy
)";

constexpr const char* kModelSection = "From a model";
constexpr const char* kRecipeSection =
    "How to train it (with none of these, a saved trial keeps its own optimizer)";
constexpr const char* kPaddleSection = "From Paddle files";

struct PackRequest {
  std::string out;
  bool overwrite = false;
  bool json = false;
  std::optional<int64_t> batch_size;
  std::optional<int64_t> devices;
  std::optional<std::string> strategy;
  PackOptions options;
  ModelSource model;
  PaddleSource paddle;
};

void AddCommonFlags(Flags& flags, PackRequest& request) {
  PackOptions& options = request.options;
  flags.Add("out", "DIR", "The folder to write", SetText(request.out));
  flags.Add("batch_size,b", "N", "Samples a step, over all ranks (default 8; for Paddle files 1)",
            SetWhole(request.batch_size, 1));
  flags.Add("params", "FILE_OR_DIR",
            "Weights: a .pdiparams file, or a folder with a file per variable",
            SetText(options.params));
  flags.Add("feed", "VAR=F.npy", "Data for an input, which is otherwise synthetic. May be repeated",
            [&](const std::string& text) {
              Require(options.feeds.insert(NameAndValue(text)).second, "{} is given twice",
                      NameAndValue(text).first);
            });
  flags.Add("samples", "N", "Start synthetic data over after this many samples (default never)",
            SetWhole(options.synthetic_samples, 1));
  flags.Add("seed", "N", "For weights, synthetic data and dropout (default 0)",
            SetWhole(options.seed, 0, INT64_MAX));
  flags.Add("device", "auto|cpu|cuda", "cuda marks the trial as made for a GPU",
            [&](const std::string& text) {
              options.device = OneOf(text, {"auto", "cpu", "cuda"});
            });
  flags.AddSwitch("overwrite", "Replace a saved trial in DIR, with its result and logs",
                  request.overwrite);
  flags.AddSwitch("json", "Print one JSON document", request.json);
}

void AddModelFlags(Flags& flags, PackRequest& request) {
  ModelSpec& spec = request.model.spec;
  flags.Section(kModelSection);
  flags.Add("model,m", "NAME|PATH",
            Join(BuiltInModels()) +
                ", a Hugging Face config.json or its folder, or a saved one-rank trial",
            [&](const std::string& text) {
              spec.name = IsModelPath(text) ? text : OneOf(text, BuiltInModels());
            });
  flags.Add("strategy", "KEY=VALUE,...",
            "How to divide the work (default dp=1). Keys: dp, tp, tp_mode (1d|2d|2.5d|3d), "
            "tp_depth, pp, zero (0 to 3), offload (none|optimizer|all), micro_batch, recompute "
            "(none|full|N), precision (fp32|bf16|fp16)",
            SetText(request.strategy));
  flags.Add("loss_scale", "X", "What fp16 multiplies the loss by at first (default 4096)",
            [&](const std::string& text) {
              request.model.recipe.loss_scale = NonNegativeNumber(text);
              Require(request.model.recipe.loss_scale >= 1, "it must be at least 1");
            });
  flags.Add("devices,gpus,num_gpus,g", "N", "Ranks; without --strategy the same as dp=N",
            SetWhole(request.devices, 1, kMaxRanks));
  flags.Add("layers,l", "N", "Default: mlp 4, ffn 2, others 12", SetWhole(spec.layers, 1));
  flags.Add("dimension,d", "N", "Hidden size. Default: mlp and ffn 1024, others 768",
            SetWhole(spec.dimension, 1));
  flags.Add("heads", "N", "Attention heads (default dimension / 64)", SetWhole(spec.heads, 1));
  flags.Add("seq_len,s", "N", "Default: gpt2 and llama 1024, bert and albert 512, others none",
            SetWhole(spec.seq_len, 1));
  flags.Add("vocab_size", "N", "Default: gpt2 50257, bert 30522, albert 30000, llama 32000",
            SetWhole(spec.vocab_size, 1));
  flags.Add("dropout", "P", "Default 0, or the rates in config.json", [&](const std::string& text) {
    spec.dropout = NonNegativeNumber(text);
    Require(*spec.dropout < 1, "it must be less than 1");
  });
  flags.Add("data", "FILE",
            "A flat token file, as nanoGPT writes; for mlp and ffn a .npy of inputs",
            SetText(request.model.data));
  flags.Add("token_type", "uint16|uint32", "Of --data (default: from the vocabulary and the file)",
            [&](const std::string& text) {
              const bool wide = OneOf(text, {"uint16", "uint32"}) == "uint32";
              request.model.token_type = wide ? SourceKind::kTokens32 : SourceKind::kTokens16;
            });
}

void AddRecipeFlags(Flags& flags, Recipe& recipe) {
  flags.Section(kRecipeSection);
  flags.Add("optimizer", "NAME", "adamw (default), adam, momentum or sgd",
            [&](const std::string& text) {
              recipe.optimizer = OneOf(text, {"adamw", "adam", "momentum", "sgd"});
            });
  flags.Add("learning_rate", "X", "Default 0.001", SetNonNegative(recipe.learning_rate));
  flags.Add("weight_decay", "X", "Not on biases or norms (default 0.01 for adamw, else 0)",
            SetNonNegative(recipe.weight_decay));
  flags.Add("clip_norm", "X", "Clip gradients to this global norm",
            SetNonNegative(recipe.clip_norm));
  flags.Add("lr_warmup_steps", "N", "Raise the learning rate linearly over these steps",
            SetWhole(recipe.lr_warmup_steps, 0));
  flags.Add("lr_decay_steps", "N", "Then lower it linearly, to zero at this step",
            SetWhole(recipe.lr_decay_steps, 0));
}

void AddPaddleFlags(Flags& flags, PaddleSource& paddle) {
  flags.Section(kPaddleSection);
  flags.Add("main", "FILE", "The main program: a .pdmodel, __model__ or other ProgramDesc",
            SetText(paddle.main));
  flags.Add("startup", "FILE", "The startup program. Without it or --params, weights are synthetic",
            SetText(paddle.startup));
  flags.Add("loss", "VAR", "The loss (default: the one that Paddle marked, if any)",
            SetText(paddle.loss));
  flags.Add("shape", "VAR=1,3,48,192", "The shape of an input. May be repeated",
            [&](const std::string& text) {
              const auto [name, sizes] = NameAndValue(text);
              Shape shape;
              for (const std::string& size : Split(sizes, ','))
                shape.push_back(WholeNumber(size, 1));
              Require(paddle.shapes.emplace(name, shape).second, "{} is given twice", name);
            });
}

Strategy StrategyOf(const PackRequest& request) {
  if (!request.strategy) return {request.devices.value_or(1)};
  try {
    const Strategy strategy = ParseStrategy(*request.strategy);
    Require(request.devices.value_or(strategy.ranks()) == strategy.ranks(),
            "it needs {} rank(s), but --devices is {}", strategy.ranks(),
            request.devices.value_or(0));
    return strategy;
  } catch (const Error& error) {
    if (error.type() != ErrorType::kInvalidArgument) throw;
    throw UsageError(error.In("--strategy").what());
  }
}

TrialDraft Draft(const Flags& flags, PackRequest& request, const OpRegistry& ops) {
  const bool from_model = !request.model.spec.name.empty();
  if (request.out.empty()) throw UsageError("--out is missing");
  if (!from_model && request.paddle.main.empty()) throw UsageError("give --model or --main");
  const Strings recipe = flags.GivenIn(kRecipeSection);
  Strings misplaced = flags.GivenIn(from_model ? kPaddleSection : kModelSection);
  if (!from_model) misplaced.insert(misplaced.end(), recipe.begin(), recipe.end());
  if (!misplaced.empty()) {
    throw UsageError(
        fmt::format("{} cannot go with {}", Join(misplaced), from_model ? "--model" : "--main"));
  }
  if (!from_model) {
    request.paddle.batch_size = request.batch_size;
    return DraftFromPaddle(request.paddle, request.options, ops);
  }
  if (request.batch_size) request.model.spec.batch_size = *request.batch_size;
  request.model.replaces_batch_size = request.batch_size.has_value();
  request.model.replaces_optimizer = !recipe.empty();
  request.model.strategy = StrategyOf(request);
  return DraftFromModel(request.model, request.options, ops);
}

}  // namespace

int PackCommand(const Strings& arguments) {
  PackRequest request;
  Flags flags(kIntroduction);
  AddCommonFlags(flags, request);
  AddModelFlags(flags, request);
  AddRecipeFlags(flags, request.model.recipe);
  AddPaddleFlags(flags, request.paddle);
  if (!flags.Parse(arguments)) return 0;
  request.options.packed_with = "shakedown pack " + ShellCommand(arguments);

  const OpRegistry ops = AllOps();
  const TrialDraft draft = Draft(flags, request, ops);
  const std::optional<std::string> obstacle = SaveTrial(draft, request.out, request.overwrite, ops);
  const TrialContext& context = draft.context;
  for (const std::string& note : draft.notes) std::cerr << "shakedown: note: " << note << "\n";
  if (obstacle) std::cerr << "shakedown: warning: this trial will not run: " << *obstacle << "\n";
  if (request.json) {
    using Json = nlohmann::ordered_json;
    const Json json = {{"schema_version", 1},
                       {"ErrorType", nullptr},
                       {"folder", request.out},
                       {"world_size", context.world_size},
                       {"warning", obstacle ? Json(*obstacle) : Json()}};
    std::cout << json.dump(2, ' ', false, Json::error_handler_t::replace) << "\n";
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
