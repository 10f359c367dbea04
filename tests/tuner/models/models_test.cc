#include <cmath>
#include <nlohmann/json.hpp>

#include "dataloader/batch_queue.h"
#include "ops/reader/read.h"
#include "runtime/parallel.h"
#include "tests/support/allocations.h"
#include "tests/support/assertions.h"
#include "tests/support/runner.h"
#include "tests/support/training_runs.h"
#include "tuner/import/paddle/weight_file.h"
#include "tuner/parallel/compile_strategy.h"
#include "tuner/parallel/interim_ops.h"
#include "tuner/parallel/parallelize.h"
#include "tuner/parallel/unroll.h"

namespace shakedown {
namespace {

class Training : public TrainingTest {
 protected:
  Gradients GradientsOf(const std::string& trial) const { return Train(trial).gradients; }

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

TEST_F(Training, LossesAreTheSameOnAnyNumberOfThreads) {
  Pack("trial",
       "--model gpt2 --layers 1 --dimension 96 --heads 3 --seq_len 70 --vocab_size 301 --dropout "
       "0.1");
  EXPECT_EQ(LossesOf("trial --threads 1"), LossesOf("trial --threads 3"));
}

// From step 0, with the reader's thread and all the kernels' threads counted.
TEST(Step, AllocatesNothing) {
  if (!CanCountAllocations()) GTEST_SKIP() << "the sanitizer owns the allocator";
  EXPECT_EQ(CountAllocations([] { EXPECT_EQ(std::string(100, 'x').size(), 100U); }), 1);
  SetThreadCount(2);
  for (const char* name : {"mlp", "gpt2"}) {
    const ModelSpec spec{name, 2, 128, 2, 32, 301, 0.1};
    const OpRegistry ops = WithInterimOps(Ops());
    const Model model = BuildModel(spec, ops);
    const RankProgram stage =
        Parallelize(model, {.clip_norm = 1, .lr_warmup_steps = 5},
                    CompileStrategy(ParseStrategy("micro_batch=4,recompute=full"), model), ops)
            .programs[0];
    constexpr int kSteps = 100;
    BatchQueue queue(Dataset({model.fields}, "", 0), kSteps);
    Resources resources;
    resources.Add(kReaderQueue, queue);
    Runner runner(WithReader(Unroll(stage.main, ops, stage.schedule), ops),
                  {.startup = stage.startup, .resources = resources});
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
