#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "ops/op_table.h"
#include "tests/support/command.h"
#include "tuner/cost/hardware.h"
#include "tuner/format/context.h"
#include "tuner/import/hugging_face/safetensors.h"
#include "tuner/import/load_context.h"
#include "tuner/import/paddle/program_desc.h"
#include "tuner/import/paddle/weight_file.h"

namespace shakedown {
namespace {

class HostileFiles : public CommandTest {
 protected:
  HostileFiles() {
    SaveNpy("x.npy", RandomTensor({DType::kFloat32, {4, 8}}, 0));
    Pack("trial", kTinyMlp + std::string(" --data x.npy"));
    fs::create_directory(Path("outside"));
    WriteFileAtomically(Path("outside/precious"), "mine");
  }

  void Edit(const std::function<void(TrialContext&)>& edit) const {
    TrialContext context = LoadContext(Path("trial/profile_ctx.0"));
    edit(context);
    WriteFileAtomically(Path("trial/profile_ctx.0"), Serialize(context));
  }

  TrialResult RunInPlace() const {
    Run("shakedown-trial --ctx_filename trial");
    EXPECT_EQ(Snapshot(Path("outside")),
              (std::map<std::string, std::string>{{"precious", "mine"}}));
    return ResultIn("trial");
  }
};

TEST_F(HostileFiles, AContextWritesNothingOutsideItsFolder) {
  for (const char* name : {"rank.0.log", "result.json"})
    fs::create_symlink("../outside/precious", Path("trial") / name);
  EXPECT_TRUE(Succeeded(RunInPlace()));

  fs::create_directory_symlink("../outside", Path("trial/door"));
  Edit([](TrialContext& context) { context.result_file = "door/precious"; });
  EXPECT_TRUE(Failed(RunInPlace(), ErrorType::kPermissionDenied, "leads out of its folder"));
  for (const fs::path& name : {fs::path("../outside/precious"), Path("outside/precious")}) {
    Edit([&](TrialContext& context) { context.result_file = name; });
    EXPECT_TRUE(Failed(RunInPlace(), ErrorType::kInvalidArgument, "does not name a file inside"));
  }

  Edit([](TrialContext& context) { context.result_file = kDefaultResultFile; });
  fs::create_directory_symlink("../outside", Path("trial/.result.json.run"));
  EXPECT_TRUE(Contains(Run("shakedown-trial --ctx_filename trial").err, "is a link"));
  EXPECT_EQ(ReadFile(Path("outside/precious")), "mine");
}

TEST_F(HostileFiles, ARankThatFailsWhileItJoinsLeavesNoFolder) {
  fs::create_directory(Path("trial/taken"));
  EXPECT_TRUE(
      Contains(Run("shakedown-trial --ctx_filename trial --result_filename trial/taken").err,
               "cannot be the result"));
  EXPECT_FALSE(fs::exists(Path("trial/.taken.run")));
}

TEST_F(HostileFiles, AContextReadsOutsideItsFolderOnlyWhenTold) {
  const TrialResult copied = Replay("trial");
  fs::remove(Path("trial/data/0_x.npy"));
  fs::create_symlink(Path("x.npy"), Path("trial/data/0_x.npy"));
  EXPECT_TRUE(Failed(Replay("trial"), ErrorType::kPermissionDenied, "--follow_links"));
  EXPECT_TRUE(Contains(Run("shakedown pack --out copy --model trial").err, "leads out"));
  EXPECT_EQ(Replay("trial --follow_links").losses, copied.losses);
}

TEST_F(HostileFiles, PackingOverATrialLeavesWhatItsLinksLeadTo) {
  fs::rename(Path("trial/data"), Path("shared"));
  fs::create_directory_symlink("../shared", Path("trial/data"));
  const auto before = Snapshot(Path("shared"));
  SaveNpy("x.npy", RandomTensor({DType::kFloat32, {8, 8}}, 1));
  EXPECT_TRUE(Contains(
      Run(fmt::format("shakedown pack --out trial {} --data x.npy --overwrite", kTinyMlp)).err,
      "trial/data exists already"));
  Pack("trial", kTinyMlp + std::string(" --overwrite"));
  EXPECT_TRUE(Snapshot(Path("shared")) == before);
  EXPECT_TRUE(Succeeded(Replay("trial")));
}

TEST(Limits, NumbersThatDoNotFitAreRefused) {
  EXPECT_EQ(Hardware::Parse(R"({"like": "a100-80gb", "memory_bytes": 4e10})").memory_bytes, 4e10);
  EXPECT_ERROR(kInvalidArgument, "too large",
               Hardware::Parse(R"({"like": "a100-80gb", "memory_bytes": 1e300})"));
  std::string weights = SerializeWeight(Tensor({DType::kBool, {2}}, {0, 1}));
  EXPECT_EQ(ParseWeights(weights).size(), 1U);
  weights.back() = 2;
  EXPECT_ERROR(kInvalidArgument, "neither 0 nor 1", ParseWeights(weights));
}

TEST(Limits, AProgramOfTooManyOpsIsRefusedBeforeItIsParsed) {
  std::string ops;
  for (int i = 0; i < 1 << 21; ++i) ops.append("\x22\x00", 2);
  // One block of 4 MiB.
  EXPECT_ERROR(kInvalidArgument, "more than the limit of 2000000 ops",
               ParseProgramDesc("\x0a\x80\x80\x80\x02" + ops));
}

TEST(Limits, JsonThatNestsDeeplyOrIsHugeIsRefused) {
  const std::string deep =
      R"({"name": )" + std::string(200'000, '[') + std::string(200'000, ']') + "}";
  EXPECT_ERROR(kInvalidArgument, "nests deeper", Hardware::Parse(deep));
  EXPECT_ERROR(kInvalidArgument, "nests deeper", ParseResult(deep));
  const ScratchFolder folder;
  const fs::path file = folder.path() / "model.safetensors.index.json";
  WriteFileAtomically(file, deep);
  EXPECT_ERROR(kInvalidArgument, "nests deeper", OpenSafetensors(file));
  fs::resize_file(file, int64_t{1} << 36);
  EXPECT_ERROR(kInvalidArgument, "larger than the limit", OpenSafetensors(file));
  EXPECT_ERROR(kInvalidArgument, "larger than the limit", Hardware::Load(file));
  const std::string brackets = "\\\"" + std::string(200, '[');
  EXPECT_EQ(Hardware::Parse(R"({"like": "a100-80gb", "name": ")" + brackets + "\"}").name.size(),
            201U);
}

using SavedFiles = CommandTest;

TEST_F(SavedFiles, GiveTheCleanFilesResultInAnyLocale) {
  const auto plan = [&](const std::string& folder, const std::string& start,
                        const std::string& end) {
    fs::create_directory(Path(folder));
    WriteFileAtomically(Path(folder) / "config.json",
                        start + R"({"model_type": "gpt2", "n_layer": 1, "n_embd": 8, "n_head": 2,
                        "n_positions": 8, "vocab_size": 11, "resid_pdrop": 0.25)" +
                            end);
    WriteFileAtomically(Path(folder) / "gpu.json",
                        start + R"({"like": "h100-80gb", "attention_share": 0.5)" + end);
    return Command(Path(""), {"shakedown", "plan", "--json", "--model", folder, "--strategy=dp=2",
                              "--hardware", folder + "/gpu.json"})
        .Wait();
  };
  const Command::Ending clean = plan("clean", "", "}");
  ASSERT_EQ(clean.status, 0) << clean.err;
  for (const char* locale : {"C", "de_DE.UTF-8", "no such locale"}) {
    SetVariable("LC_ALL", locale);
    EXPECT_EQ(
        plan("modèles à moi", "\xEF\xBB\xBF\r\n", ",\r\n\"n_inner\": null,\r\n\"note\": [1]}\r\n")
            .out,
        clean.out);
  }
  EXPECT_TRUE(Contains(plan("wide", "\xFF\xFE", "}").err, "saved as UTF-16"));
}

TEST(ScratchFolders, OfAKilledProcessGoWithTheNextAndNoOtherDoes) {
  const ScratchFolder parent;
  const ScratchFolder live(parent.path());
  fs::create_directory(parent.path() / "shakedown-master");
  const auto count = [&] { return std::distance(fs::directory_iterator(parent.path()), {}); };
  const pid_t child = fork();
  if (child == 0) {
    ScratchFolder kept(parent.path());
    kept.Keep();
    const ScratchFolder abandoned(parent.path());
    raise(SIGKILL);
  }
  waitpid(child, nullptr, 0);
  EXPECT_EQ(count(), 4);
  { const ScratchFolder next(parent.path()); }
  EXPECT_EQ(count(), 3);
  EXPECT_TRUE(fs::exists(live.path()) && fs::exists(parent.path() / "shakedown-master"));
}

}  // namespace
}  // namespace shakedown
