#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <map>
#include <numeric>
#include <random>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/strings.h"
#include "dataloader/npy.h"
#include "tests/support/json_command.h"
#include "tests/support/runner.h"
#include "tuner/format/manifest.h"
#include "tuner/format/shard_runs.h"
#include "tuner/import/paddle/export.h"
#include "tuner/import/paddle/weight_file.h"
#include "tuner/train/checkpoint.h"

namespace shakedown {
namespace {

class Checkpoints : public JsonCommandTest {
 protected:
  static constexpr const char* kForever = " --steps 10000000";

  static std::string Mlp(const std::string& strategy) {
    return fmt::format("train {} --dropout 0.2 --lr_warmup_steps 50 --threads 1 --strategy {}",
                       kTinyMlp, strategy);
  }

  // In a process group of its own, as a shell starts it.
  static Strings AsJob(const std::string& arguments) {
    Strings words = Words(arguments + " --json");
    words.insert(words.begin(), {"/usr/bin/setsid", BuildFolder() / "bin/shakedown"});
    return words;
  }

  std::vector<int64_t> LoggedSteps(const fs::path& folder) const {
    std::vector<int64_t> steps;
    if (!fs::exists(Path(folder) / "train.log")) return steps;
    for (const std::string& line : Split(ReadFile(Path(folder) / "train.log"), '\n')) {
      if (line.starts_with("step ")) steps.push_back(std::stoll(line.substr(5)));
    }
    return steps;
  }

  int64_t SavedSteps(const fs::path& folder) const {
    const std::optional<TrainingCheckpoint> checkpoint = TrainingCheckpoint::Find(Path(folder));
    return checkpoint ? checkpoint->steps : 0;
  }

  // The weights and the optimizer's state.
  std::map<std::string, std::string> StateIn(const fs::path& folder) const {
    auto state = Snapshot(Path(folder) / TrainingCheckpoint::FolderName(SavedSteps(folder)));
    state["model.safetensors"] = ReadFile(Path(folder) / "model.safetensors");
    return state;
  }

  // Signals a run that has taken some steps, and expects every step that it finished to be saved.
  void ExpectSavedOnSignal(const std::string& train, int signal, bool whole_group,
                           const std::string& more = "") const {
    SCOPED_TRACE(train);
    for (const char* folder : {"run", "unbroken"}) fs::remove_all(Path(folder));
    Strings words = AsJob(train + kForever + " --out run");
    if (!more.empty()) words.push_back(more);
    Command job(Path(""), words);
    Await([&] { return LoggedSteps("run").size() >= 3 || !IsRunning(job.pid()); });
    kill(whole_group ? -job.pid() : job.pid(), signal);
    const Command::Ending ending = job.Wait();
    EXPECT_EQ(ending.status, 1) << ending.err;
    const Json summary = Json::parse(ending.out);
    const int64_t steps = SavedSteps("run");
    ASSERT_GE(steps, 3) << ending.out;
    EXPECT_EQ(std::ssize(LoggedSteps("run")), steps);
    EXPECT_EQ(summary["checkpoint_steps"], steps);
    EXPECT_TRUE(Contains(summary["error_message"].get<std::string>(),
                         fmt::format("after {} steps", steps)));
    Ask(fmt::format("{} --steps {} --out unbroken", train, steps));
    EXPECT_TRUE(StateIn("run") == StateIn("unbroken"));
  }

