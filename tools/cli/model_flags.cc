#include "tools/cli/model_flags.h"

#include <algorithm>

#include "base/strings.h"
#include "tuner/format/run_settings.h"
#include "tuner/import/hugging_face/config.h"

namespace shakedown {
namespace {

constexpr const char* kStrategyKeys =
    "Keys: dp, tp, tp_mode (1d|2d|2.5d|3d), tp_depth, sp (0|1), cp, cp_mode "
    "(all_gather|ring|ulysses), ep, ep_capacity, pp, schedule (1f1b|interleaved|zero_bubble), vpp, "
    "zero (0 to 3), dp_shard, offload (none|optimizer|all), micro_batch, recompute "
    "(none|selective|auto|full|N), precision (fp32|bf16|fp16), reduce_dtype (fp32|bf16)";

template <typename Number>
Flags::Setter SetList(std::optional<Number>& first, std::set<int64_t>& all, int64_t most) {
  return [&first, &all, most](const std::string& text) {
    constexpr size_t kMostListed = 32;
    all.clear();
    for (const std::string& item : Split(text, ',')) {
      Require(item == text || !item.starts_with('0'),
              "commas separate the numbers of a list, so write {} without them if it is one number",
              text);
      all.insert(WholeNumber(item, 1, most));
    }
    Require(!all.empty() && all.size() <= kMostListed, "it takes 1 to {} numbers", kMostListed);
    first = static_cast<Number>(*all.begin());
  };
}

template <typename Number>
auto SetBelowOne(Number& number) {
  return [&number](const std::string& text) {
    number = NonNegativeNumber(text);
    Require(number < 1, "it must be less than 1");
  };
}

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
  flags.Add("lr_decay_steps", "N", "Then lower it, to its minimum at this step",
            SetWhole(recipe.lr_decay_steps, 0));
  flags.Add("lr_schedule", "linear|cosine", "How it is lowered (default linear)",
            [&](const std::string& text) {
              recipe.lr_schedule = OneOf(text, {"linear", "cosine"});
            });
  flags.Add("min_learning_rate", "X", "Default 0", SetNonNegative(recipe.min_learning_rate));
  flags.Add("adam_beta1", "X", "Default 0.9", SetBelowOne(recipe.adam_beta1));
  flags.Add("adam_beta2", "X", "Default 0.999", SetBelowOne(recipe.adam_beta2));
  flags.Add("adam_epsilon", "X", "Default 1e-8", [&](const std::string& text) {
    recipe.adam_epsilon = NonNegativeNumber(text);
    Require(static_cast<float>(recipe.adam_epsilon) > 0, "it must be positive in fp32");
  });
}

void AddAdaptationFlags(Flags& flags, ModelSource& source) {
  constexpr int64_t kMostRank = 1 << 16;
  const auto add_names = [](Strings& names) {
    return [&names](const std::string& text) {
      Strings given = Split(text, ',');
      std::erase(given, "");
      Require(!given.empty(), "its value is empty");
      names.insert(names.end(), given.begin(), given.end());
    };
  };
  flags.Add("lora_rank", "N", "Train low-rank adapters of this rank, and freeze the model",
            SetWhole(source.lora.rank, 1, kMostRank));
  flags.Add(
      "lora_targets", "A,B",
      "The linear layers that get them, such as q_proj,v_proj (default: all but the output head)",
      add_names(source.lora.targets));
  flags.Add("lora_alpha", "X", "An adapter's result is scaled by X / rank (default: the rank)",
            SetNonNegative(source.lora.alpha));
  flags.Add("lora_dropout", "P", "On an adapter's input (default 0)",
            SetBelowOne(source.lora.dropout));
  flags.Add(
      "freeze", "PATTERN",
      "Parameters that do not train, such as embed_tokens or 'layers.[0-3].*'. May be repeated",
      add_names(source.frozen));
}

void AddTokenFlags(Flags& flags, ModelSource& source) {
  flags.AddList("data", "FILE...",
                "Token files, read as one stream: flat, llm.c's, Megatron's .bin or .npy. For mlp "
                "and ffn, .npy files of inputs",
                [&](const std::string& text) { source.data.emplace_back(text); });
  flags.Add("token_type", "uint16|uint32|int64",
            "Of token files with no header (default: uint16 if the vocabulary fits, else uint32)",
            [&](const std::string& text) {
              OneOf(text, {"uint16", "uint32", "int64"});
              source.token_type = text == "uint16"   ? SourceKind::kTokens16
                                  : text == "uint32" ? SourceKind::kTokens32
                                                     : SourceKind::kTokens64;
            });
  flags.Add("document_separator", "ID",
            "The token that ends each document; attention does not cross it",
            SetWhole(source.spec.document_separator, 0));
  flags.AddSwitch("shuffle",
                  "Take the samples in a new order on each pass, which follows from --seed",
                  source.shuffles);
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
  const ModelSource& source = request.source;
  if (source.data.empty() && request.options.feeds.empty())
    refuse("shuffle", "no file gives any data");
  for (const char* flag : {"lora_targets", "lora_alpha", "lora_dropout"}) {
    if (source.lora.rank == 0) refuse(flag, "--lora_rank is not given");
  }
  for (const char* flag : {"lr_schedule", "min_learning_rate"}) {
    if (source.recipe.lr_decay_steps == 0) refuse(flag, "--lr_decay_steps is not given");
  }
  for (const char* flag : {"adam_beta1", "adam_beta2", "adam_epsilon"}) {
    if (!source.recipe.optimizer.starts_with("adam"))
      refuse(flag, "the optimizer is " + source.recipe.optimizer);
  }
  if (!IsModelPath(model)) refuse("random_weights", model + " has no published weights");
  // The command's own --precision or --preset may ask for fp16 too.
  const bool may_be_fp16 =
      flags.ValueOf("precision") == "fp16" || flags.Given("preset") ||
      std::ranges::count(request.strategies, DType::kFloat16, &Strategy::precision) > 0;
  if (!may_be_fp16) refuse("loss_scale", "only fp16 scales the loss");
}

}  // namespace

