#include <algorithm>
#include <cmath>
#include <thread>

#include "tests/support/command.h"
#include "tuner/format/context.h"
#include "tuner/import/load_context.h"

namespace shakedown {
namespace {

// Loads each rank's context with stand-ins for its classes, runs an edit, and writes it back.
constexpr const char* kEditContexts = R"(
import glob, os, pickle, sys
class Plain: pass
class Reader(pickle.Unpickler):
    def find_class(self, module, name): return Plain
class Command:
    def __reduce__(self): return os.system, ("touch ran",)
for file in glob.glob("trial/profile_ctx.*"):
    context = Reader(open(file, "rb")).load()
    environment, dataset = context["distributed_env"], context["dataset"]
    exec(sys.argv[1])
    pickle.dump(context, open(file, "wb"), 4)
)";

// On contexts that Paddle's tuner wrote, for models with 32 classes and a batch of 8.
class PaddleTuner : public CommandTest {
 protected:
  void Copy(const std::string& sample) const {
    fs::remove_all(Path("trial"));
    fs::copy(RecordFile("paddle_tuner") / sample, Path("trial"));
  }

  // As Paddle's tuner starts its own runner.
  std::unique_ptr<Command> Start(int rank, const std::string& flags = kFewSteps) {
    SetVariable("PADDLE_TRAINER_ID", std::to_string(rank));
    SetVariable("PADDLE_TRAINERS_NUM", std::to_string(CountContexts(Path("trial"))));
    return std::make_unique<Command>(
        Path(""),
        Words(fmt::format(
            "shakedown-trial --rank {0} --device_id {0} --ctx_filename trial/profile_ctx.{0}{1}",
            rank, flags)));
  }

  TrialResult RunRanks(const std::string& flags = kFewSteps) {
    std::vector<std::unique_ptr<Command>> ranks(CountContexts(Path("trial")));
    for (int rank = 0; rank < std::ssize(ranks); ++rank) ranks[rank] = Start(rank, flags);
    for (const auto& rank : ranks) rank->Wait();
    return ResultIn("trial");
  }
};

class EditedPaddleContext : public PaddleTuner {
 protected:
  void SetUp() override {
    if (!fs::exists("/usr/bin/python3")) GTEST_SKIP() << "there is no Python";
  }

