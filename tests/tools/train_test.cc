
#include <csignal>
#include <thread>

#include "graph/strings.h"
#include "tests/support/json_command.h"
#include "tuner/models/hugging_face/safetensors.h"

namespace shakedown {
namespace {

class Train : public JsonCommandTest {
 protected:
  static std::string Flags(const std::string& more) {
    return fmt::format("train {} --dropout 0.2 --lr_warmup_steps 6 --clip_norm 1 {}", kTinyGpt2,
                       more);
  }
};

TEST_F(Train, RunsTheProgramOfATrialAndWritesNothing) {
  const Json summary = Ask(Flags("--strategy dp=2,recompute=full --samples 12 --epochs 2"));
  EXPECT_TRUE(fs::is_empty(Path("")));
  Pack("trial", Flags("--strategy dp=2,recompute=full --samples 12").substr(6));
  const TrialResult trial = Replay("trial --profile_start_step 0 --profile_end_step 6");
  EXPECT_EQ(summary["losses"], Json(trial.losses));
  EXPECT_EQ(summary["peak_bytes"], trial.memory.total);
  EXPECT_EQ(summary["parameter_count"], trial.parameter_count);
  EXPECT_EQ(summary["tokens_per_second"], 9 * summary["samples_per_second"].get<double>());
  EXPECT_GT(summary["hardware_tflops_per_second"], summary["model_tflops_per_second"]);
  EXPECT_GT(summary["host_bytes_before"], 0);
  EXPECT_GT(summary["host_peak_bytes"], summary["host_bytes_before"]);
  EXPECT_TRUE(Contains(Run("shakedown " + Flags("--steps 2 --yaml")).out,
                       fmt::format("\nparameter_count: {}\n", trial.parameter_count)));
}

TEST_F(Train, ResumesWithTheSameLosses) {
  for (const std::string strategy :
       {"dp=1", "dp=2,zero=3,micro_batch=1", "tp=2,pp=2,precision=fp16"}) {
    fs::remove_all(Path("run"));
    const std::vector<double> whole = Ask(Flags("--steps 8 --strategy " + strategy))["losses"];
    std::vector<double> parts = Ask(Flags("--steps 3 --out run --strategy " + strategy))["losses"];
    const Json rest = Ask(Flags("--steps 8 --checkpoint_every 2 --out run --strategy " + strategy));
    EXPECT_EQ(rest["first_step"], 3);
    for (const double loss : rest["losses"]) parts.push_back(loss);
    EXPECT_EQ(parts, whole) << strategy;
    EXPECT_TRUE(fs::exists(Path("run/checkpoint-8")) && !fs::exists(Path("run/checkpoint-7")));
  }
}

// The sample was written by the first release that trains, and must open in every later one.
TEST_F(Train, ResumesUnderAnotherStrategyButNotAsAnotherModel) {
  const std::string train =
      fmt::format("train {} --dropout 0.2 --optimizer momentum --steps 6 ", kTinyMlp);
  const auto refusal = [&](const std::string& flags) {
    return Ask(train + flags, 1)["error_message"].get<std::string>();
  };
  const std::vector<double> whole = Ask(train)["losses"];
  fs::copy(TestFile("data/v2/experiment"), Path("run"), fs::copy_options::recursive);
  const std::string settings = ReadFile(Path("run/settings.json"));
  const std::string summary = ReadFile(Path("run/summary.json"));
  for (const auto& [flag, key] :
       std::map<std::string, std::string>{{"--layers 1", "model"},
                                          {"--optimizer sgd", "optimizer"},
                                          {"-b 8", "batch_size"},
                                          {"--seed 5", "seed"},
                                          {"--samples 8", "data"},
                                          {"--learning_rate 0.5", "learning_rate"}}) {
    EXPECT_TRUE(Contains(refusal(flag + " --out run"), fmt::format("whose {} was", key)));
  }
  EXPECT_TRUE(Contains(refusal("--memory_limit 1KiB --out run"), "--memory_limit"));
  EXPECT_EQ(ReadFile(Path("run/settings.json")), settings);
  EXPECT_EQ(ReadFile(Path("run/summary.json")), summary);
  EXPECT_TRUE(Close(Ask(train + "--strategy tp=2 --out run")["losses"],
                    {whole.begin() + 3, whole.end()}, 1e-5, 0));
  EXPECT_TRUE(Contains(refusal("--out run"), "6 steps already"));
  Ask(train + "--steps 7 --strategy precision=fp16 --out run");
  fs::remove_all(Path("run/checkpoint-7"));
  EXPECT_TRUE(Contains(refusal("--out run"), "holds trained weights"));
}

TEST_F(Train, StopsWheneverItIsInterrupted) {
  for (int round = 0; round < 8; ++round) {
    Command train(Path(""), Words(fmt::format(
                                "shakedown train {} --steps 100000 --checkpoint_every 1 --out run",
                                kTinyMlp)));
    std::this_thread::sleep_for(std::chrono::milliseconds(60 + 7 * round));
    kill(train.pid(), SIGINT);
    Await([&] { return !IsRunning(train.pid()); });
    EXPECT_TRUE(train.Wait().err.find("AlreadyExists") == std::string::npos);
  }
}

TEST_F(Train, SavesAConfigurationThatFitsTheWeights) {
  for (const char* name : {"gpt2", "bert"}) {
    fs::copy_file(TestFile("data/transformers") / name / "config.json", Path("config.json"),
                  fs::copy_options::overwrite_existing);
    const Json first = Ask(fmt::format(
        "train --model config.json --layers 1 --seq_len 4 --steps 1 --learning_rate 0 --out {}",
        name));
    EXPECT_EQ(Ask(fmt::format("train --model ./{} --steps 1", name))["losses"], first["losses"]);
  }
}

TEST_F(Train, RefusesTablesThatOutgrowTheCheckpointsOwn) {
  fs::copy(TestFile("data/transformers/gpt2"), Path("model"));
  fs::create_directory(Path("wide"));
  fs::copy_file(Path("model/config.json"), Path("wide/config.json"));
  const std::string flags = " --dimension 96 --heads 2 --seq_len 4 --steps 1 ";
  Ask("train --model wide" + flags + "--out first");
  const Json refusal =
      Ask("train --model model" + flags + "--params first/checkpoint-1 --out second", 1);
  EXPECT_TRUE(Contains(refusal["error_message"].get<std::string>(), "wpe.weight: its shape is"));
}

TEST_F(Train, SavesAHuggingFaceModelAsTransformersDid) {
  for (const char* name : {"gpt2", "bert", "albert", "llama_tied"}) {
    const fs::path model = TestFile("data/transformers") / name;
    Ask(fmt::format("train --model {} --seq_len 4 --steps 1 --learning_rate 0 --out {}",
                    model.string(), name));
    EXPECT_EQ(ReadFile(Path(name) / "config.json"), ReadFile(model / "config.json"));
    const StoredTensors given = OpenSafetensors(model / "model.safetensors");
    const StoredTensors saved = OpenSafetensors(Path(name) / "model.safetensors");
    for (const auto& [key, tensor] : saved) {
      ASSERT_TRUE(given.contains(key)) << key;
      EXPECT_EQ(tensor.shape, given.at(key).shape) << key;
      EXPECT_TRUE(given.at(key).dtype != "F32" || tensor.bytes == given.at(key).bytes) << key;
    }
    EXPECT_EQ(saved.size(), given.size()) << name;
  }
}

}  // namespace
}  // namespace shakedown