void ModelRequest::AddDataFlags(Flags& flags) {
  flags.Add("batch_size,b", takes_lists ? "N,..." : "N",
            "Samples per step, over all ranks (default 8; for Paddle files 1)",
            takes_lists ? SetList(batch_size, batch_sizes, INT32_MAX) : SetWhole(batch_size, 1));
  flags.Add("params", "FILE_OR_DIR",
            "Weights: a .pdiparams or .pdparams file, or a folder with a file per variable",
            [this](const std::string& text) {
              Require(options.params.empty() || options.params == text, "it is given twice");
              options.params = text;
            });
  flags.Add("feed", "VAR=F.npy", "Data for an input, which is otherwise synthetic. May be repeated",
            [&](const std::string& text) {
              Require(options.feeds.insert(NameAndValue(text)).second, "{} is given twice",
                      NameAndValue(text).first);
            });
  flags.Add("shape", "VAR=1,3,48,192",
            "The shape of a dynamic input, of a .pt2 archive or of Paddle's files. May be repeated",
            [&](const std::string& text) {
              const auto [name, sizes] = NameAndValue(text);
              Shape shape;
              for (const std::string& size : Split(sizes, ','))
                shape.push_back(WholeNumber(size, 1));
              Require(source.spec.shapes.emplace(name, shape).second, "{} is given twice", name);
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
                ", a Hugging Face config.json or its folder, a .pt2 from torch.export, or a saved "
                "one-rank trial",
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
  flags.Add(
      "devices,gpus,num_gpus,g", takes_lists ? "N,..." : "N",
      "Ranks. A strategy implies it; else all GPUs, or 2 on the CPU (pack: 1)",
      takes_lists ? SetList(devices, device_counts, kMaxRanks) : SetWhole(devices, 1, kMaxRanks));
  flags.Add("layers,l", "N", "Default: mlp 4, ffn 2, others 12", SetWhole(spec.layers, 1));
  flags.Add("dimension,d", "N", "Hidden size. Default: mlp and ffn 1024, others 768",
            SetWhole(spec.dimension, 1));
  flags.Add("heads", "N", "Attention heads (default dimension / 64)", SetWhole(spec.heads, 1));
  flags.Add("seq_len,s", "N", "Default: gpt2 and llama 1024, bert and albert 512, others none",
            SetWhole(spec.seq_len, 1));
  flags.Add("vocab_size", "N", "Default: gpt2 50257, bert 30522, albert 30000, llama 32000",
            SetWhole(spec.vocab_size, 1));
  flags.Add("dropout", "P", "Default 0, or the rates in config.json", SetBelowOne(spec.dropout));
  flags.AddSwitch("random_weights", "Train a Hugging Face model from scratch, without its weights",
                  spec.random_weights);
  flags.Add("head", "classifier|masked_lm",
            "Of bert (default: as config.json's architectures says, else classifier)",
            [&](const std::string& text) {
              spec.architecture.masked_lm = OneOf(text, {"classifier", "masked_lm"}) == "masked_lm";
            });
  AddTokenFlags(flags, source);
  AddAdaptationFlags(flags, source);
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
    throw UsageError(fmt::format(
        "--strategy: it needs {} rank(s), but --devices is {}{}", strategy.ranks(), *devices,
        *devices % strategy.ranks() == 0
            ? fmt::format("; dp={} would use them all", strategy.dp * (*devices / strategy.ranks()))
            : ""));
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
