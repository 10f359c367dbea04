// Sequence, context and expert parallelism, the pipeline schedules and selective recomputation must
// train as the serial run does.

#include <nlohmann/json.hpp>
#include <numeric>
#include <random>

#include "base/strings.h"
#include "tests/support/runner.h"
#include "tests/support/training_runs.h"
#include "tuner/import/load_context.h"
#include "tuner/parallel/strategy.h"

namespace shakedown {
namespace {

constexpr int64_t kSamples = 12;
constexpr int64_t kLength = 36;

struct LayoutModel {
  std::string name;
  int64_t heads = 6;
  int64_t experts = 0;
  // The most pipeline stages.
  int64_t stages = 6;
};

void PrintTo(const LayoutModel& model, std::ostream* stream) { *stream << model.name; }

class Layouts : public TrainingTest {
 protected:
  // Each sample has its own length, and the last a single token.
  std::string PaddingFlag() const {
    std::vector<double> mask;
    for (int64_t i = 0; i < kSamples * kLength; ++i) {
      const int64_t sample = i / kLength;
      mask.push_back(i % kLength < (sample + 1 == kSamples ? 1 : kLength - 3 * sample) ? 1 : 0);
    }
    SaveNpy("mask.npy", Tensor({DType::kInt64, {kSamples, kLength}}, mask));
    return " --feed attention_mask=mask.npy";
  }

  std::string Configured(const std::string& type, const std::string& settings) const {
    fs::create_directories(Path(type));
    WriteFileAtomically(
        Path(type) / "config.json",
        fmt::format(R"({{"model_type": "{}", "num_hidden_layers": 3, "hidden_size": 24,
                          "num_attention_heads": 6, "num_key_value_heads": 2, "intermediate_size": 23,
                          "vocab_size": 37, "initializer_range": 0.2, {}}})",
                    type, settings));
    return fmt::format("--model {}/config.json --random_weights --dropout 0.1 --seq_len {}", type,
                       kLength);
  }

  std::string Architecture(const std::string& name) const {
    const std::string archives = "--model " + RecordFile("archives").string();
    const std::string shapes =
        fmt::format(" --shape input_ids={0},{1} --shape labels={0},", kSamples, kLength);
    if (name == "imported_llama") return fmt::format("{}/llama.pt2{}{}", archives, shapes, kLength);
    if (name == "imported_t5")
      return fmt::format("{}/t5.pt2{}24{}", archives, shapes, PaddingFlag());
    if (name == "mistral")
      return Configured(name, R"("sliding_window": 11)") + " --document_separator 5";
    if (name == "mixtral") {
      return Configured(name,
                        R"("num_local_experts": 6, "num_experts_per_tok": 2, "sliding_window": null,
                                 "output_router_logits": true, "router_aux_loss_coef": 0.1)");
    }
    const std::string flags = fmt::format(
        "--model {} --layers 3 --dimension 24 --heads 6 --vocab_size 37 --dropout 0.1 --seq_len {}",
        name, kLength);
    return name == "bert" ? flags + " --head masked_lm" + PaddingFlag() : flags;
  }

  std::string FlagsOf(const std::string& name) const {
    return fmt::format("{} --batch_size {} --clip_norm 0.5 --seed 3", Architecture(name), kSamples);
  }
};

bool Applies(const Strategy& s, const LayoutModel& model) {
  const int64_t share = kSamples / s.dp;
  const int64_t at_once = s.micro_batch > 0 ? s.micro_batch : share;
  const int64_t head_shards = s.side() * (s.cp_mode == ContextMode::kUlysses ? s.cp : 1);
  // T5's labels are 24 long.
  const bool tokens_divide = at_once % s.tp == 0 || std::gcd(kLength, 24) / s.cp % s.tp == 0;
  return s.ranks() <= 12 && share % at_once == 0 && model.heads % head_shards == 0 &&
         (s.ep == 1 || (model.experts > 0 && model.experts % s.ep == 0)) &&
         s.pp * s.vpp <= model.stages && (s.sp == 0 || tokens_divide) &&
         (s.tp_mode == Strategy::TensorMode::k1d || at_once % s.side() == 0);
}

