#include "tools/cli/model_flags.h"

#include <algorithm>

#include "base/strings.h"
#include "tuner/format/run_settings.h"
#include "tuner/import/hugging_face/config.h"

namespace shakedown {
namespace {

constexpr const char* kStrategyKeys =
    "Keys: dp, tp, tp_mode (1d|2d|2.5d|3d), tp_depth, pp, zero (0 to 3), dp_shard, offload "
    "(none|optimizer|all), micro_batch, recompute (none|full|N), precision (fp32|bf16|fp16), "
    "reduce_dtype (fp32|bf16)";

void AddRecipeFlags(Flags& flags, Recipe& recipe) {
  flags.Section(ModelRequest::kRecipeSection);
  flags.Add("optimizer", "NAME", "adamw (default), adam, momentum or sgd",
            [&](const std::string& text) {
              recipe.optimizer = OneOf(text, {"adamw", "adam", "momentum", "sgd"});
            });
  flags.Add("learning_rate", "X", "Default 0.001, or 5e-5 for given weights",
            SetNonNegative(recipe.learning_rate));
  flags.Add("weight_decay", "X", "Not on biases or norms (default 0.01 for adamw, else 0)",
            SetNonNegative(recipe.weight_decay));
  flags.Add("clip_norm", "X", "Clip gradients to this global norm",
            SetNonNegative(recipe.clip_norm));
  flags.Add("lr_warmup_steps", "N", "Raise the learning rate linearly over these steps",
            SetWhole(recipe.lr_warmup_steps, 0));
  flags.Add("lr_decay_steps", "N", "Then lower it linearly, to zero at this step",
            SetWhole(recipe.lr_decay_steps, 0));
}

void RefuseIdleFlags(const Flags& flags, const ModelRequest& request) {
  const auto refuse = [&](const char* flag, const std::string& why) {
    if (flags.Given(flag))
      throw UsageError(fmt::format("--{} would have no effect: {}", flag, why));
  };
  const std::string& model = request.source.spec.name;
  if (model == "mlp" || model == "ffn") {
    refuse("heads", model + " has no attention");
    refuse("vocab_size", model + " reads no tokens");
  }
  if (request.source.data.empty()) refuse("token_type", "it describes --data, which is not given");
  if (!IsModelPath(model)) refuse("random_weights", model + " has no published weights");
  // The command's own --precision or --preset may ask for fp16 too.
  const bool may_be_fp16 =
      flags.ValueOf("precision") == "fp16" || flags.Given("preset") ||
      std::ranges::count(request.strategies, DType::kFloat16, &Strategy::precision) > 0;
  if (!may_be_fp16) refuse("loss_scale", "only fp16 scales the loss");
}

}  // namespace

void ModelRequest::AddDataFlags(Flags& flags) {
  flags.Add("batch_size,b", "N", "Samples per step, over all ranks (default 8; for Paddle files 1)",
            SetWhole(batch_size, 1));
  flags.Add("params", "FILE_OR_DIR",
            "Weights: a .pdiparams file, or a folder with a file per variable",
            [this](const std::string& text) {
              Require(options.params.empty() || options.params == text, "it is given twice");
              options.params = text;
            });
  flags.Add("feed", "VAR=F.npy", "Data for an input, which is otherwise synthetic. May be repeated",
            [&](const std::string& text) {
              Require(options.feeds.insert(NameAndValue(text)).second, "{} is given twice",
                      NameAndValue(text).first);
            });
  flags.Add("samples", "N", "Start synthetic data over after this many samples (default never)",
            SetWhole(options.synthetic_samples, 1));
  flags.Add("seed", "N", "For weights, synthetic data and dropout (default 0)",
            SetWhole(options.seed, 0, INT64_MAX));
}

void ModelRequest::AddModelFlags(Flags& flags, const std::string& strategy_help) {
  ModelSpec& spec = source.spec;
  flags.Section(kModelSection);
  flags.Add("model,m", "NAME|PATH",
            Join(BuiltInModels()) +
                ", a Hugging Face config.json or its folder, or a saved one-rank trial",
            [&](const std::string& text) {
              spec.name = IsModelPath(text) ? text : OneOf(text, BuiltInModels());
            });
  if (!strategy_help.empty()) {
    flags.Add("strategy", "KEY=VALUE,...", strategy_help + ". " + kStrategyKeys,
              [this](const std::string& text) {
                Require(text.find_first_not_of(", \t\r\n") != std::string::npos,
                        "its value is empty");
                strategies.push_back(ParseStrategy(text));
              });
  }
  flags.Add("loss_scale", "X", "What fp16 multiplies the loss by at first (default 4096)",
            [&](const std::string& text) {
              source.recipe.loss_scale = NonNegativeNumber(text);
              Require(source.recipe.loss_scale >= 1, "it must be at least 1");
            });
  flags.Add("devices,gpus,num_gpus,g", "N",
            "Ranks. A strategy implies it; else all GPUs, or 2 on the CPU (pack: 1)",
            SetWhole(devices, 1, kMaxRanks));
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
  flags.AddSwitch("random_weights", "Train a Hugging Face model from scratch, without its weights",
                  spec.random_weights);
  flags.AddList("data", "FILE...",
                "Token files, read as one stream: flat, llm.c's, Megatron's .bin or .npy. For mlp "
                "and ffn, .npy files of inputs",
                [this](const std::string& text) { source.data.emplace_back(text); });
  flags.Add("token_type", "uint16|uint32|int64",
            "Of token files with no header (default: uint16 if the vocabulary fits, else uint32)",
            [&](const std::string& text) {
              OneOf(text, {"uint16", "uint32", "int64"});
              source.token_type = text == "uint16"   ? SourceKind::kTokens16
                                  : text == "uint32" ? SourceKind::kTokens32
                                                     : SourceKind::kTokens64;
            });
  AddRecipeFlags(flags, source.recipe);
}

void ModelRequest::Settle(const Flags& flags, const std::string& command,
                          const Strings& arguments) {
  if (source.spec.name.empty()) throw UsageError("--model is missing");
  RefuseIdleFlags(flags, *this);
  options.packed_with = fmt::format("shakedown {} {}", command, ShellCommand(arguments));
  source.spec.batch_size = batch_size.value_or(source.spec.batch_size);
  source.replaces_batch_size = batch_size.has_value();
  source.replaces_optimizer = flags.Given("optimizer");
  source.default_learning_rate = !flags.Given("learning_rate");
  source.recipe_flags = flags.GivenIn(kRecipeSection);
  int most_ranks = 0;
  for (const Strategy& strategy : strategies) {
    most_ranks = std::max(most_ranks, strategy.ranks());
    if (devices.value_or(strategy.ranks()) == strategy.ranks()) continue;
    throw UsageError(fmt::format("--strategy: it needs {} rank(s), but --devices is {}",
                                 strategy.ranks(), *devices));
  }
  if (!strategies.empty()) devices = most_ranks;
}

Strategy ModelRequest::OneStrategy(int usual_devices) const {
  if (strategies.size() > 1) {
    throw UsageError(
        "--strategy is given more than once, and this command takes one; join its keys with "
        "commas, "
        "as in dp=2,zero=1");
  }
  return strategies.empty() ? Strategy{.dp = devices.value_or(usual_devices)} : strategies.back();
}

DType PrecisionNamed(const std::string& text) {
  return ParseStrategy("precision=" + OneOf(text, {"fp32", "bf16", "fp16"})).precision;
}

}  // namespace shakedown
