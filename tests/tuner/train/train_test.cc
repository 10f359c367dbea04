#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "base/strings.h"
#include "tests/support/json_command.h"
#include "tuner/format/manifest.h"
#include "tuner/import/hugging_face/safetensors.h"

namespace shakedown {
namespace {

class Train : public JsonCommandTest {
 protected:
  static std::string Flags(const std::string& more) {
    return fmt::format("train {} --dropout 0.2 --lr_warmup_steps 6 --clip_norm 1 {}", kTinyGpt2,
                       more);
  }

  std::string Refusal(const std::string& arguments, int status = 1) const {
    return Ask(arguments, status)["error_message"].get<std::string>();
  }

  // Rows of 8 smooth numbers, as kTinyMlp reads.
  void SaveRows(const fs::path& name, int64_t rows, float scale = 1, float last = 0) const {
    HostTensor tensor({DType::kFloat32, {rows, 8}});
    const std::span<float> numbers = tensor.As<float>();
    for (size_t i = 0; i < numbers.size(); ++i)
      numbers[i] = scale * std::cos(0.7F * static_cast<float>(i));
    numbers.back() = last;
    SaveNpy(name, tensor);
  }

  // A copy of a small published model, with its tokens.bin.
  void CopyModel(const std::string& name, const fs::path& to) const {
    fs::copy(TestFile("data/transformers") / name, Path(to));
  }

  void ReplaceIn(const fs::path& file, const std::string& from, const std::string& to) const {
    std::string text = ReadFile(Path(file));
    WriteFileAtomically(Path(file), text.replace(text.find(from), from.size(), to));
  }