  void Edit(const std::string& statement, const std::string& sample = "2.6/mlp-serial") const {
    Copy(sample);
    const auto ending =
        Command(Path(""), {"/usr/bin/python3", "-c", kEditContexts, statement}).Wait();
    ASSERT_EQ(ending.status, 0) << ending.err;
  }
};

TEST_F(PaddleTuner, ItsContextsRunUnderItsFlags) {
  for (const char* sample : {"2.6/mlp-serial", "2.6/mlp-pp", "2.6/mlp-sharding3", "2.6/gpt-all",
                             "3/mlp-dp", "3/gpt-tp"}) {
    SCOPED_TRACE(sample);
    Copy(sample);
    const TrialResult result = RunRanks();
    ASSERT_TRUE(Succeeded(result));
    // New weights guess about evenly. In the pipeline only one rank has the loss.
    EXPECT_TRUE(Close(result.losses, std::vector<double>(4, std::log(32)), 0.3));
    EXPECT_EQ(result.step_seconds.size(), 3);
    EXPECT_EQ(std::ranges::count(result.synthetic_inputs, "label0"), 1);
    EXPECT_FALSE(result.synthetic_weights);
    EXPECT_TRUE(
        Contains(Run("shakedown replay trial" + std::string(kFewSteps)).out, "outcome recurred"));
  }
}

TEST_F(PaddleTuner, ItsGptTrainsWithFusedAttention) {
  for (const char* sample : {"2.6/gpt-all", "3/gpt-tp"}) {
    Copy(sample);
    const std::string step = Run("shakedown inspect trial/profile_ctx.0 --fused").out;
    EXPECT_TRUE(Contains(step, "scaled_dot_product_attention_grad("));
    EXPECT_FALSE(Contains(step, " softmax(")) << sample;
  }
}

TEST_F(PaddleTuner, ARankTakesItsShareOfWhatOneStepReads) {
  const auto context_of = [](const char* name) {
    return LoadContext(RecordFile("paddle_tuner") / name);
  };
  const TrialContext replica = context_of("3/mlp-dp/profile_ctx.1");
  EXPECT_EQ(Describe(replica.dataset.fields.at(0)), "input0: f32[8,16], part 1 of 2, synthetic");
  EXPECT_EQ(replica.dataset.batch_size, 8);
  // Gradient merge spreads a batch over two steps.
  EXPECT_EQ(context_of("2.6/gpt-all/profile_ctx.0").dataset.batch_size, 4);
  EXPECT_EQ(context_of("3/gpt-tp/profile_ctx.1").dataset.fields.at(0).parts, 1);
  EXPECT_EQ(context_of("2.6/mlp-pp/profile_ctx.0").loss_variable, "");
  EXPECT_NE(context_of("2.6/mlp-pp/profile_ctx.1").loss_variable, "");

  Copy("2.6/mlp-pp");
  const std::string shown = Run("shakedown inspect trial/profile_ctx.1").out;
  EXPECT_TRUE(Contains(shown, "ring_id 13: ranks 1, 0"));
  EXPECT_TRUE(Contains(shown, "label0: i64[8,1], synthetic in [0, 32)"));
}

TEST_F(PaddleTuner, ItsDefaultWindowIsRefused) {
  Copy("3/mlp-dp");
  EXPECT_TRUE(Failed(RunRanks(" --profile_start_step 1 --profile_end_step 1"),
                     ErrorType::kInvalidArgument, "strategy.tuning.profile_end_step"));
}

TEST_F(PaddleTuner, ARankWhoseTunerIsSlowLearnsThatAnotherRanOutOfMemory) {
  Copy("3/mlp-dp");
  const auto first = Start(0, kFewSteps + std::string(" --memory_limit 16B"));
  // Longer than other launchers are waited for.
  std::this_thread::sleep_for(std::chrono::milliseconds(2500));
  EXPECT_EQ(Start(1)->Wait().status, 1);
  EXPECT_EQ(first->Wait().status, 1);
  EXPECT_TRUE(Failed(ResultIn("trial"), ErrorType::kResourceExhausted, "--memory_limit"));
}

TEST_F(EditedPaddleContext, NothingThatItNamesIsRun) {
  Edit("dataset.extra = Command()");
  ASSERT_TRUE(Contains(ReadFile(Path("trial/profile_ctx.0")), "system"));
  EXPECT_TRUE(Succeeded(RunRanks()));
  Edit("context['main_program_decs'] = Command()");
  EXPECT_TRUE(Failed(RunRanks(), ErrorType::kInvalidArgument,
                     "main_program_decs: expected bytes, but found an object"));
  Edit("context = Command()");
  EXPECT_TRUE(Failed(RunRanks(), ErrorType::kInvalidArgument, "not a context of Paddle's tuner"));
  EXPECT_FALSE(fs::exists(Path("ran")));
}

TEST_F(EditedPaddleContext, AFaultyEntryIsNamed) {
  const std::map<std::string, std::string> messages = {
      {"del context['group_map']", "group_map is missing"},
      {"del dataset.input_names", "dataset: input_names is missing"},
      {"dataset.dp_rank = [0]", "2 input_names, but 2 of dp_world_size and 1 of dp_rank"},
      {"environment._rank = 1", "no rank 1 among 1"},
      {"context['group_map'][12] = [0, 1]", "lists rank 1"},
      {"context['group_map'] = dict.fromkeys(range(3000), [0] * 3000)", "past the limit"}};
  for (const auto& [statement, message] : messages) {
    Edit(statement);
    EXPECT_TRUE(Failed(RunRanks(), ErrorType::kInvalidArgument, message));
  }
}

TEST_F(EditedPaddleContext, OneMadeForAGpuRunsOnTheCpuOnlyWhenAsked) {
  Edit("environment._device_id = 0");
  EXPECT_TRUE(Failed(RunRanks(), ErrorType::kUnavailable, "made for a GPU"));
  EXPECT_TRUE(Succeeded(RunRanks(kFewSteps + std::string(" --device cpu"))));
}

TEST_F(EditedPaddleContext, RingIdsAreEachRanksOwn) {
  Copy("2.6/mlp-pp");
  const TrialResult plain = RunRanks();
  // Rank 1 has a group more, and one id means another group to each rank.
  Edit(
      "context['group_map'][20] = [environment._rank]\n"
      "if environment._rank: context['group_map'][21] = [0]",
      "2.6/mlp-pp");
  const TrialResult edited = RunRanks();
  ASSERT_TRUE(Succeeded(edited));
  EXPECT_EQ(edited.losses, plain.losses);
}

TEST_F(EditedPaddleContext, TheResultGoesWhereItSaysButHarmsNothing) {
  const auto send_to = [&](const std::string& name) {
    Edit(fmt::format("context['result_filename'] = os.path.abspath('{}')", name));
    return Start(0)->Wait().status;
  };
  fs::create_directory(Path("elsewhere"));
  for (int run = 0; run < 2; ++run) EXPECT_EQ(send_to("elsewhere/result.json"), 0);
  EXPECT_TRUE(Succeeded(ResultIn("elsewhere")));
  EXPECT_FALSE(fs::exists(Path("trial/result.json")));

  // This trial is a copy of that one.
  fs::copy(Path("trial"), Path("original"));
  EXPECT_EQ(send_to("original/result.json"), 0);
  EXPECT_TRUE(Succeeded(ResultIn("trial")));
  EXPECT_FALSE(fs::exists(Path("original/result.json")));

  WriteFileAtomically(Path("elsewhere/settings.json"), "{}");
  const auto before = Snapshot(Path("elsewhere"));
  for (const char* name : {"elsewhere/settings.json", "elsewhere/.profile"}) {
    EXPECT_EQ(send_to(name), 1);
    EXPECT_TRUE(Failed(ResultIn("trial"), ErrorType::kInvalidArgument, "outside its folder"));
  }
  EXPECT_EQ(Snapshot(Path("elsewhere")), before);
}

}  // namespace
}  // namespace shakedown