Strings EachKeyAlone(const LayoutModel& model) {
  Strings all = {"tp=2,sp=1",
                 "tp=3,sp=1,micro_batch=2",
                 "cp=2",
                 "cp=3",
                 "cp=2,cp_mode=ring",
                 "cp=3,cp_mode=ring",
                 "cp=2,cp_mode=ulysses",
                 "cp=3,cp_mode=ulysses",
                 "dp=2,ep=2",
                 "dp=6,ep=3",
                 "pp=2,vpp=2,micro_batch=3",
                 "pp=3,schedule=zero_bubble,micro_batch=2",
                 "recompute=selective"};
  std::erase_if(all, [&](const std::string& text) { return !Applies(ParseStrategy(text), model); });
  return all;
}

Strings SampleOfLayouts(const LayoutModel& model, unsigned seed, size_t count) {
  std::mt19937 random(seed);
  const auto pick = [&](const Strings& choices) { return choices[random() % choices.size()]; };
  Strings sample;
  while (sample.size() < count) {
    const std::string text = Join(
        {pick({"dp=1", "dp=1", "dp=2", "dp=3", "dp=4,dp_shard=2"}),
         pick({"", "", "tp=2", "tp=2,sp=1", "tp=2,sp=1", "tp=3,sp=1", "tp=4,tp_mode=2d"}),
         pick({"", "cp=2", "cp=2", "cp=3"}), pick({"", "cp_mode=ring", "cp_mode=ulysses"}),
         model.experts > 0 ? pick({"ep=2", "ep=2", "ep=3", "ep=6", "ep=3,ep_capacity=3", ""}) : "",
         pick({"", "pp=2", "pp=2,vpp=2", "pp=2,vpp=3", "pp=3,vpp=2", "pp=2,schedule=zero_bubble",
               "pp=3,schedule=zero_bubble", "pp=2,schedule=zero_bubble,vpp=2"}),
         pick({"", "", "zero=1", "zero=2", "zero=3"}),
         pick({"", "", "", "offload=optimizer", "offload=all"}),
         pick({"", "micro_batch=1", "micro_batch=2", "micro_batch=3"}),
         pick({"", "recompute=selective", "recompute=selective", "recompute=full", "recompute=2"}),
         // Rounding may change which experts a token chooses.
         model.experts > 0 ? "" : pick({"", "", "", "", "precision=bf16", "precision=fp16"})},
        ",");
    try {
      if (Applies(ParseStrategy(text), model)) sample.push_back(text);
    } catch (const Error&) {
      // These keys cannot go together.
    }
  }
  return sample;
}

class EveryLayoutModel : public Layouts, public testing::WithParamInterface<LayoutModel> {};

TEST_P(EveryLayoutModel, EachKeyAloneEqualsTheSerialRun) {
  ExpectSerialResults(FlagsOf(GetParam().name), EachKeyAlone(GetParam()));
}

TEST_P(EveryLayoutModel, CombinationsEqualTheSerialRun) {
  const LayoutModel& model = GetParam();
  const size_t count = std::getenv("SHAKEDOWN_SLOW_TESTS") != nullptr ? 20 : 2;
  const auto seed = static_cast<unsigned>(model.name.size() * 256 + model.name[1]);
  ExpectSerialResults(FlagsOf(model.name), SampleOfLayouts(model, seed, count), "--overlap on");
  ExpectSerialResults(FlagsOf(model.name), SampleOfLayouts(model, seed + 1000, count),
                      "--overlap late");
}

INSTANTIATE_TEST_SUITE_P(, EveryLayoutModel,
                         testing::Values(LayoutModel{"llama"}, LayoutModel{"gpt2"},
                                         LayoutModel{"bert"}, LayoutModel{"mistral"},
                                         LayoutModel{"mixtral", 6, 6},
                                         LayoutModel{"imported_llama", 4, 0, 4},
                                         LayoutModel{"imported_t5", 4}),
                         [](const auto& model) { return model.param.name; });

TEST_F(Layouts, AnExportedMixtureSpreadsItsExpertsToo) {
  std::string flags = "--model " + RecordFile("archives/mixtral.pt2").string();
  for (const char* input : {"input_ids", "attention_mask", "labels"})
    flags += fmt::format(" --feed {}={}", input,
                         RecordFile(fmt::format("archives/mixtral.{}.npy", input)).string());
  ExpectSerialResults(flags, {"dp=2,ep=2,zero=3", "cp=2,ep=2,tp=2,sp=1"});
}

