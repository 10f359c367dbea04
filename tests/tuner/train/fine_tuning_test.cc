#include <cmath>
#include <numbers>

#include "tests/support/json_command.h"
#include "tests/support/runner.h"
#include "tests/support/training_runs.h"
#include "tuner/import/hugging_face/safetensors.h"

namespace shakedown {
namespace {

// The checkpoint is in bf16.
std::string RecordedLlama() {
  const fs::path folder = TestFile("data/transformers/llama");
  return fmt::format("--model {} --data {} -b 4 --seq_len 6", folder.string(),
                     (folder / "tokens.bin").string());
}

class LowRankAdapters : public TrainingTest {
 protected:
  std::vector<double> Fetched(const std::string& flags, const std::string& variable) const {
    Pack("trial", RecordedLlama() + " --overwrite --learning_rate 0 " + flags);
    EXPECT_TRUE(Succeeded(Replay("trial --profile_start_step 0 --profile_end_step 1 --fetch " +
                                 variable + "=x.npy")));
    return LoadNpy("x.npy");
  }
};

// The adapted weight is W + (alpha / rank) B A.
TEST_F(LowRankAdapters, GetTheGradientThatFollowsFromTheWeights) {
  const std::string lora = "--lora_rank 2 --lora_alpha 6 --lora_targets v_proj";
  const std::vector<double> of_weight = Fetched("", "layers.1.self_attn.v_proj.weight@GRAD");
  const std::vector<double> a = Fetched(lora, "model.layers.1.self_attn.v_proj.lora_A.weight");
  constexpr size_t kInputs = 16;
  constexpr size_t kOutputs = 12;
  std::vector<double> expected(kOutputs * 2);
  for (size_t i = 0; i < expected.size(); ++i) {
    for (size_t k = 0; k < kInputs; ++k)
      expected[i] += 3 * of_weight[k * kOutputs + i / 2] * a[i % 2 * kInputs + k];
  }
  EXPECT_TRUE(
      Close(Fetched(lora, "layers.1.self_attn.v_proj.lora_B.weight@GRAD"), expected, 1e-4, 0.1));
}

TEST_F(LowRankAdapters, TrainAlikeUnderEveryStrategy) {
  ExpectSerialResults(
      RecordedLlama() + " --lora_rank 2 --lora_dropout 0.2 --learning_rate 0.01",
      {"dp=2,zero=3,recompute=full", "tp=2,pp=2,micro_batch=2", "dp=2,zero=3,precision=bf16"});
}

class FineTuning : public JsonCommandTest {
 protected:
  // An MLP that learns nothing, so that a step's loss tells which sample it read.
  std::vector<double> LossesOfSamples(const std::string& flags) const {
    return Ask(
        "train --model mlp --layers 1 --dimension 4 --learning_rate 0 --feed x=x.npy --feed "
        "y=y.npy " +
        flags)["losses"];
  }

  void SaveSamples() const {
    SaveNpy("x.npy", RandomTensor({DType::kFloat32, {12, 4}}, 1));
    SaveNpy("y.npy", RandomTensor({DType::kFloat32, {12, 4}}, 2));
  }

