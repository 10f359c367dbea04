#include <cmath>
#include <nlohmann/json.hpp>

#include "dataloader/batch_queue.h"
#include "graph/weight_file.h"
#include "ops/reader/read.h"
#include "runtime/cpu/parallel.h"
#include "tests/support/allocations.h"
#include "tests/support/assertions.h"
#include "tests/support/command.h"
#include "tests/support/runner.h"
#include "tuner/models/model.h"

namespace shakedown {
namespace {

using Gradients = std::map<std::string, std::vector<double>>;

// The test of equality that the design sets: |difference| <= tolerance * (|g| + 1e-4 |all g|).
// The second term is for gradients that are zero in theory, such as a key bias's.
testing::AssertionResult SameGradients(const Gradients& actual, const Gradients& expected) {
  std::map<std::string, double> squares;
  double all = 0;
  for (const auto& [name, gradient] : expected) {
    for (const double g : gradient) squares[name] += g * g;
    all += squares[name];
  }
  for (const auto& [name, gradient] : expected) {
    double error = 0;
    for (size_t i = 0; i < gradient.size(); ++i)
      error += std::pow(actual.at(name).at(i) - gradient[i], 2);
    if (std::sqrt(error) <= 1e-4 * (std::sqrt(squares[name]) + 1e-4 * std::sqrt(all))) continue;
    return testing::AssertionFailure()
           << name << " is off by " << std::sqrt(error) << " in " << std::sqrt(squares[name]);
  }
  return expected.empty() ? testing::AssertionFailure() << "no gradients"
                          : testing::AssertionSuccess();
}

class Training : public CommandTest {
 protected:
  // Step 0's gradients, in full.
  Gradients GradientsOf(const std::string& trial) const {
    const std::string one_step = trial + " --profile_start_step 0 --profile_end_step 1";
    const Digest digest = Replay(one_step + " --digest").digest;
    std::string fetches;
    for (const auto& [name, summary] : digest)
      fetches += fmt::format(" --fetch {0}@GRAD={0}.npy", name);
    EXPECT_TRUE(Succeeded(Replay(one_step + fetches)));
    Gradients gradients;
    for (const auto& [name, summary] : digest) {
      double squares = 0;
      for (const double g : gradients[name] = LoadNpy(name + ".npy")) squares += g * g;
      EXPECT_TRUE(Close({summary.norm}, {std::sqrt(squares)}, 1e-9, 0)) << name;
    }
    return gradients;
  }

  std::vector<double> LossesOf(const std::string& trial) const {
    return Replay(trial + " --profile_start_step 0 --profile_end_step 10").losses;
  }