// With heads of 8, cuDNN takes attention in 16 bits. It draws other masks, so there is no dropout.
TEST_F(Layouts, SyntheticInputsOfAnArchiveDoNotDependOnTheStrategy) {
  for (const char* strategy : {"dp=1", "dp=2,ep=2", "pp=3", "pp=2,vpp=2,micro_batch=1"}) {
    ASSERT_EQ(Run(fmt::format("shakedown pack -m {} --strategy {} --out trial --overwrite",
                              TestFile("data/archives/mixtral.pt2").string(), strategy))
                  .status,
              0);
    const TrialContext context = LoadContext(Path("trial/profile_ctx.0"));
    EXPECT_EQ(std::ranges::find(context.dataset.fields, "input_ids", &FieldSpec::name)->high, 96)
        << strategy;
  }
}

TEST_F(Layouts, PackSaysWhenNoRecomputationIsEnough) {
  const std::string pack =
      "shakedown pack -m llama -l 2 -d 32 --heads 4 --vocab_size 37 -s 64 -b 4 --strategy "
      "recompute=auto --out trial --overwrite --memory_limit ";
  const Command::Ending tight = Run(pack + "10KiB");
  EXPECT_TRUE(Contains(tight.out + tight.err, "more than the memory limit"));
  const Command::Ending roomy = Run(pack + "1GiB");
  EXPECT_FALSE(Contains(roomy.out + roomy.err, "recompute"));
}

TEST_F(Layouts, ASampleEqualsTheSerialRunOnEmulatedGpus) {
  UseEmulatedGpus();
  if (IsSkipped()) return;
  const std::string small = " --layers 1 --seq_len 16 --batch_size 2 --clip_norm 0.5";
  const std::string mistral =
      Configured("mistral", R"("sliding_window": 7, "head_dim": 8)") + small;
  ExpectSerialResults(mistral + " --document_separator 5", {"cp=2,cp_mode=ring", "tp=2,sp=1,cp=2"},
                      "--device cuda");
  ExpectSerialResults(mistral + " --dropout 0",
                      {"cp=2,cp_mode=ring,precision=bf16", "cp=2,precision=bf16"}, "--device cuda");
  EXPECT_GT(Calls("cudnnBackendExecute"), 0);
  ExpectSerialResults(mistral + " --dropout 0 --document_separator 5",
                      {"cp=2,cp_mode=ring,precision=fp16"}, "--device cuda");
  ExpectSerialResults(
      Architecture("mixtral") + small,
      {"cp=2,cp_mode=ulysses,ep=2,zero=1", "pp=2,vpp=2,schedule=zero_bubble,micro_batch=1"},
      "--device cuda");
}

TEST_F(Layouts, AnOverflowOfTheStatedCapacityIsAnErrorOnBothDevices) {
  Pack("trial",
       Architecture("mixtral") + " --layers 1 --batch_size 2 --strategy dp=2,ep=2,ep_capacity=1");
  EXPECT_TRUE(Failed(Replay("trial"), ErrorType::kOutOfRange,
                     "and the buffer holds 36; raise ep_capacity"));
  UseEmulatedGpus();
  if (IsSkipped()) return;
  EXPECT_TRUE(Failed(Replay("trial --device cuda"), ErrorType::kOutOfRange,
                     "and the buffer holds 36; raise ep_capacity"));
}

TEST_F(Layouts, TrainingResumesFromAnyLayoutUnderAnyOther) {
  const auto train = [&](const std::string& out, const std::string& strategy, int steps) {
    const Command::Ending ending =
        Run(fmt::format("shakedown train {} --out {} --strategy {} --steps {} --json",
                        FlagsOf("mixtral"), out, strategy, steps));
    EXPECT_EQ(ending.status, 0) << strategy << ending.err;
    return nlohmann::json::parse(ending.out)["losses"].back().get<double>();
  };
  double loss = 0;
  for (int steps = 0;
       const char* strategy :
       {"dp=2,cp=3,ep=3,zero=1", "tp=2,sp=1,cp=2,cp_mode=ring,ep=2,zero=3",
        "pp=2,vpp=2,micro_batch=3,recompute=auto",
        "dp=6,ep=2,pp=2,schedule=zero_bubble,micro_batch=1,recompute=selective", "dp=1"})
    loss = train("changing", strategy, steps += 2);
  EXPECT_TRUE(Close({loss}, {train("serial", "dp=1", 10)}, 2e-5));
}

}  // namespace
}  // namespace shakedown
