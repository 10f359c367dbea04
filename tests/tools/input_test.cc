#include "tests/support/command.h"
#include "tests/support/runner.h"
#include "tests/support/token_files.h"
#include "tuner/format/manifest.h"
#include "tuner/import/paddle/export.h"
#include "tuner/import/paddle/weight_file.h"
#include "tuner/pack/model_packer.h"

namespace shakedown {
namespace {

// What the commands read, and what `pack` may replace.
class Input : public CommandTest {
 protected:
  static std::string Gpt2(const std::string& more) { return fmt::format("{} {}", kTinyGpt2, more); }
  static std::string Mlp(const std::string& more) { return fmt::format("{} {}", kTinyMlp, more); }

  void Save(const fs::path& name, std::string_view bytes) const {
    fs::create_directories(FolderOf(Path(name)));
    WriteFileAtomically(Path(name), bytes);
  }

  std::vector<double> Losses(const std::string& flags) const {
    Pack("trial", "--overwrite " + flags);
    const TrialResult result = Replay("trial --profile_start_step 0 --profile_end_step 6");
    EXPECT_TRUE(Succeeded(result));
    return result.losses;
  }

  std::string Complaint(const std::string& line, int status) const {
    const Command::Ending ending = Run("shakedown " + line);
    EXPECT_EQ(ending.status, status) << line << "\n" << ending.err;
    return ending.err;
  }
  std::string Refusal(const std::string& flags, int status = 1) const {
    return Complaint("pack --out refused " + flags, status);
  }

