#include <cmath>
#include <nlohmann/json.hpp>
#include <random>

#include "graph/passes/subprogram.h"
#include "ops/op_table.h"
#include "tests/support/edit_program.h"
#include "tests/support/training_runs.h"
#include "tuner/format/context.h"
#include "tuner/import/load_context.h"
#include "tuner/import/paddle/program_desc.h"

namespace shakedown {
namespace {

class WhatTrains : public TrainingTest {
 protected:
  static constexpr const char* kFourSteps = " --profile_start_step 0 --profile_end_step 4";

  // Packs a case as the trial "saved", and returns Paddle's losses.
  std::vector<double> PackCase(const std::string& name) const {
    fs::create_directory_symlink(SharedPrograms().parent_path() / "cases" / name, Path("case"));
    const auto record = nlohmann::json::parse(ReadFile(Path("case/paddle.json")));
    std::string flags = "--main case/main.pdmodel --params case/weights --batch_size 8";
    for (const std::string& input : record["inputs"].get<Strings>())
      flags += fmt::format(" --feed {0}=case/{0}.npy", input);
    Pack("saved", flags);
    return record["losses"];
  }

  void EditSaved(const std::function<void(BlockDesc&)>& edit) const {
    TrialContext context = LoadContext(Path("saved/profile_ctx.0"));
    ProgramDesc program = ParseProgramDesc(context.main_program);
    edit(program.blocks[0]);
    context.main_program = Serialize(program);
    WriteFileAtomically(Path("saved/profile_ctx.0"), Serialize(context));
  }

  TrialResult TrainSaved(const std::string& model_flags, const std::string& run_flags = "") const {
    Pack("trial", "--model saved --overwrite " + model_flags);
    TrialResult result = Replay("trial " + run_flags + kFourSteps);
    EXPECT_TRUE(Succeeded(result)) << model_flags;
    return result;
  }