  void Shell(const std::string& line, int status) const {
    const Command::Ending ending =
        Command(Path(""), {"/bin/sh", "-c", line, BuildFolder() / "bin/shakedown"}).Wait();
    EXPECT_EQ(ending.status, status) << line << "\n" << ending.err;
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
                                          {"--learning_rate 0.5", "learning_rate"},
                                          {"--clip_norm 1", "clip_norm"},
                                          {"--weight_decay 0.1", "weight_decay"},
                                          {"--lr_warmup_steps 2", "lr_warmup_steps"}}) {
    EXPECT_TRUE(Contains(refusal(flag + " --out run"), fmt::format("whose {} was", key)));
  }
  EXPECT_TRUE(Contains(refusal("--memory_limit 1KiB --out run"), "--memory_limit"));
  EXPECT_EQ(ReadFile(Path("run/settings.json")), settings);
  EXPECT_EQ(ReadFile(Path("run/summary.json")), summary);
  EXPECT_TRUE(Close(Ask(train + "--strategy tp=2 --out run")["losses"],
                    {whole.begin() + 3, whole.end()}, 1e-5, 0));
  EXPECT_FALSE(fs::exists(Path("run/checkpoint-3")));
  EXPECT_TRUE(Contains(refusal("--out run"), "6 steps already"));
  Ask(train + "--steps 7 --strategy precision=fp16 --out run");
  fs::remove_all(Path("run/checkpoint-7"));
  EXPECT_TRUE(Contains(refusal("--out run"), "holds trained weights"));
}

TEST_F(Train, SavesAConfigurationThatFitsTheWeights) {
  for (const char* name : {"gpt2", "bert"}) {
    fs::copy_file(TestFile("data/transformers") / name / "config.json", Path("config.json"),
                  fs::copy_options::overwrite_existing);
    const Json first = Ask(fmt::format(
        "train --model config.json --layers 1 --seq_len 4 --steps 1 --learning_rate 0 --out {}",
        name));
    EXPECT_EQ(Ask(fmt::format("train --model ./{} --steps 1 --allow_synthetic", name))["losses"],
              first["losses"]);
  }
}

TEST_F(Train, RefusesTablesThatOutgrowTheCheckpointsOwn) {
  fs::copy(TestFile("data/transformers/gpt2"), Path("model"));
  fs::create_directory(Path("wide"));
  fs::copy_file(Path("model/config.json"), Path("wide/config.json"));
  const std::string flags = " --dimension 96 --heads 2 --seq_len 4 --steps 1 --allow_synthetic ";
  Ask("train --model wide" + flags + "--out first");
  const Json refusal =
      Ask("train --model model" + flags + "--params first/checkpoint-1 --out second", 1);
  EXPECT_TRUE(Contains(refusal["error_message"].get<std::string>(), "wpe.weight: its shape is"));
}

TEST_F(Train, SavesAHuggingFaceModelAsTransformersDid) {
  for (const char* name : {"gpt2", "bert", "albert", "llama_tied"}) {
    const fs::path model = TestFile("data/transformers") / name;
    Ask(fmt::format(
        "train --model {} --seq_len 4 --steps 1 --learning_rate 0 --allow_synthetic --out {}",
        model.string(), name));
    Json config = Json::parse(ReadFile(model / "config.json"));
    config["dtype"] = "float32";
    EXPECT_EQ(Json::parse(ReadFile(Path(name) / "config.json")), config);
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

TEST_F(Train, TakesACheckpointFolderThatIsNamedLikeAFile) {
  CopyModel("llama", "llama");
  CopyModel("llama", "llama.pt");
  const std::string flags = " --data llama/tokens.bin --batch_size 2 --steps 1 --no_save";
  const Json losses = Ask("train --model ./llama" + flags).at("losses");
  EXPECT_EQ(losses.size(), 1U);
  EXPECT_EQ(Ask("train --model llama.pt" + flags).at("losses"), losses);
}

TEST_F(Train, SavesAFolderThatDescribesItsWeightsAndHasTheTokenizer) {
  CopyModel("llama", "llama");
  // As in the Hugging Face cache, where every file is a link.
  WriteFileAtomically(Path("blob"), "tokens");
  fs::create_symlink("../blob", Path("llama/tokenizer.json"));
  WriteFileAtomically(Path("llama/tokenizer_config.json"), "{}");
  const std::string flags = " --data llama/tokens.bin --batch_size 2 --learning_rate 0.01 ";
  const Json whole = Ask("train --model ./llama --steps 3 --no_save" + flags);
  Ask("train --model ./llama --steps 2 --out run" + flags);
  EXPECT_EQ(Json::parse(ReadFile(Path("run/config.json")))["dtype"], "float32");
  for (const auto& [name, tensor] : OpenSafetensors(Path("run/model.safetensors")))
    EXPECT_EQ(tensor.dtype, "F32") << name;
  EXPECT_FALSE(fs::is_symlink(Path("run/tokenizer.json")));
  EXPECT_EQ(ReadFile(Path("run/tokenizer.json")), "tokens");
  EXPECT_EQ(ReadFile(Path("run/tokenizer_config.json")), "{}");
  EXPECT_FALSE(fs::exists(Path("run/record.json")));

  // The saved folder, loaded as a published model, has the loss of the run's next step.
  Pack("trial", "--model ./run" + flags);
  EXPECT_TRUE(
      Close(Replay("trial --first_step 2 --profile_start_step 0 --profile_end_step 1").losses,
            {whole["losses"][2].get<double>()}, 1e-6, 0));

  CopyModel("bert", "masked");
  ReplaceIn("masked/config.json", "BertForSequenceClassification", "BertForMaskedLM");
  SaveNpy("classes.npy", HostTensor({DType::kInt64, {2}}));
  Ask("train --model masked -b 2 --feed labels=classes.npy --steps 1 --allow_synthetic --out "
      "classifier");
  EXPECT_EQ(Json::parse(ReadFile(Path("classifier/config.json")))["architectures"],
            Json::array({"BertForSequenceClassification"}));
}

TEST_F(Train, RefusesToResumeWithOtherWeightsArchitectureOrRecipe) {
  for (const char* copy : {"model", "moved", "relu"}) CopyModel("gpt2", copy);
  ReplaceIn("relu/config.json", "gelu_new", "relu");
  const std::string train = "train --data model/tokens.bin --batch_size 2 --out run --steps ";
  Ask(train + "2 --model model");
  Ask("train --data model/tokens.bin --batch_size 2 --out other --steps 1 --model model");
  const auto before = Snapshot(Path("run"));
  for (const auto& [flags, key] : std::map<std::string, std::string>{
           {"--model other", "weights were"},
           {"--model model --params other/checkpoint-1", "weights were"},
           {"--model relu", R"(activation was "gelu_new", and this one's is "relu")"},
           {"--model model --weight_decay 0", "weight_decay was 0.01"},
           {"--model model --clip_norm 1", "clip_norm was"},
           {"--model model --lr_warmup_steps 3", "lr_warmup_steps was 0"},
           {"--model model --lr_decay_steps 9", "lr_decay_steps was 0"}}) {
    EXPECT_TRUE(Contains(Refusal(fmt::format("{}3 {}", train, flags)), "whose " + key));
  }
  EXPECT_EQ(Snapshot(Path("run")), before);
  EXPECT_EQ(Ask(train + "3 --model moved --weight_decay 0.01")["first_step"], 2);
}

TEST_F(Train, RefusesToResumeWithDataThatDiffersLate) {
  const std::string train =
      fmt::format("train {} --data x.npy --feed y=y.npy --out run ", kTinyMlp);
  for (const char* name : {"x.npy", "y.npy"}) SaveRows(name, 40'000);
  Ask(train + "--steps 2");
  SaveRows("y.npy", 40'000, 1, 0.5);
  EXPECT_TRUE(Contains(Refusal(train + "--steps 3"), "whose data was"));
  EXPECT_EQ(Ask(train + "--steps 3 --allow_new_data")["first_step"], 2);
  EXPECT_EQ(Ask(train + "--steps 4")["first_step"], 3);
}

// Release 0.1 trained given weights at 0.001 by default, and kept no manifest.
TEST_F(Train, ResumesAReleasedFineTuningAtItsRecordedRate) {
  CopyModel("gpt2", "model");
  const std::string train = "train --model model --allow_synthetic --clip_norm 1 --steps ";
  const std::vector<double> whole = Ask(train + "6 --learning_rate 0.001 --no_save")["losses"];
  Ask(train + "2 --learning_rate 0.001 --out run");
  const Json now = Json::parse(ReadFile(Path("run/settings.json")));
  Json then = {{"schema_version", 1},
               {"command", "shakedown train --model model --clip_norm 1 --steps 2 --out run"}};
  for (const char* key :
       {"strategy", "model", "batch_size", "seed", "data", "optimizer", "learning_rate"})
    then[key] = now[key];
  WriteFileAtomically(Path("run/settings.json"), then.dump());
  fs::remove(Path("run") / Manifest::kFileName);
  WriteFileAtomically(Path("run/tokenizer.json"), "mine");
  WriteFileAtomically(Path("model/tokenizer.json"), "theirs");

  CopyModel("gpt2", "relu");
  ReplaceIn("relu/config.json", "gelu_new", "relu");
  EXPECT_TRUE(Contains(Refusal(train + "4 --out run --model relu"), "whose activation was"));
  EXPECT_TRUE(
      Contains(Refusal(train + "4 --out run --learning_rate 5e-5"), "give --learning_rate 0.001"));
  EXPECT_EQ(Ask(train + "4 --out run")["losses"], Json::array({whole[2], whole[3]}));
  EXPECT_EQ(Ask(train + "6 --out run")["losses"], Json::array({whole[4], whole[5]}));
  EXPECT_EQ(ReadFile(Path("run/tokenizer.json")), "mine");
}

TEST_F(Train, NeverReplacesOrDeletesTheUsersFiles) {
  const std::string train = fmt::format("\"$0\" train {} --out . --steps ", kTinyMlp);
  fs::create_directory(Path("mine"));
  for (const char* name : {"settings.json", "summary.json", "config.json"})
    WriteFileAtomically(Path("mine") / name, R"({"mine": true})");
  auto before = Snapshot(Path("mine"));
  Shell("cd mine && " + train + "2 >train.log", 1);
  before["train.log"] = "";
  EXPECT_EQ(Snapshot(Path("mine")), before);

  Shell("mkdir run && cd run && " + train + "2", 0);
  const Strings added = {"checkpoint-2/notes.txt", "config.json", "checkpoint-1/fc.0.bias",
                         ".checkpoint-notes/a"};
  for (const std::string& name : added) {
    fs::create_directories(FolderOf(Path("run") / name));
    WriteFileAtomically(Path("run") / name, "mine");
  }
  Shell("cd run && " + train + "4", 0);
  for (const std::string& name : added) EXPECT_EQ(ReadFile(Path("run") / name), "mine");
  EXPECT_FALSE(fs::exists(Path("run/checkpoint-2/fc.0.bias")));
  EXPECT_TRUE(fs::exists(Path("run/checkpoint-4/fc.0.bias")));
}

TEST_F(Train, MakesAFolderForRealDataUnlessToldToKeepNothing) {
  for (const char* name : {"x.npy", "y.npy"}) SaveRows(name, 12);
  const std::string train = fmt::format("train {} --data x.npy --feed y=y.npy ", kTinyMlp);
  const auto before = Snapshot(Path(""));
  EXPECT_TRUE(Ask(train + "--no_save")["out"].is_null());
  Ask(train + "--memory_limit 1KiB", 1);
  Ask(train + "--no_save --checkpoint_every 1", 2);
  EXPECT_EQ(Snapshot(Path("")), before);

  const Command::Ending ending = Run("shakedown " + train);
  EXPECT_TRUE(Contains(ending.err, "saving to train-1"));
  EXPECT_TRUE(Contains(ending.out, "Resume   shakedown " + train + "--out train-1\n"));
  EXPECT_TRUE(fs::exists(Path("train-1/checkpoint-3")));
  const Json second = Ask(train);
  EXPECT_EQ(second["out"], "train-2");
  const Command::Ending resumed = Run(second["resume_command"].get<std::string>() + " --epochs 2");
  EXPECT_EQ(Json::parse(resumed.out)["first_step"], 3);
  EXPECT_TRUE(Contains(Run("shakedown " + train + "--out train-1 --steps 5").out, " in step 3, "));
}

TEST_F(Train, RefusesNoiseForGivenWeightsAndLabelsThatWouldRepeat) {
  CopyModel("bert", "model");
  const std::string bert = "train --model model --batch_size 2 --steps 1 --no_save ";
  EXPECT_TRUE(Contains(Refusal(bert, 2), "no file gives input_ids, labels"));
  EXPECT_TRUE(Contains(Refusal(bert + "--data model/tokens.bin", 2), "--feed labels=FILE.npy"));
  Ask(bert + "--data model/tokens.bin --allow_synthetic");

  const std::string mlp = fmt::format("train {} --steps 1 ", kTinyMlp);
  Ask(mlp + "--out first");
  EXPECT_TRUE(Contains(Refusal(mlp + "--params first/checkpoint-1", 2), "--allow_synthetic"));
  SaveRows("x.npy", 12);
  SaveRows("y.npy", 5);
  EXPECT_TRUE(Contains(Refusal(mlp + "--data x.npy --feed y=y.npy", 2), "for y holds one batch"));
  Ask(mlp + "--data x.npy --feed y=y.npy --allow_synthetic --no_save");
  Ask(mlp + "--data y.npy --feed y=y.npy --no_save");
}

TEST_F(Train, RefusesFlagsThatItWouldIgnore) {
  SaveRows("x.npy", 12);
  const std::string train = fmt::format("train {} --steps 2 --no_save ", kTinyMlp);
  const std::string real = train + "--data x.npy --feed y=x.npy ";
  EXPECT_TRUE(Contains(Refusal(real + "--warmup_steps 5", 2), "give --lr_warmup_steps"));
  Ask(real + "--warmup_steps 5 --lr_warmup_steps 5");
  Ask(real + "--profile_start_step 1");
  const Command::Ending benchmark = Run("shakedown " + train + "--warmup_steps 5");
  EXPECT_EQ(benchmark.status, 0);
  EXPECT_TRUE(Contains(benchmark.err, "give --lr_warmup_steps"));
  EXPECT_TRUE(Contains(Refusal(train + "--strategy dp=2 --strategy tp=2", 2), "--strategy"));
  EXPECT_TRUE(Contains(Refusal(train + "--yaml", 2), "not both"));
}

TEST_F(Train, CountsOnlyItsOwnOverflows) {
  const std::string train =
      fmt::format("train {} --allow_synthetic --strategy precision=", kTinyMlp);
  EXPECT_GT(Ask(train + "fp16 --loss_scale 1e9 --steps 40 --out first")["skipped_steps"], 5);
  EXPECT_EQ(
      Ask(train + "fp16 --params first/checkpoint-40 --steps 2 --out second")["skipped_steps"], 0);

  SaveRows("x.npy", 8, 200);
  SaveRows("y.npy", 8, 1e8);
  const std::string data = " --data x.npy --feed y=y.npy --out third --steps ";
  Ask(train + "fp32" + data + "2");
  EXPECT_TRUE(Contains(Ask(train + "fp16" + data + "42", 1).dump(), "all 40 step(s) overflowed"));
}

TEST_F(Train, ResumingKeepsTheUsersEditsToTheTokenizer) {
  CopyModel("llama", "llama");
  WriteFileAtomically(Path("llama/tokenizer_config.json"), "{}");
  const std::string train = "train --model ./llama --data llama/tokens.bin -b 2 --out run --steps ";
  fs::create_directories(Path("run/lost+found"));
  Ask(train + "1");
  WriteFileAtomically(Path("run/tokenizer_config.json"), "edited");
  Ask(train + "2");
  EXPECT_EQ(ReadFile(Path("run/tokenizer_config.json")), "edited");
}

TEST_F(Train, FailsIfEveryStepOverflows) {
  SaveRows("x.npy", 8, 200);
  SaveRows("y.npy", 8, 1e8);
  for (const char* strategy : {"dp=1", "dp=2,pp=2"}) {
    const std::string flags = fmt::format(
        "{} --data x.npy --feed y=y.npy --strategy precision=fp16,{}", kTinyMlp, strategy);
    const Json summary = Ask("train --steps 40 --out run " + flags, 1);
    EXPECT_TRUE(Contains(summary["error_message"].get<std::string>(), "all 40 step(s) overflowed"));
    EXPECT_FALSE(fs::exists(Path("run/model.safetensors")));
    Pack("trial", "--overwrite " + flags);
    const TrialResult trial = Replay("trial");
    EXPECT_TRUE(Failed(trial, ErrorType::kPreconditionNotMet, "all 30 step(s) overflowed"));
    EXPECT_EQ(trial.skipped_steps, 30);
  }

  const fs::path data = SharedPrograms().parent_path() / "cases/fp16_always_overflows";
  if (!fs::is_directory(data)) GTEST_SKIP() << data << " is absent";
  fs::create_directory_symlink(data, Path("case"));
  EXPECT_TRUE(Contains(Refusal("train -m mlp -l 2 -d 16 -b 8 --feed x=case/x.npy --feed "
                               "y=case/y.npy --strategy precision=fp16 --steps 200"),
                       "all 200 step(s) overflowed"));
}

}  // namespace
}  // namespace shakedown
