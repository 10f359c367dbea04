#include <csignal>
#include <nlohmann/json.hpp>

#include "tests/support/assertions.h"
#include "tests/support/command.h"
#include "tests/support/runner.h"
#include "tools/cli/flags.h"
#include "tuner/import/paddle/export.h"

namespace shakedown {
namespace {

using Json = nlohmann::json;

class Commands : public CommandTest {
 protected:
  void Record(const std::string& flags) const {
    Run("shakedown-trial --rank 0 --device_id 0 --ctx_filename trial/profile_ctx.0 " + flags);
  }
  Json Recurrence(const std::string& flags) const {
    return Json::parse(Run("shakedown replay trial --json " + flags).out)["replay"];
  }
  void ExpectRefusal(const std::string& flags, int status, std::string_view message) const {
    const Command::Ending ending = Run("shakedown pack --json --out refused " + flags);
    EXPECT_EQ(ending.status, status) << flags;
    EXPECT_TRUE(Contains(Json::parse(ending.out)["error_message"].get<std::string>(), message));
    EXPECT_FALSE(fs::exists(Path("refused")));
  }
};

TEST_F(Commands, ReplayLeavesAMovedReadOnlyTrialUntouched) {
  SaveNpy("x.npy", RandomTensor({DType::kFloat32, {12, 8}}, 0));
  Pack("trial", kTinyMlp + std::string(" --data x.npy"));
  Record(kFewSteps);
  fs::remove(Path("x.npy"));
  const fs::path moved = Path("la nuit dernière");
  fs::rename(Path("trial"), moved);
  const auto before = Snapshot(moved);
  fs::permissions(moved, fs::perms::owner_read | fs::perms::owner_exec);

  for (const fs::path& path : {moved, moved / "profile_ctx.0"}) {
    const Command::Ending ending =
        Command(Path(""), {"shakedown", "replay", path, "--out", "kept"}, true).Wait();
    EXPECT_EQ(ending.status, 0) << ending.err;
    EXPECT_TRUE(Contains(
        ending.out,
        "The recorded outcome recurred: both runs succeeded, and their losses agree up to step 3"));
  }
  // Running in place is refused, so the folder really was read-only.
  const Strings in_place = {"shakedown-trial", "--ctx_filename", moved / "profile_ctx.0"};
  EXPECT_TRUE(Contains(Command(Path(""), in_place, true).Wait().err, "PermissionDeniedError"));
  fs::permissions(moved, fs::perms::owner_all);
  EXPECT_EQ(Command(Path(""), {"shakedown", "replay", moved, "--out", moved / "."}).Wait().status,
            1);
  EXPECT_TRUE(Snapshot(moved) == before);
  EXPECT_TRUE(Succeeded(ResultIn("kept")));
  EXPECT_TRUE(fs::exists(Path("kept/rank.0.log")));
}

TEST_F(Commands, NoOutputReplacesAFileOfTheTrial) {
  SaveNpy("x.npy", RandomTensor({DType::kFloat32, {12, 8}}, 0));
  Pack("trial", kTinyMlp + std::string(" --data x.npy"));
  Pack("other", kTinyMlp);
  Record(kFewSteps);
  const auto before = Snapshot(Path(""));
  for (const char* flags : {"--trace trial/result.json", "--progress trial/data/0_x.npy",
                            "--fetch x=trial/rank.0.log", "--out other"}) {
    EXPECT_TRUE(
        Failed(Replay(std::string("trial ") + flags), ErrorType::kInvalidArgument, "saved trial"))
        << flags;
  }
  EXPECT_TRUE(Snapshot(Path("")) == before);
  Record("--progress trial/data/0_x.npy");
  EXPECT_TRUE(Failed(ResultIn("trial"), ErrorType::kInvalidArgument, "saved trial"));
  EXPECT_EQ(ReadFile(Path("trial/data/0_x.npy")), ReadFile(Path("x.npy")));
}

TEST_F(Commands, OneInputsBatchIsEveryInputsBatch) {
  ProgramDesc desc =
      Export(Parse("feed %x: f32[1,2]  feed %y: f32[1,2]  sum(X=[%x, %y]) -> (Out=%z)"));
  for (VarDesc& var : desc.blocks[0].vars) var.dims[0] = -1;
  WriteFileAtomically(Path("main"), Serialize(desc));
  SaveNpy("y.npy", RandomTensor({DType::kFloat32, {5, 2}}, 0));
  for (const char* flags : {"--feed y=y.npy", "--shape y=5,2"}) {
    Pack("trial", std::string("--overwrite --main main ") + flags);
    EXPECT_EQ(Replay("trial").batch_size, 5);
  }
  EXPECT_FALSE(fs::exists(Path("trial/data/1_y.npy")));
}

TEST_F(Commands, ReplaySaysWhetherTheOutcomeRecurred) {
  Pack("trial", kTinyMlp);
  EXPECT_TRUE(Recurrence("")["recurred"].is_null());
  Record("--memory_limit 16B");
  EXPECT_EQ(Recurrence("")["recurred"], false);
  EXPECT_TRUE(Contains(Recurrence("")["explanation"].get<std::string>(),
                       "--memory_limit=16 (see --as_recorded)"));
  EXPECT_EQ(Recurrence("--as_recorded")["recurred"], true);
  EXPECT_EQ(Recurrence("--as_recorded --memory_limit 1GB")["recurred"], false);

  Record("");
  const std::string result = ReadFile(Path("trial/result.json"));
  Pack("trial", kTinyMlp + std::string(" --seed 1 --overwrite"));
  WriteFileAtomically(Path("trial/result.json"), result);
  EXPECT_TRUE(Contains(Recurrence("")["explanation"].get<std::string>(),
                       "did not recur: both runs succeeded, but the loss of step 0"));
  // As an editor on Windows would save it.
  WriteFileAtomically(Path("trial/result.json"), "\xEF\xBB\xBF" + result + "\r\n");
  EXPECT_EQ(Recurrence("")["recurred"], false);
  WriteFileAtomically(Path("trial/result.json"), result.substr(0, 50));
  EXPECT_TRUE(Contains(Recurrence("")["explanation"].get<std::string>(), "cannot be read"));
}

TEST_F(Commands, ReplayOfAnyOneContextRunsAllRanks) {
  Pack("trial", kTinyMlp + std::string(" -g 2"));
  EXPECT_EQ(Replay("trial/profile_ctx.1").rank_mean_step_seconds.size(), 2U);
  fs::remove(Path("trial/profile_ctx.1"));
  EXPECT_TRUE(Failed(Replay("trial"), ErrorType::kNotFound, "profile_ctx.1"));
  EXPECT_TRUE(Failed(Replay("nowhere"), ErrorType::kNotFound, "nowhere"));
}

TEST_F(Commands, NoRankOutlivesAReplay) {
  Pack("trial", kTinyGpt2 + std::string(" --strategy dp=2 --learning_rate 0"));
  for (const int signal : {SIGINT, SIGKILL}) {
    fs::remove(Path("steps"));
    Command replay(Path(""), Words("shakedown replay trial --out kept --json --progress steps "
                                   "--profile_end_step 10000000"));
    Await([&] { return fs::exists(Path("steps")) && fs::file_size(Path("steps")) > 0; });
    const pid_t supervisor = AwaitChildOf(replay.pid());
    const pid_t worker = AwaitChildOf(supervisor);
    kill(replay.pid(), signal);
    EXPECT_EQ(replay.Wait().status, signal == SIGINT ? 1 : -SIGKILL);
    Await([&] { return !IsRunning(supervisor) && !IsRunning(worker); });
    EXPECT_TRUE(Failed(ResultIn("kept"), ErrorType::kFatal, "stopped by SIG"));
  }
}

TEST_F(Commands, InspectShowsTheProgramGroupsDataAndPlan) {
  Pack("trial", kTinyGpt2 + std::string(" --strategy dp=2"));
  const Command::Ending ending = Run("shakedown inspect trial/profile_ctx.1");
  EXPECT_EQ(ending.status, 0);
  for (const char* part : {"scaled_dot_product_attention(", "ring_id 0: ranks 0, 1",
                           "input_ids: i64[4,9], part 1 of 2", "Memory plan"}) {
    EXPECT_TRUE(Contains(ending.out, part));
  }
  const std::string text = Json::parse(Run("shakedown inspect trial --json").out)["main_program"];
  EXPECT_EQ(ToText(Parse(text)), text);
}

TEST_F(Commands, PackReplacesATrialOnlyWhenTold) {
  Pack("trial", kTinyMlp + std::string(" --strategy dp=2"));
  WriteFileAtomically(Path("trial/notes.txt"), "mine");
  const auto before = Snapshot(Path("trial"));
  EXPECT_TRUE(Contains(Run("shakedown pack --out trial --model mlp").err, "AlreadyExistsError"));
  EXPECT_EQ(Run("shakedown pack --out trial --overwrite --model mlp --data absent.npy").status, 1);
  EXPECT_TRUE(Snapshot(Path("trial")) == before);
  Pack("trial", kTinyMlp + std::string(" --overwrite"));
  EXPECT_FALSE(fs::exists(Path("trial/profile_ctx.1")));
  EXPECT_EQ(ReadFile(Path("trial/notes.txt")), "mine");
}

TEST_F(Commands, PackNamesWhatIsWrong) {
  ExpectRefusal("", 2, "give --model or --main");
  ExpectRefusal("--model gtp2", 2, "'gtp2' is not one of mlp, ffn, gpt2");
  ExpectRefusal("--model mlp --layers 0", 2, "--layers: it must be at least 1");
  ExpectRefusal("--model mlp --loss x", 2, "--loss cannot go with --model");
  ExpectRefusal("--model mlp --strategy dp=2 --devices 4", 2,
                "needs 2 rank(s), but --devices is 4");
  ExpectRefusal("--model mlp --strategy dp=3", 1, "batch size 8 is not divisible by dp 3");
  ExpectRefusal("--model gpt2 --heads 5", 1, "dimension 768 is not divisible by 5 heads");
  ExpectRefusal("--model mlp --feed z=z.npy", 1, "no input z; it reads x, y");
  SaveNpy("x.npy", Floats({1, 3}, {1, 2, 3}));
  ExpectRefusal("--model mlp --data x.npy", 1, "x.npy has shape [1,3], which does not fit");
  ExpectRefusal(kTinyGpt2 + std::string(" --data x.npy"), 1, "does not hold integers");
  ExpectRefusal("--main x.npy", 1, "x.npy: not a Paddle ProgramDesc");
}

TEST_F(Commands, DynamicDimensionsComeFromTheFeedTheShapeOrTheBatchSize) {
  ProgramDesc desc = Export(Parse(R"(feed %ids: i64[1,1]  param %table: f32[5,2]
      reshape2(X=%ids) {shape=[-1]} -> (Out=%flat)  lookup_table_v2(Ids=%flat, W=%table) -> (Out=%rows))"));
  std::ranges::find(desc.blocks[0].vars, "ids", &VarDesc::name)->dims = {-1, -1};
  WriteFileAtomically(Path("main"), Serialize(desc));
  SaveNpy("ids.npy", RandomTensor({DType::kInt32, {6, 7}}, 0, 0, 5));
  const auto ids_with = [&](const std::string& flags) {
    Pack("trial", "--overwrite --main main " + flags);
    EXPECT_TRUE(Succeeded(Replay("trial --fetch ids=seen.npy")));
    return LoadNpy("seen.npy");
  };
  EXPECT_EQ(ids_with("--feed ids=ids.npy"), LoadNpy("ids.npy"));
  EXPECT_EQ(ids_with("--feed ids=ids.npy --batch_size 2").size(), 14U);
  // Synthetic ids cover the table that they index, and no more.
  const std::vector<double> synthetic = ids_with("--shape ids=3,100");
  EXPECT_EQ(synthetic.size(), 300U);
  EXPECT_EQ(std::ranges::max(synthetic), 4);
  ExpectRefusal("--main main", 1, "give its sizes with --shape ids=");
  ExpectRefusal("--main main --shape ids=3,100 --loss rows", 1, "the loss rows must be one number");
  ExpectRefusal("--main main --shape ids=3,100 --loss absent", 1, "no variable absent");
}

TEST_F(Commands, TokenFilesOfEitherWidthTrainAlike) {
  const std::vector<double> tokens = Numbers(RandomTensor({DType::kInt64, {400}}, 0, 0, 37));
  const auto losses = [&](auto zero, const char* flags) {
    const std::vector<decltype(zero)> saved(tokens.begin(), tokens.end());
    WriteFileAtomically(Path("train.bin"),
                        {reinterpret_cast<const char*>(saved.data()), saved.size() * sizeof zero});
    Pack("trial", kTinyGpt2 + std::string(" --overwrite --data train.bin") + flags);
    return Replay("trial").losses;
  };
  EXPECT_TRUE(Close(losses(uint32_t{}, " --token_type uint32"), losses(uint16_t{}, ""), 0));
  const std::vector<int64_t> wide(tokens.begin(), tokens.end());
  WriteFileAtomically(Path("train.bin"),
                      {reinterpret_cast<const char*>(wide.data()), wide.size() * 8});
  ExpectRefusal(kTinyGpt2 + std::string(" --data train.bin"), 1, "looks like 64-bit tokens");
}

TEST_F(Commands, HelpAndUsage) {
  for (const char* line : {"shakedown", "shakedown pack", "shakedown replay", "shakedown inspect",
                           "shakedown profile", "shakedown-trial"}) {
    const Command::Ending help = Run(line + std::string(" --help"));
    EXPECT_EQ(help.status, 0);
    EXPECT_TRUE(Contains(help.out, "Usage: " + std::string(line)));
    EXPECT_EQ(Run(line).status, 2) << line;
    EXPECT_EQ(Run(line + std::string(" --nonsense")).status, 2) << line;
  }
}

TEST_F(Commands, ASlipGetsASuggestion) {
  const std::map<std::string, std::string> meant = {
      {"shakedown tnue", "tune"},
      {"shakedown plan --modle mlp", "--model"},
      {"shakedown plan --model mlp --batch-sise=4", "--batch_size"},
      {"shakedown plan --model gtp2", "gpt2"},
      {"shakedown plan --model mlp --strategy zer0=1", "zero"},
      {"shakedown plan --model mlp --strategy precision=bf17", "bf16"},
      {"shakedown plan --model mlp --space microbatch=1", "micro_batch"},
      {"shakedown plan --model mlp --hardware h100", "h100-80gb"},
      {"shakedown doctor --device gpu", "cuda"},
      {"shakedown train --model mlp --lr=0.1", "--learning_rate"},
      {"shakedown-trial --ctx_file x", "--ctx_filename"}};
  for (const auto& [line, name] : meant)
    EXPECT_TRUE(Contains(Run(line).err, "did you mean " + name + "?")) << line;
}

TEST_F(Commands, AFailureSaysWhatToDoNext) {
  EXPECT_TRUE(Contains(Run("shakedown plan --model mlp --space Precision=bf16").err,
                       "give it with --precision"));
  Pack("trial", kTinyMlp);
  EXPECT_TRUE(Contains(Run("shakedown replay trial --memory_limit 16B").out, "`shakedown plan`"));
  EXPECT_TRUE(Contains(Run("shakedown replay trial --as_recorded").err, "leave the flag out"));
  EXPECT_TRUE(Contains(Run("shakedown plan --model mlp -g 8 --strategy tp=2").err, "dp=4 would"));
  EXPECT_FALSE(Contains(Run("shakedown plan --model confg.json").err, "Hub"));
  ASSERT_EQ(Run(fmt::format("shakedown tune {} -g 1 --max_trials 2 --out search", kTinyMlp)).status,
            0);
  EXPECT_TRUE(Contains(Run("shakedown profile search").err, "one of the folders in search/trials"));
  bool recurred = false;
  for (const fs::path& trial : fs::directory_iterator(Path("search/trials")))
    recurred |= Contains(Run(fmt::format("shakedown replay {} --as_recorded", trial.string())).out,
                         "recurred");
  EXPECT_TRUE(recurred);
}

TEST(Flags, SizesTakeUnits) {
  const std::map<std::string, int64_t> sizes = {{"16B", 16},
                                                {"4096", 4096},
                                                {"512MiB", 512 << 20},
                                                {"80GB", 80'000'000'000},
                                                {"1.5 kib", 1536}};
  for (const auto& [text, bytes] : sizes) EXPECT_EQ(ByteSize(text), bytes);
  for (const char* text : {"", "GB", "-1GB", "0", "12 parsecs", "1,5GB", "80G", "1e30B"}) {
    EXPECT_ERROR(kInvalidArgument, "not a size", ByteSize(text));
  }
}

TEST(Flags, ACommandIsQuotedForTheShell) {
  EXPECT_EQ(ShellCommand({"a", "--b=c/d.e", "two words", "it's $(x)", ""}),
            R"(a --b=c/d.e 'two words' 'it'\''s $(x)' '')");
}

}  // namespace
}  // namespace shakedown