  void ExpectPyTorchResults(const std::string& model) const {
    fs::copy(RecordFile("pytorch") / model, Path(""));
    const auto record = nlohmann::json::parse(ReadFile(Path("record.json")));
    const auto flags = [](const nlohmann::json& list) {
      std::string text;
      for (const nlohmann::json& flag : list) text += " " + flag.get<std::string>();
      return text;
    };
    const std::string file = ReadFile(Path("gradients.pdiparams"));
    for (const char* strategy : {"dp=1", "dp=2"}) {
      const std::string common = flags(record["flags"]) + " --overwrite --strategy " + strategy;
      for (const nlohmann::json& run : record["runs"]) {
        Pack("trial", common + flags(run["flags"]));
        EXPECT_TRUE(Close(LossesOf("trial"), run["losses"], 1e-4, 0)) << strategy << run["flags"];
      }
      // The file has them in the order of their names, as the map does.
      const Gradients ours = GradientsOf("trial");
      const std::vector<WeightRecord> records = ParseWeights(file);
      ASSERT_EQ(ours.size(), records.size());
      Gradients theirs;
      for (const auto& [name, gradient] : ours) {
        HostTensor tensor(records[theirs.size()].type);
        std::ranges::copy(records[theirs.size()].data, tensor.bytes.begin());
        theirs[name] = Numbers(tensor);
      }
      EXPECT_TRUE(SameGradients(ours, theirs)) << strategy;
    }
  }
};

TEST_F(Training, MlpMatchesPyTorch) { ExpectPyTorchResults("mlp"); }
TEST_F(Training, Gpt2MatchesPyTorch) { ExpectPyTorchResults("gpt2"); }

TEST_F(Training, DataParallelismMatchesTheSerialRunWithDropoutOn) {
  for (const char* model : {kTinyMlp, kTinyGpt2}) {
    const std::string flags =
        model + std::string(" --overwrite --batch_size 6 --dropout 0.2 --clip_norm 0.5 --seed 3");
    Pack("serial", flags);
    const Gradients expected = GradientsOf("serial");
    for (const char* strategy : {"dp=2", "dp=3", "dp=6"}) {
      Pack("split", flags + " --strategy " + strategy);
      EXPECT_TRUE(SameGradients(GradientsOf("split"), expected)) << model << " " << strategy;
      EXPECT_TRUE(Close(LossesOf("split"), LossesOf("serial"), 1e-5, 0))
          << model << " " << strategy;
    }
    // The comparison can fail: other dropout masks are enough.
    Pack("split", flags + " --dropout 0.25");
    EXPECT_FALSE(SameGradients(GradientsOf("split"), expected));
  }
}

TEST_F(Training, EveryModelDividesAtOddSizes) {
  for (const std::string& model : BuiltInModels()) {
    const std::string flags = "--model " + model +
                              " --layers 2 --dimension 12 --heads 3 --seq_len 5 --vocab_size 37 "
                              "--batch_size 6 --dropout 0.2 --overwrite";
    Pack("serial", flags);
    Pack("split", flags + " --strategy dp=3");
    EXPECT_TRUE(SameGradients(GradientsOf("split"), GradientsOf("serial"))) << model;
  }
}

TEST_F(Training, LossesAreTheSameOnAnyNumberOfThreads) {
  Pack("trial",
       "--model gpt2 --layers 1 --dimension 96 --heads 3 --seq_len 70 --vocab_size 301 --dropout "
       "0.1");
  EXPECT_EQ(LossesOf("trial --threads 1"), LossesOf("trial --threads 3"));
}

TEST_F(Training, AFetchedValueIsWholeUnderDataParallelism) {
  Pack("serial", kTinyGpt2);
  Pack("split", kTinyGpt2 + std::string(" --strategy dp=2"));
  for (const char* trial : {"serial", "split"}) {
    EXPECT_TRUE(Succeeded(Replay(fmt::format(
        "{0} {1} --fetch logits={0}.npy --fetch input_ids={0}_ids.npy", trial, kFewSteps))));
  }
  EXPECT_EQ(LoadNpy("serial.npy").size(), 4U * 9 * 37);
  EXPECT_TRUE(Close(LoadNpy("split.npy"), LoadNpy("serial.npy"), 1e-4));
  EXPECT_EQ(LoadNpy("split_ids.npy"), LoadNpy("serial_ids.npy"));
}

// From step 0, with the reader's thread and all the kernels' threads counted.
TEST(Step, AllocatesNothing) {
  if (!CanCountAllocations()) GTEST_SKIP() << "the sanitizer owns the allocator";
  EXPECT_EQ(CountAllocations([] { EXPECT_EQ(std::string(100, 'x').size(), 100U); }), 1);
  SetThreadCount(2);
  for (const char* name : {"mlp", "gpt2"}) {
    const ModelSpec spec{name, 2, 128, 2, 32, 301, 0.1};
    const TrainingModel model = BuildModel(spec, {.clip_norm = 1, .lr_warmup_steps = 5}, Ops());
    constexpr int kSteps = 100;
    BatchQueue queue(Dataset({model.fields}, "", 0), kSteps);
    Resources resources;
    resources.Add(kReaderQueue, queue);
    Runner runner(WithReader(model.main, Ops()),
                  {.startup = model.startup, .resources = resources});
    const ValueId output = runner.plan().main.program.outputs[0];
    const std::unique_ptr<StepMeter> meter = runner.executor().Meter(output);
    double loss = 0;
    const std::function<void()> train = [&] {
      for (int step = 0; step < kSteps; ++step) {
        meter->Begin();
        runner.executor().RunStep(step);
        meter->End();
        loss = runner.executor().NumberIn(meter->Take(), output);
      }
    };
    EXPECT_EQ(CountAllocations(train), 0) << name;
    EXPECT_GT(loss, 0);
  }
}

}  // namespace
}  // namespace shakedown