  // Under each strategy the parameter keeps its value, and has no gradient or optimizer state.
  void ExpectFrozen(const std::string& frozen, const Strings& strategies) const {
    Replay(fmt::format("saved --profile_start_step 0 --profile_end_step 1 --fetch {}=before.npy",
                       frozen));
    for (const std::string& strategy : strategies) {
      SCOPED_TRACE(strategy);
      const TrialResult result =
          TrainSaved("--optimizer adamw --weight_decay 0.5 --strategy " + strategy,
                     fmt::format("--digest --fetch {}=after.npy", frozen));
      EXPECT_EQ(LoadNpy("after.npy"), LoadNpy("before.npy"));
      EXPECT_FALSE(result.digest.empty());
      EXPECT_FALSE(result.digest.contains(frozen));
      EXPECT_EQ(Run("shakedown inspect trial").out.find(frozen + ".moment1"), std::string::npos);
    }
  }
};

void DropUpdateOf(BlockDesc& block, const std::string& parameter) {
  std::erase_if(block.ops, [&](const OpDesc& op) {
    return op.inputs.contains("Param") && op.inputs.at("Param") == Strings{parameter};
  });
}

TEST_F(WhatTrains, NoGradientFlowsThroughADetachedTarget) {
  SKIP_WITHOUT_SHARED_PROGRAMS();
  const std::vector<double> paddle = PackCase("detached_target");
  for (const char* strategy :
       {"dp=1", "dp=2,zero=3", "tp=2", "pp=2,micro_batch=2", "recompute=full"})
    EXPECT_TRUE(Close(TrainSaved(fmt::format("--strategy {}", strategy)).losses, paddle, 1e-5))
        << strategy;
  EXPECT_TRUE(Close(TrainSaved("--batch_size 8").losses, paddle, 1e-5));

  // Our own trial keeps the mark, so it is a model too.
  TrainSaved("");
  fs::remove_all(Path("saved"));
  fs::rename(Path("trial"), Path("saved"));
  EXPECT_TRUE(Close(TrainSaved("--strategy dp=2").losses, paddle, 1e-5));
}

TEST_F(WhatTrains, TheMarksOrTheSavedBackwardPassAloneAreEnough) {
  SKIP_WITHOUT_SHARED_PROGRAMS();
  const std::vector<double> paddle = PackCase("detached_target");
  const std::string whole = ReadFile(Path("saved/profile_ctx.0"));
  EditSaved([](BlockDesc& block) {
    for (VarDesc& variable : block.vars) variable.stop_gradient = false;
  });
  EXPECT_TRUE(Close(TrainSaved("").losses, paddle, 1e-5));

  Replay("saved --fetch learning_rate_0=rate.npy");
  WriteFileAtomically(Path("saved/profile_ctx.0"), whole);
  EditSaved([](BlockDesc& block) {
    std::erase_if(block.ops, [](const OpDesc& op) {
      return (RoleBits(op) & (kRoleBackward | kRoleOptimize)) != 0;
    });
  });
  EXPECT_TRUE(Close(
      TrainSaved(fmt::format("--optimizer sgd --learning_rate {}", LoadNpy("rate.npy")[0])).losses,
      paddle, 1e-5));
}

TEST_F(WhatTrains, AParameterThatTheSavedOptimizerLeavesOutIsFrozen) {
  SKIP_WITHOUT_SHARED_PROGRAMS();
  PackCase("detached_target");
  EditSaved([](BlockDesc& block) { DropUpdateOf(block, "linear_0.w_0"); });
  ExpectFrozen("linear_0.w_0", {"dp=1", "dp=2,zero=3"});
}

TEST_F(WhatTrains, FrozenLayersStayAsTheyAreUnderEveryStrategy) {
  Pack("saved", kTinyGpt2);
  const auto freeze_all_except = [&](const std::string& prefix) {
    EditProgram(Path("saved/profile_ctx.0"), [&](Program& program) {
      std::vector<bool> forward;
      for (const Op& op : program.ops) forward.push_back(op.role == Role::kForward);
      program = Subprogram(program, forward, program.outputs);
      for (const State& state : program.state)
        program.values[state.in].stop_gradient = !state.name.starts_with(prefix);
    });
  };
  freeze_all_except("h.1.mlp");
  const Strings strategies = {"dp=2,zero=3,offload=all", "tp=2,recompute=full",
                              "pp=2,micro_batch=2", "tp=4,tp_mode=2d",
                              "dp=2,zero=1,precision=bf16"};
  ExpectFrozen("h.0.mlp.fc.weight", strategies);
  ExpectSerialResults("--model saved", strategies);

  freeze_all_except("nothing");
  EXPECT_TRUE(Contains(Run("shakedown pack --out none --model saved").err, "all are frozen"));
}

TEST_F(WhatTrains, ASavedMeanOverCountedLabelsIsOverTheGlobalBatch) {
  SKIP_WITHOUT_SHARED_PROGRAMS();
  const std::vector<double> paddle = PackCase("masked_mean");
  for (const char* strategy : {"dp=1", "micro_batch=4", "dp=2,micro_batch=1,zero=2",
                               "pp=2,micro_batch=2,recompute=full", "dp=2,tp=2,micro_batch=2"})
    EXPECT_TRUE(Close(TrainSaved(fmt::format("--strategy {}", strategy)).losses, paddle, 1e-5))
        << strategy;
}

TEST_F(WhatTrains, TheCaseOfIgnoredLabelsGivesPyTorchsLoss) {
  SKIP_WITHOUT_SHARED_PROGRAMS();
  fs::create_directory_symlink(SharedPrograms().parent_path() / "cases/ignored_labels",
                               Path("case"));
  Pack("trial",
       "--model gpt2 -l 2 -d 32 --heads 4 -s 16 --vocab_size 65 -b 8 --feed "
       "input_ids=case/input_ids.npy --feed labels=case/labels.npy");
  EXPECT_NEAR(Replay(std::string("trial") + kFourSteps).losses.at(0), 4.14024, 1e-5);
}

// Whole samples are ignored too, so some micro-batches and replicas count nothing.
TEST_F(WhatTrains, BuiltInLossesAreMeansOverTheCountedLabels) {
  std::mt19937 random(3);
  for (const auto& [model, length, classes] : {std::tuple("gpt2", 9, 37), {"bert", 1, 2}}) {
    std::vector<double> labels;
    for (int i = 0; i < 8 * length; ++i) {
      const bool ignored = i < 4 * length || (length > 1 && random() % 3 == 0);
      labels.push_back(ignored ? -100 : static_cast<int>(random() % classes));
    }
    SaveNpy("labels.npy", Tensor({DType::kInt64, {8, length}}, labels));
    const std::string flags =
        fmt::format("{} --model {} --batch_size 8 --feed labels=labels.npy", kTinyGpt2, model);
    ExpectSerialResults(flags, {"dp=2,micro_batch=1", "pp=2,tp=2,micro_batch=2,recompute=full",
                                "tp=4,tp_mode=2d,micro_batch=4"});

    const double loss =
        Replay("split --profile_start_step 0 --profile_end_step 1 --fetch logits=logits.npy")
            .losses.at(0);
    const std::vector<double> logits = LoadNpy("logits.npy");
    double sum = 0;
    for (size_t row = 0; row < labels.size(); ++row) {
      if (labels[row] < 0) continue;
      double exponentials = 0;
      for (int i = 0; i < classes; ++i) exponentials += std::exp(logits[row * classes + i]);
      sum += std::log(exponentials) - logits[row * classes + static_cast<size_t>(labels[row])];
    }
    EXPECT_NEAR(loss,
                sum / static_cast<double>(std::ssize(labels) - std::ranges::count(labels, -100)),
                1e-5)
        << model;
  }
}

TEST_F(WhatTrains, ABatchWithNoCountedLabelHasNoLoss) {
  SaveNpy("labels.npy", Tensor({DType::kInt64, {4, 9}}, std::vector<double>(36, -100)));
  Pack("trial", kTinyGpt2 + std::string(" --feed labels=labels.npy"));
  EXPECT_EQ(Replay(std::string("trial") + kFourSteps).losses, std::vector<double>(4, 0));
}

}  // namespace
}  // namespace shakedown