  std::vector<double> Fetched(int steps, const std::string& variable) const {
    EXPECT_TRUE(Succeeded(Replay(fmt::format(
        "trial --profile_start_step 0 --profile_end_step {} --fetch {}=v.npy", steps, variable))));
    return LoadNpy("v.npy");
  }
};

TEST_F(FineTuning, AdaptersAreSavedUnderPeftsNames) {
  Ask("train --steps 1 --out run --lora_rank 2 --lora_targets q_proj,down_proj " + RecordedLlama());
  const StoredTensors saved = OpenSafetensors(Path("run/adapter_model.safetensors"));
  EXPECT_EQ(saved.size(), 8);
  EXPECT_EQ(saved.at("base_model.model.model.layers.0.mlp.down_proj.lora_A.weight").shape,
            (Shape{2, 24}));
  EXPECT_EQ(Json::parse(ReadFile(Path("run/adapter_config.json")))["r"], 2);
  EXPECT_TRUE(
      Contains(Ask("train --steps 2 --out run --lora_rank 2 " + RecordedLlama(), 1)["error_message"]
                   .get<std::string>(),
               "lora"));
  EXPECT_TRUE(Contains(Ask("train --steps 1 --lora_rank 2 --lora_targets query " + RecordedLlama(),
                           1)["error_message"]
                           .get<std::string>(),
                       "q_proj"));
}

TEST_F(FineTuning, FrozenWeightsStayInHalfPrecisionAndShard) {
  const auto parameter_bytes = [&](const std::string& flags) {
    Pack("trial", RecordedLlama() + " --overwrite " + flags);
    return static_cast<double>(Replay(std::string("trial") + kFewSteps).memory.parameters);
  };
  const double frozen = parameter_bytes("--lora_rank 1 --lora_targets q_proj");
  EXPECT_LT(frozen, 0.7 * parameter_bytes(""));
  EXPECT_LT(parameter_bytes("--lora_rank 1 --lora_targets q_proj --strategy dp=2,zero=3"),
            0.7 * frozen);
}

TEST_F(FineTuning, FreezeKeepsWhatItNamesAsItWas) {
  const auto saved_after = [&](const std::string& flags) {
    fs::remove_all(Path("run"));
    Ask(fmt::format("train --steps 2 --out run {} {}", RecordedLlama(), flags));
    std::map<std::string, std::string> bytes;
    for (const auto& [name, tensor] : OpenSafetensors(Path("run/model.safetensors")))
      bytes[name] = tensor.bytes;
    return bytes;
  };
  const auto before = saved_after("--learning_rate 0");
  const auto after =
      saved_after("--freeze embed_tokens --freeze layers.0.* --strategy dp=2,zero=3");
  EXPECT_EQ(after.size(), before.size());
  for (const auto& [name, bytes] : after)
    EXPECT_EQ(bytes == before.at(name),
              name.starts_with("model.layers.0.") || name.starts_with("model.embed"))
        << name;
}

TEST_F(FineTuning, EachPassHasItsOwnOrderOfTheSameSamples) {
  SaveSamples();
  const std::vector<double> plain = LossesOfSamples("--strategy dp=1 -b 1 --epochs 1 --no_save");
  const std::vector<double> shuffled =
      LossesOfSamples("--strategy dp=1 -b 1 --epochs 2 --no_save --shuffle");
  ASSERT_EQ(shuffled.size(), 24);
  const std::vector<double> first(shuffled.begin(), shuffled.begin() + 12);
  const std::vector<double> second(shuffled.begin() + 12, shuffled.end());
  EXPECT_TRUE(std::ranges::is_permutation(first, plain) &&
              std::ranges::is_permutation(second, plain));
  EXPECT_TRUE(first != plain && first != second);
  const std::string pairs = "-b 2 --epochs 2 --no_save --shuffle --strategy ";
  EXPECT_TRUE(Close(LossesOfSamples(pairs + "dp=2"), LossesOfSamples(pairs + "dp=1"), 1e-6, 0));
}

TEST_F(FineTuning, TheCosineScheduleEndsAtItsMinimum) {
  Pack("trial", kTinyMlp + std::string(" --learning_rate 0.5 --min_learning_rate 0.1 --lr_schedule "
                                       "cosine --lr_warmup_steps 2 --lr_decay_steps 6"));
  for (const int step : {2, 3, 5, 8}) {
    const double done = std::min((step - 2) / 4.0, 1.0);
    EXPECT_TRUE(Close(Fetched(step + 1, "scheduled_rate"),
                      {0.1 + 0.2 * (1 + std::cos(std::numbers::pi * done))}, 1e-6))
        << step;
  }
}

TEST_F(FineTuning, AdamTakesItsBetasAndEpsilon) {
  Pack(
      "trial",
      kTinyMlp + std::string(
                     " --learning_rate 0.1 --adam_beta1 0.5 --adam_beta2 0.75 --adam_epsilon 0.3"));
  const double first = Fetched(1, "fc.1.bias@GRAD")[0];
  const double second = Fetched(2, "fc.1.bias@GRAD")[0];
  const double mean = (0.25 * first + 0.5 * second) / 0.75;
  const double square = (0.1875 * first * first + 0.25 * second * second) / 0.4375;
  const double expected =
      -0.1 * (first / (std::abs(first) + 0.3) + mean / (std::sqrt(square) + 0.3));
  EXPECT_TRUE(Close({Fetched(2, "fc.1.bias")[0]}, {expected}, 1e-5, 0));
}

TEST_F(FineTuning, ValidationHasNoDropoutAndLeavesTrainingAsItIs) {
  const std::string tokens = TestFile("data/transformers/qwen2/tokens.bin");
  const std::string run =
      "train --steps 3 --dropout 0.3 --learning_rate 0.01 --strategy dp=2,zero=3 " +
      RecordedLlama();
  const Json validated = Ask(run + " --out run --validate_every 2 --validation_data " + tokens);
  EXPECT_EQ(validated["losses"], Ask(run + " --no_save")["losses"]);
  EXPECT_EQ(validated["validation_steps"], Json({2, 3}));
  const std::vector<double> losses =
      Ask("train --model run -b 4 --seq_len 6 --dropout 0 --learning_rate 0 --epochs 1 --no_save "
          "--data " +
          tokens)["losses"];
  EXPECT_TRUE(Close({validated["validation_losses"][1]},
                    {(losses.at(0) + losses.at(1) + losses.at(2)) / 3}, 1e-5, 0));
}

}  // namespace
}  // namespace shakedown