  void ExpectExactResumption(int moments_per_signal) const;
};

// The moments are spread over the whole of a run, its start and its saving included.
void Checkpoints::ExpectExactResumption(int moments_per_signal) const {
  constexpr int64_t kSteps = 600;
  const Strings strategies = {"dp=2,zero=3", "pp=2,micro_batch=2", "tp=2,precision=fp16", "dp=1"};
  const auto train = [&](size_t strategy, const std::string& folder) {
    return fmt::format("{} --steps {} --checkpoint_every 250 --out {}", Mlp(strategies[strategy]),
                       kSteps, folder);
  };
  std::vector<double> seconds;
  for (size_t i = 0; i < strategies.size(); ++i) {
    const double start = Now();
    Ask(train(i, std::to_string(i)));
    seconds.push_back(Now() - start);
  }
  std::vector<int64_t> every_step(kSteps);
  std::iota(every_step.begin(), every_step.end(), 0);

  std::mt19937 random(13);
  for (const int signal : {SIGINT, SIGTERM, SIGKILL}) {
    int among_steps = 0;
    for (int moment = 0; moment < moments_per_signal; ++moment) {
      const size_t strategy = moment % strategies.size();
      const double delay = std::uniform_real_distribution(0.0, seconds[strategy])(random);
      const bool whole_group = random() % 2 == 0;
      SCOPED_TRACE(fmt::format("signal {} after {} s, moment {}", signal, delay, moment));
      fs::remove_all(Path("run"));
      Command job(Path(""), AsJob(train(strategy, "run")));
      std::this_thread::sleep_for(std::chrono::duration<double>(delay));
      if (!whole_group || kill(-job.pid(), signal) != 0) kill(job.pid(), signal);
      job.Wait();
      const int64_t finished = std::ssize(LoggedSteps("run"));
      among_steps += finished > 0 && finished < kSteps ? 1 : 0;

      const Command::Ending resumed = Run("shakedown " + train(strategy, "run"));
      if (resumed.status != 0) {
        ASSERT_TRUE(Contains(resumed.err, "has 600 steps already"));
      }
      ASSERT_TRUE(StateIn("run") == StateIn(std::to_string(strategy)));
      if (signal != SIGKILL) {
        ASSERT_EQ(LoggedSteps("run"), every_step);
      }
      for (const char* older : {"run/checkpoint-250", "run/checkpoint-500"})
        ASSERT_FALSE(fs::exists(Path(older)));
    }
    std::cout << fmt::format("signal {}: {} of {} runs ended between their first and last step\n",
                             signal, among_steps, moments_per_signal);
  }
}

TEST_F(Checkpoints, ResumeExactlyAfterASignalAtAnyMoment) { ExpectExactResumption(4); }

TEST_F(Checkpoints, SlowResumeExactlyAfterEachSignalAtAHundredMoments) {
  if (std::getenv("SHAKEDOWN_SLOW_TESTS") == nullptr) GTEST_SKIP() << "tools/test --full runs it";
  ExpectExactResumption(100);
}

TEST_F(Checkpoints, AreSavedOnASignal) {
  ExpectSavedOnSignal(Mlp("dp=2,pp=2,zero=1,micro_batch=1"), SIGINT, true);
  ExpectSavedOnSignal(Mlp("dp=2,zero=3,offload=all") + " --overlap on", SIGTERM, false);
  ExpectSavedOnSignal(Mlp("dp=1"), SIGHUP, true);
}

TEST_F(Checkpoints, AreSavedOnASignalWhileTheHostRunsAheadOfItsGpus) {
  UseEmulatedGpus();
  if (IsSkipped()) return;
  ExpectSavedOnSignal(Mlp("dp=2,zero=1,offload=optimizer") + " --device cuda", SIGINT, true);
}

TEST_F(Checkpoints, AreSavedOnCtrlCUnderALauncherThatWouldKillTheRanks) {
  WriteFileAtomically(Path("launch"), R"(export WORLD_SIZE=2 LOCAL_WORLD_SIZE=2
RANK=0 LOCAL_RANK=0 "$@" & first=$!
RANK=1 LOCAL_RANK=1 "$@" & second=$!
trap 'kill -KILL $first $second' INT TERM
wait
)");
  ExpectSavedOnSignal(Mlp("dp=2"), SIGINT, true, "--launcher=/bin/sh launch");
}

TEST_F(Checkpoints, AreSavedAsTimePassesWithoutRestartingTheRanks) {
  Command job(Path(""), AsJob(Mlp("dp=1") + kForever + " --checkpoint_minutes 0.001 --out run"));
  Await([&] { return SavedSteps("run") > 0; });
  const pid_t rank = AwaitChildOf(job.pid());
  const int64_t first = SavedSteps("run");
  Await([&] { return SavedSteps("run") > first; });
  EXPECT_TRUE(IsRunning(rank));
  EXPECT_TRUE(Contains(Ask(Mlp("dp=1") + kForever + " --out run", 1)["error_message"].dump(),
                       "in use by another run"));
  kill(job.pid(), SIGQUIT);
  EXPECT_EQ(job.Wait().status, 1);
  EXPECT_FALSE(IsRunning(rank));
}

TEST_F(Checkpoints, HaveEveryStepBeforeABadTokenId) {
  // A step reads 36 tokens.
  std::vector<uint16_t> tokens(36 * 12 + 1);
  for (size_t i = 0; i < tokens.size(); ++i) tokens[i] = 1 + i * 7 % 36;
  const auto write = [&] {
    WriteFileAtomically(Path("tokens.bin"),
                        {reinterpret_cast<const char*>(tokens.data()), 2 * tokens.size()});
  };
  const std::string train =
      fmt::format("train {} --data tokens.bin --strategy dp=2,pp=2 ", kTinyGpt2);
  write();
  Ask(train + "--out unbroken");
  const uint16_t good = std::exchange(tokens[36 * 9 + 30], 37);
  write();
  Ask(train + "--out run --steps 2");
  const Json failure = Ask(train + "--out run --checkpoint_every 5", 1);
  EXPECT_EQ(failure["ErrorType"], "OutOfRangeError");
  EXPECT_TRUE(Contains(failure["error_message"].get<std::string>(), "step 9 on rank"));
  EXPECT_EQ(SavedSteps("run"), 9);

  tokens[36 * 9 + 30] = good;
  write();
  EXPECT_EQ(Ask(train + "--out run --allow_new_data")["first_step"], 9);
  EXPECT_TRUE(StateIn("run") == StateIn("unbroken"));
}

TEST_F(Checkpoints, HaveEveryStepBeforeANanInTheData) {
  HostTensor rows = RandomTensor({DType::kFloat32, {40, 8}}, 0);
  SaveNpy("x.npy", rows);
  rows.As<float>()[7 * 4 * 8] = NAN;
  SaveNpy("y.npy", rows);
  const std::string train = Mlp("dp=2") + " --data x.npy --feed y=y.npy --out ";
  EXPECT_EQ(Ask(train + "run", 1)["ErrorType"], "PreconditionNotMetError");
  Ask(train + "unbroken --steps 7");
  EXPECT_TRUE(StateIn("run") == StateIn("unbroken"));
}

TEST_F(Checkpoints, ThatAreNotFiniteNeverReplaceAGoodOne) {
  const std::string tiny = "train -m mlp -l 2 -d 16 --out ";
  Ask(tiny + "n --steps 5");
  const auto good = StateIn("n");
  Ask(tiny + "n --steps 6 --weight_decay 1e300", 1);
  EXPECT_TRUE(StateIn("n") == good);

  const std::string exploding =
      "train -m mlp -l 1 -d 16 --strategy dp=2,zero=3 --out m --weight_decay 1e300 --steps 1";
  EXPECT_TRUE(Contains(Ask(exploding, 1)["error_message"].get<std::string>(),
                       "fc.0.weight is not finite after 1 steps"));
  EXPECT_EQ(SavedSteps("m"), 0);
  EXPECT_FALSE(fs::exists(Path("m/model.safetensors")));

  // The same in a run that has a checkpoint: a second moment that overflows leaves the loss finite.
  HostTensor rows({DType::kFloat32, {16, 16}});
  std::ranges::fill(rows.As<float>(), 0.5F);
  SaveNpy("y.npy", rows);
  std::ranges::fill(rows.As<float>().subspan(128), 1e13F);
  SaveNpy("x.npy", rows);
  const Json failure = Ask(tiny + "late --data x.npy --feed y=y.npy --checkpoint_every 1", 1);
  EXPECT_TRUE(Contains(failure["error_message"].get<std::string>(), "not finite after 2 steps"));
  Ask(tiny + "early --data x.npy --feed y=y.npy --steps 1");
  EXPECT_TRUE(StateIn("late") == StateIn("early"));
}

TEST_F(Checkpoints, ThatAKilledRunLeftStagedAreCommittedByTheNext) {
  const std::string train = Mlp("dp=2") + " --steps ";
  Ask(train + "2 --out run");
  Ask(train + "4 --out later");
  const auto expected = StateIn("later");
  Manifest(Path("run")).Write(".train-staging/README", "");
  const StagingFolder staging(Path("run/.train-staging/launch-killed"));
  fs::create_directory(staging.path());
  fs::copy(Path("later/checkpoint-4"), staging.BeginDraft());
  staging.StageDraft(4);
  WriteFileAtomically(staging.BeginDraft() / "fc.0.bias", "cut short");

  EXPECT_TRUE(Contains(Ask(train + "4 --out run", 1).dump(), "has 4 steps already"));
  EXPECT_TRUE(StateIn("run") == expected);
  EXPECT_FALSE(fs::exists(Path("run/checkpoint-2")));
  EXPECT_FALSE(fs::exists(Path("run/.train-staging")));
}

TEST_F(Checkpoints, AreSyncedBeforeTheOlderOneIsDeleted) {
  const auto traced = [&](const std::string& command) {
    return Run("/usr/bin/env ASAN_OPTIONS=detect_leaks=0 strace -f -y -o calls -e "
               "trace=fsync,%file " +
               command)
        .status;
  };
  if (traced("true") != 0) GTEST_SKIP() << "strace is absent, or may not trace here";
  Ask(Mlp("dp=1") + " --steps 2 --out run");
  ASSERT_EQ(traced(fmt::format("{} {} --steps 4 --out run",
                               (BuildFolder() / "bin/shakedown").string(), Mlp("dp=1"))),
            0);
  const Strings calls = Split(ReadFile(Path("calls")), '\n');
  const auto next = [&](Strings::const_iterator from, const Strings& names,
                        const std::string& path) {
    return std::find_if(from, calls.end(), [&](const std::string& line) {
      return Contains(line, path) && std::ranges::any_of(names, [&](const std::string& name) {
               return static_cast<bool>(Contains(line, " " + name + "("));
             });
    });
  };
  const auto renamed = next(calls.begin(), {"rename", "renameat", "renameat2"}, "checkpoint-4");
  const auto deleted = next(calls.begin(), {"unlink", "unlinkat"}, "checkpoint-2/");
  ASSERT_TRUE(renamed < deleted && deleted < calls.end());
  EXPECT_TRUE(next(renamed, {"fsync"}, "/run>") < deleted);
  Strings synced = {"/variables>", "/model.safetensors>", "/settings.json>"};
  for (const auto& [name, bytes] : Snapshot(Path("run/checkpoint-4")))
    synced.push_back("/variables/" + name + ">");
  for (const std::string& path : synced)
    EXPECT_TRUE(next(calls.begin(), {"fsync"}, path) < renamed) << path;
}

TEST_F(Checkpoints, OnASlowDiskOutlastTheTimeout) {
  // Each process's first fsync takes four seconds.
  const std::string slow_disk =
      "/usr/bin/env ASAN_OPTIONS=detect_leaks=0 strace -f -o calls --seccomp-bpf -e trace=fsync -e "
      "inject=fsync:delay_enter=4000000:when=1 ";
  if (Run(slow_disk + "true").status != 0)
    GTEST_SKIP() << "strace is absent, or may not trace here";
  const Command::Ending ending =
      Run(fmt::format("{}{} {} --steps 2 --timeout 3 --out run", slow_disk,
                      (BuildFolder() / "bin/shakedown").string(), Mlp("dp=2")));
  EXPECT_EQ(ending.status, 0) << ending.out << ending.err;
  EXPECT_EQ(SavedSteps("run"), 2);
}

TEST_F(Checkpoints, OfASavedTrialHaveItsRunningStatistics) {
  const auto pack = [&](const std::string& folder, const std::string& activation) {
    WriteFileAtomically(Path("main"), Serialize(Export(Parse(R"(
      feed %x: f32[8,4,8,8]  param %w: f32[4,4,1,1]
      param %scale: f32[4]  param %bias: f32[4]  state %mean: f32[4]  state %variance: f32[4]
      conv2d(Input=%x, Filter=%w) -> (Output=%a)
      batch_norm(X=%a, Scale=%scale, Bias=%bias, Mean=%mean, Variance=%variance)
        -> (Y=%b, MeanOut=%mean#1, VarianceOut=%variance#1, SavedMean=%m, SavedVariance=%s)
      )" + activation + R"((X=%b) -> (Out=%c)
      mean(X=%c) -> (Out=%loss)
      store %mean#1  store %variance#1)"))));
    Pack(folder, "--main main --loss loss");
  };
  pack("saved", "tanh");
  pack("other", "relu");
  for (const std::string strategy : {"dp=2,micro_batch=2", "tp=2"}) {
    const std::string train = "train --model saved --strategy " + strategy + " --steps ";
    for (const char* folder : {"run", "unbroken"}) fs::remove_all(Path(folder));
    Ask(train + "4 --out unbroken");
    Ask(train + "2 --out run");
    const std::string mean = StateIn("run").at("mean");
    EXPECT_TRUE(Contains(Ask(train + "4 --out run --model other", 1).dump(), "whose program was"));
    Ask(train + "4 --out run");
    EXPECT_NE(StateIn("run").at("mean"), mean);
    EXPECT_TRUE(StateIn("run") == StateIn("unbroken")) << strategy;
  }
}

TEST_F(Checkpoints, NeedLittleMemoryAndNoTemporaryFolder) {
  const std::string train = "train -m mlp -d 1500 -l 2 --devices 1 --steps ";
  const Json unsaved = Ask(train + "1");
  const fs::path temporary = Path("absent");
  // The test's own scratch folders need the usual one.
  const auto run = [&](const std::string& arguments) {
    Strings words = Words(arguments + " --out run --json");
    words.insert(words.begin(),
                 {"/usr/bin/env", "TMPDIR=" + temporary.string(), BuildFolder() / "bin/shakedown"});
    const Command::Ending ending = Command(Path(""), words).Wait();
    EXPECT_EQ(ending.status, 0) << ending.err << ending.out;
    return Json::parse(ending.out)["host_peak_bytes"].get<int64_t>();
  };
  // The state is 51 MiB, in tensors of 8.6.
  const int64_t bound = unsaved["host_peak_bytes"].get<int64_t>() + (24 << 20);
  EXPECT_LT(run(train + "1"), bound);
  EXPECT_LT(run(train + "2"), bound);
  EXPECT_EQ(SavedSteps("run"), 2);
}

TEST_F(Checkpoints, TheInputsOfABadOpOutliveTheRun) {
  for (const char* out : {"", " --out run"}) {
    const std::string message =
        Ask(fmt::format("train -m mlp -l 2 -d 16 --steps 5 --learning_rate 1e30 --check_numerics{}",
                        out),
            1)["error_message"];
    const std::string lead = "are saved in ";
    ASSERT_TRUE(Contains(message, lead));
    const fs::path saved = Path(Split(message.substr(message.find(lead) + lead.size()), '\n')[0]);
    ASSERT_TRUE(fs::is_directory(saved)) << message;
    EXPECT_FALSE(fs::is_empty(saved));
    if (*out == '\0') fs::remove_all(saved.parent_path());
  }
}

TEST_F(Checkpoints, AnotherLossScaleIsRefusedOnResuming) {
  const std::string train = "train -m mlp -l 2 -d 16 --strategy precision=fp16 --out run --steps ";
  Ask(train + "3 --loss_scale 16");
  const Command::Ending refused = Run("shakedown " + train + "6 --loss_scale 8");
  EXPECT_EQ(refused.status, 2);
  EXPECT_TRUE(Contains(refused.err, "--loss_scale would have no effect"));
  Ask(train + "6 --loss_scale 16");
  EXPECT_EQ(SavedSteps("run"), 6);
}

TEST_F(Checkpoints, ThatTheDiskCannotHoldAreRefusedBeforeStepZero) {
  const Json huge = Ask("train -m mlp -d 2000000 -l 64 --devices 1 --out run", 1);
  EXPECT_EQ(huge["ErrorType"], "ResourceExhaustedError");
  EXPECT_TRUE(Contains(huge["error_message"].get<std::string>(), "on the disk of run"));
  const Command::Ending limited =
      Command(Path(""),
              {"/bin/sh", "-c", "ulimit -f 256; exec \"$0\" train -m mlp -d 512 --out run",
               BuildFolder() / "bin/shakedown"})
          .Wait();
  EXPECT_TRUE(Contains(limited.err, "`ulimit -f` allows"));
  EXPECT_TRUE(LoggedSteps("run").empty());
}

// --fetch puts shards together in another way, by adding up whole tensors.
TEST_F(Checkpoints, HoldWhatATrialFetches) {
  const std::string wide = "--model mlp --layers 2 --dimension 1030 --batch_size 4";
  for (const auto& [model, strategy] : std::vector<std::pair<std::string, std::string>>{
           {kTinyGpt2, "dp=2,tp=2,zero=3"},
           {kTinyGpt2, "tp=4,tp_mode=2d"},
           {kTinyGpt2, "pp=2,dp=2,zero=1,micro_batch=1,precision=bf16"},
           {wide, "tp=2,dp=2,zero=3"}}) {
    const std::string flags = fmt::format("{} --optimizer momentum --strategy {}", model, strategy);
    fs::remove_all(Path("run"));
    Ask("train --steps 2 --out run " + flags);
    const auto saved = Snapshot(Path("run/checkpoint-2"));
    Pack("trial", "--overwrite " + flags);
    std::string fetches = "trial --profile_start_step 0 --profile_end_step 2";
    for (const auto& [name, bytes] : saved) fetches += fmt::format(" --fetch {0}={0}.npy", name);
    ASSERT_TRUE(Succeeded(Replay(fetches)));
    for (const auto& [name, bytes] : saved) {
      const HostTensor fetched = NpyFile(Path(name + ".npy")).ReadAll();
      const WeightRecord record = ParseWeights(bytes).at(0);
      ASSERT_EQ(record.type, fetched.type) << name;
      HostTensor tensor(record.type);
      std::ranges::copy(record.data, tensor.bytes.begin());
      EXPECT_TRUE(std::ranges::equal(tensor.As<float>(), fetched.As<float>())) << strategy << name;
    }
  }
}

TEST(ShardRuns, PutEveryElementWhereTakePartFoundIt) {
  std::mt19937 random(7);
  const auto draw = [&](int64_t count) { return static_cast<int64_t>(random() % count); };
  for (int round = 0; round < 300; ++round) {
    ShardingSpec layout{.shape = {1 + draw(7), 1 + draw(7), 1 + draw(3)}};
    Shape shape = layout.shape;
    std::vector<int64_t> positions;
    for (int64_t axis = 0, shards = draw(4); axis < shards; ++axis) {
      DimShard cut{static_cast<int>(draw(std::ssize(shape) + 1)) - 1, axis, 1 + draw(4)};
      shape = cut.Before(shape);
      cut.size = shape[cut.axis()] = (shape[cut.axis()] + cut.parts - 1) / cut.parts;
      layout.shards.push_back(cut);
      positions.push_back(draw(cut.parts));
    }
    const PositionIn position = [&](int64_t axis) { return positions[axis]; };
    HostTensor whole({DType::kInt64, layout.shape});
    std::iota(whole.As<int64_t>().begin(), whole.As<int64_t>().end(), 1);
    const HostTensor shard = LocalShard(whole, layout, position);

    std::vector<int64_t> rebuilt(shard.type.elements());
    int64_t next = 0;
    const auto place = [&](const ShardRun& run) {
      ASSERT_GE(run.in_shard, next);
      next = run.in_shard + run.count;
      for (int64_t i = 0; i < run.count; ++i) rebuilt.at(run.in_shard + i) = run.in_global + i + 1;
    };
    const int64_t middle = draw(whole.type.elements());
    ForEachShardRun(layout, position, 0, middle, place);
    ForEachShardRun(layout, position, middle, whole.type.elements(), place);
    ASSERT_TRUE(std::ranges::equal(rebuilt, shard.As<int64_t>())) << round;
  }
}

}  // namespace
}  // namespace shakedown