  // For kTinyMlp, in the folder `params`.
  void SaveWeights() const {
    for (const int layer : {0, 1}) {
      Save(fmt::format("params/fc.{}.weight", layer),
           SerializeWeight(RandomTensor({DType::kFloat32, {8, 8}}, layer)));
      Save(fmt::format("params/fc.{}.bias", layer),
           SerializeWeight(RandomTensor({DType::kFloat32, {8}}, layer)));
    }
  }
};

TEST_F(Input, SeveralTokenFilesTrainAsTheirConcatenation) {
  const std::vector<double> numbers = Numbers(RandomTensor({DType::kInt64, {200}}, 0, 0, 37));
  const TokenIds ids(numbers.begin(), numbers.end());
  Save("all.bin", FlatTokens<uint16_t>(ids));
  Save("a.bin", LlmCTokens({ids.begin(), ids.begin() + 50}, 16));
  SaveNpy("b.npy", Tensor({DType::kInt32, {5, 10}}, {numbers.begin() + 50, numbers.begin() + 100}));
  Save("c.bin", FlatTokens<int32_t>({ids.begin() + 100, ids.end()}));
  Save("c.idx", MegatronIndex(100, 4, 4));
  const std::vector<double> whole = Losses(Gpt2("--data all.bin"));
  EXPECT_EQ(Losses(Gpt2("--data a.bin --data=b.npy c.bin")), whole);
  EXPECT_EQ(Losses("--data a.bin b.npy c.bin " + Gpt2("")), whole);
  fs::rename(Path("trial"), Path("saved"));
  for (const char* name : {"a.bin", "b.npy", "c.bin", "c.idx"}) fs::remove(Path(name));
  EXPECT_EQ(Losses("--model saved"), whole);
}

TEST_F(Input, SeveralArraysOfSamplesTrainAsTheirConcatenation) {
  const std::vector<double> x = Numbers(RandomTensor({DType::kFloat32, {12, 8}}, 0));
  SaveNpy("all.npy", Floats({12, 8}, x));
  SaveNpy("a.npy", Floats({5, 8}, {x.begin(), x.begin() + 40}));
  SaveNpy("b.npy", Floats({7, 8}, {x.begin() + 40, x.end()}));
  EXPECT_EQ(Losses(Mlp("--data a.npy b.npy")), Losses(Mlp("--data all.npy")));
}

TEST_F(Input, AClassifiersRowsOfTokensKeepTheirLabels) {
  SaveNpy("ids.npy", RandomTensor({DType::kInt64, {8, 5}}, 0, 0, 37));
  SaveNpy("labels.npy", RandomTensor({DType::kInt64, {8}}, 0, 0, 2));
  const std::string bert = "-m bert -l 1 -d 8 --vocab_size 37 -b 4 --feed labels=labels.npy ";
  EXPECT_EQ(Losses(bert + "-s 5 --data ids.npy"), Losses(bert + "-s 5 --feed input_ids=ids.npy"));
  EXPECT_TRUE(Contains(Refusal(bert + "-s 4 --data ids.npy"), "does not fit"));
}

TEST_F(Input, EveryRowOfTokensMeetsItsRowOfALabelsFile) {
  for (const int64_t rows : {4, 8, 16}) {
    SaveNpy("ids.npy", RandomTensor({DType::kInt64, {rows, 9}}, 0, 0, 37));
    SaveNpy("labels.npy", RandomTensor({DType::kInt64, {rows, 9}}, 1, 0, 37));
    const std::string gpt2 = Gpt2("--feed labels=labels.npy ");
    const std::vector<double> right = Losses(gpt2 + "--feed input_ids=ids.npy");
    EXPECT_EQ(Losses(gpt2 + "--data ids.npy"), right) << rows;
    EXPECT_TRUE(Close(Losses(gpt2 + "--data ids.npy --strategy pp=2"), right, 1e-5, 0)) << rows;
  }
  // No stage reads both files.
  SaveNpy("labels.npy", RandomTensor({DType::kInt64, {8, 9}}, 1, 0, 37));
  EXPECT_TRUE(Contains(Refusal(Gpt2("--feed labels=labels.npy --data ids.npy --strategy pp=2")),
                       "out of step"));
}

TEST_F(Input, AFileOfTheUsersIsNotReplacedByAResultOrALog) {
  Pack("trial", kTinyMlp);
  for (const std::string name : {"result.json", "rank.0.log"}) {
    for (const auto& [folder, line] : {std::pair("debug", "shakedown replay trial --out debug"),
                                       {"trial", "shakedown-trial --ctx_filename trial"}}) {
      const fs::path file = fs::path(folder) / name;
      Save(file, R"({"accuracy": 0.93})");
      const Command::Ending ending = Run(line);
      EXPECT_NE(ending.status, 0) << line;
      EXPECT_TRUE(Contains(ending.err, name + " is not a trial's"));
      EXPECT_EQ(ReadFile(Path(file)), R"({"accuracy": 0.93})");
      fs::remove(Path(file));
    }
  }
  EXPECT_TRUE(Succeeded(Replay("trial --out kept")));
  EXPECT_TRUE(Succeeded(Replay("trial --out kept")));
  Pack("kept", kTinyMlp);
  EXPECT_TRUE(fs::exists(Path("kept/result.json")));
}

// The sample was written when contexts of version 3 were new, and must open in every later release.
TEST_F(Input, AContextOfVersion3StillRuns) {
  const TrialResult result = Replay(TestFile("data/v3/trial").string() + kFewSteps);
  EXPECT_TRUE(Close(result.losses,
                    ParseResult(ReadFile(TestFile("data/v3/trial/result.json"))).losses, 1e-4));
}

TEST_F(Input, EveryCommandRefusesText) {
  Save("text.jsonl", "{\"text\": \"To be\"}\n");
  for (const char* command : {"pack --out o", "train", "tune --out o", "bench", "plan"}) {
    EXPECT_TRUE(Contains(Complaint(fmt::format("{} {}", command, Gpt2("--data text.jsonl")), 1),
                         "examples/tokenize_text.py"));
  }
}

TEST_F(Input, AMisnamedWeightFileIsRefusedAndASubsetIsNoted) {
  SaveWeights();
  Save("params/README", "mine");
  Save("params/fc.0.weight.moment1", ReadFile(Path("params/fc.0.weight")));
  EXPECT_EQ(Complaint("pack --out whole " + Mlp("--params params"), 0), "");
  for (const char* name : {"fc1.weight", "fc.1.weight.bin", "FC.1.weight", "linear_1.w_0"}) {
    fs::rename(Path("params/fc.1.weight"), Path("params") / name);
    const std::string refusal = Refusal(Mlp("--params params"));
    EXPECT_TRUE(Contains(refusal, name));
    EXPECT_TRUE(Contains(refusal, "fc.1.weight"));
    fs::rename(Path("params") / name, Path("params/fc.1.weight"));
  }
  fs::remove(Path("params/fc.1.weight"));
  EXPECT_TRUE(Contains(Complaint("pack --out part " + Mlp("--params params"), 0),
                       "start from random values: fc.1.weight"));
  fs::create_symlink("gone", Path("params/fc.1.weight"));
  EXPECT_TRUE(Contains(Refusal(Mlp("--params params")), "fc.1.weight"));
}

TEST_F(Input, GivenWeightsAreFineTunedAtALowerRate) {
  SaveWeights();
  const std::vector<double> gentle = Losses(Mlp("--params params --learning_rate 5e-5"));
  const std::vector<double> fast = Losses(Mlp("--params params --learning_rate 1e-3"));
  EXPECT_NE(fast, gentle);
  fs::rename(Path("trial"), Path("saved"));
  EXPECT_EQ(Losses(Mlp("--params params")), gentle);
  EXPECT_EQ(Losses("--model saved --optimizer adamw"), gentle);
  EXPECT_EQ(Losses("--model saved"), fast);
  EXPECT_EQ(Losses(Mlp("")), Losses(Mlp("--learning_rate 1e-3")));
}

TEST_F(Input, ACheckpointsRateAndScheduleDoNotOverrideTheFlags) {
  SaveWeights();
  const std::string flags = Mlp("--params params --learning_rate 0.01 --lr_decay_steps 9");
  const std::vector<double> asked = Losses(flags);
  Save("params/learning_rate", SerializeWeight(Floats({1}, {0.5})));
  Save("params/steps_taken", SerializeWeight(Floats({1}, {9})));
  EXPECT_EQ(Losses(flags), asked);
}

TEST_F(Input, AFlagThatWouldBeIgnoredIsRefused) {
  for (const auto& [flags, message] : std::map<std::string, std::string>{
           {Mlp("--heads 2"), "--heads would have no effect"},
           {"-m ffn --vocab_size 9", "--vocab_size would have no effect"},
           {Gpt2("--token_type uint16"), "--token_type would have no effect"},
           {Gpt2("--random_weights"), "--random_weights would have no effect"},
           {Mlp("--loss_scale 8 --strategy precision=bf16"), "--loss_scale would have no effect"},
           {Mlp("--strategy dp=2 --strategy zero=1"), "--strategy is given more than once"},
           {Mlp("--strategy ,"), "--strategy: its value is empty"},
           {Mlp("--params a --params b"), "--params: it is given twice"}}) {
    EXPECT_TRUE(Contains(Refusal(flags, 2), message));
    EXPECT_TRUE(Contains(Complaint("train " + flags, 2), message));
  }
  EXPECT_TRUE(
      Contains(Complaint("plan " + Mlp("--precision bf16 --loss_scale 8"), 2), "only fp16"));
  for (const char* flag : {"--strategy", "--data", "--params", "--out"}) {
    const Command::Ending ending =
        Command(Path(""), {"shakedown", "train", "-m", "mlp", flag, ""}).Wait();
    EXPECT_EQ(ending.status, 2);
    EXPECT_TRUE(Contains(ending.err, flag + std::string(": its value is empty")));
  }
}

TEST_F(Input, AFlagForTheOtherDeviceGetsANote) {
  Pack("trial", kTinyMlp);
  for (const std::string& line :
       {std::string("replay trial"), std::string("check trial"), "train --steps 2 " + Mlp(""),
        "bench --strategy dp=1 " + Mlp(""), "tune --out search -g 1 --max_trials 1 " + Mlp("")}) {
    const std::string complaint = Complaint(line + " --tf32 --no_graph --threads 1", 0);
    EXPECT_TRUE(Contains(complaint, "note: --tf32, --no_graph have no effect on the CPU")) << line;
  }
}

TEST_F(Input, CheckPointsOutFlagsThatNoProgramUses) {
  ProgramDesc desc = Export(Parse("feed %x: f32[1,2]  relu(X=%x) -> (Out=%y)"));
  for (VarDesc& var : desc.blocks[0].vars) var.dims = {-1, -1};
  Save("all/a.pdmodel", Serialize(desc));
  Save("all/b.pdmodel", Serialize(desc));
  EXPECT_EQ(Complaint("check all --static --shape x=2,3 --skip b.*", 0), "");
  const std::string notes =
      Complaint("check all --static --shape x=2,3 --shape z=1 --skip c.* --batch_size 2", 0);
  for (const char* flag : {"--shape z", "--skip c.*", "--batch_size"})
    EXPECT_TRUE(Contains(notes, flag + std::string(" applies to none")));
  EXPECT_TRUE(Contains(Complaint("check all --record --max_growth 5%", 2), "cannot go with"));
}

TEST_F(Input, SamplesLimitOnlySyntheticData) {
  SaveNpy("x.npy", RandomTensor({DType::kFloat32, {12, 8}}, 0));
  EXPECT_TRUE(Contains(Refusal(Mlp("--data x.npy --feed y=x.npy --samples 8")), "--samples"));
  EXPECT_TRUE(Contains(Complaint("pack --out trial " + Mlp("--data x.npy --samples 8"), 0),
                       "--samples limits only the synthetic y, and not x"));
  EXPECT_TRUE(Contains(Refusal(Mlp("--data x.npy --token_type uint16")), "--token_type"));
}

TEST_F(Input, OverwritingATrialKeepsTheUsersFiles) {
  SaveWeights();
  SaveNpy("x.npy", RandomTensor({DType::kFloat32, {12, 8}}, 0));
  // Release 0.1 wrote the same folder, without the manifest.
  for (const bool has_manifest : {true, false}) {
    fs::remove_all(Path("trial"));
    Pack("trial", Mlp("--params params --data x.npy --strategy pp=2"));
    if (!has_manifest) fs::remove(Path("trial") / Manifest::kFileName);
    const Strings theirs = {"weights/best.bin", "weights/old/fc.0.weight", "data/raw.csv",
                            "rank.1.log", "result.json"};
    for (const std::string& name : theirs) Save("trial/" + name, "mine");
    Pack("trial", Mlp("--overwrite"));
    for (const std::string& name : theirs) EXPECT_EQ(ReadFile(Path("trial") / name), "mine");
    for (const char* name :
         {"weights/fc.0.weight", "weights/fc.1.bias", "data/0_x.npy", "profile_ctx.1"})
      EXPECT_FALSE(fs::exists(Path("trial") / name)) << name;

    Save("trial/weights/fc.1.bias", "mine");
    const auto before = Snapshot(Path("trial"));
    EXPECT_TRUE(Contains(Complaint("pack --out trial " + Mlp("--overwrite --params params"), 1),
                         "weights/fc.1.bias exists already"));
    EXPECT_TRUE(Snapshot(Path("trial")) == before);
  }
}

TEST_F(Input, OverwritingAReleasedTrialRemovesItsResult) {
  fs::copy(TestFile("data/v2/trial"), Path("trial"), fs::copy_options::recursive);
  Save("trial/rank.1.log", "[rank 1] done\n");
  Pack("trial", Mlp("--overwrite"));
  EXPECT_EQ(Manifest(Path("trial")).names(), std::set<std::string>{"profile_ctx.0"});
  EXPECT_EQ(std::distance(fs::directory_iterator(Path("trial")), fs::directory_iterator()), 2);
}

TEST_F(Input, AChangedSearchDoesNotCopyItsDataAgain) {
  SaveNpy("x.npy", RandomTensor({DType::kFloat32, {12, 8}}, 0));
  for (const char* flags : {"--data x.npy", "--data x.npy -b 2"})
    Complaint("tune --out search -g 1 --max_trials 1 " + Mlp(flags), 0);
  std::vector<fs::path> trials(fs::directory_iterator(Path("search/trials")), {});
  std::erase_if(trials, [](const fs::path& path) { return !fs::is_directory(path); });
  ASSERT_GE(trials.size(), 2U);
  for (const fs::path& trial : trials)
    EXPECT_EQ(fs::hard_link_count(trial / "data/0_x.npy"), trials.size());
}

TEST_F(Input, TrialsThatShareAFolderKeepOneCopyOfEqualFiles) {
  SaveWeights();
  const auto pack = [&](const std::string& name, int64_t batch_size) {
    TrialDraft draft = DraftFromModel(
        {.spec = {.name = "mlp", .layers = 2, .dimension = 8, .batch_size = batch_size},
         .data = {Path("x.npy")}},
        {.params = Path("params")}, Ops());
    draft.shares_files_in = Path("trials");
    SaveTrial(draft, Path("trials") / name, false, Ops());
    EXPECT_EQ(ReadFile(Path("trials") / name / "data/0_x.npy"), ReadFile(Path("x.npy")));
    return fs::hard_link_count(Path("trials") / name / "data/0_x.npy");
  };
  SaveNpy("x.npy", RandomTensor({DType::kFloat32, {12, 8}}, 0));
  EXPECT_EQ(pack("a", 2), 1U);
  EXPECT_EQ(pack("b", 4), 2U);
  // Neither its size nor its time shows that it changed.
  const auto time = fs::last_write_time(Path("x.npy"));
  SaveNpy("x.npy", RandomTensor({DType::kFloat32, {12, 8}}, 1));
  fs::last_write_time(Path("x.npy"), time);
  EXPECT_EQ(pack("c", 4), 1U);
  EXPECT_EQ(fs::hard_link_count(Path("trials/c/weights/fc.0.weight")), 3U);
  EXPECT_EQ(fs::hard_link_count(Path("x.npy")), 1U);
}

}  // namespace
}  // namespace shakedown
