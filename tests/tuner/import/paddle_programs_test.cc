#include <cmath>
#include <numeric>

#include "tests/support/assertions.h"
#include "tests/support/command.h"
#include "tests/support/runner.h"
#include "tuner/format/context.h"
#include "tuner/import/load_context.h"

namespace shakedown {
namespace {

class PaddlePrograms : public CommandTest {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_SHARED_PROGRAMS();
    fs::create_directory_symlink(SharedPrograms(), Path("programs"));
  }

  // Returns the name of the program's first output.
  std::string PackProgram(const std::string& flags) const {
    Pack("trial", "--overwrite " + flags);
    return FirstOutputOf("trial");
  }
};

TEST_F(PaddlePrograms, GiveTheirExpectedOutputs) {
  for (const auto& [name, feed] : {std::pair("uci_housing", "x"), std::pair("mnist_conv", "img")}) {
    const std::string output = PackProgram(fmt::format(
        "--main programs/{0}/__model__ --params programs/{0} --feed {1}=programs/{0}/input.npy",
        name, feed));
    const TrialResult result = Replay(fmt::format("trial --fetch {}=out.npy", output));
    EXPECT_TRUE(Succeeded(result));
    EXPECT_TRUE(result.synthetic_inputs.empty() && !result.synthetic_weights);
    EXPECT_TRUE(
        Close(LoadNpy("out.npy"), LoadNpy(fmt::format("programs/{}/expected.npy", name)), 1e-4, 0))
        << name;
    // Running statistics are not parameters.
    EXPECT_EQ(result.parameter_count, std::string(feed) == "x" ? 13 + 1 : 520 + 40 + 25050 + 8010);
    EXPECT_EQ(LoadContext(Path("trial/profile_ctx.0")).main_program,
              ReadFile(SharedPrograms() / name / "__model__"));
  }
}

TEST_F(PaddlePrograms, ResNet50TrainsAtBatch4) {
  PackProgram(
      "--main programs/resnet50_train/trainer_0_main_program.desc --batch_size 4 --samples 4 "
      "--startup programs/resnet50_train/trainer_0_startup_program.desc --loss mean_0.tmp_0");
  EXPECT_EQ(
      Run("shakedown-trial --rank 0 --device_id 0 --ctx_filename trial/profile_ctx.0 --digest "
          "--profile_start_step 1 --profile_end_step 4 --fetch learning_rate_warmup=rate.npy")
          .status,
      0);
  const TrialResult result = ResultIn("trial");
  ASSERT_TRUE(Succeeded(result));
  EXPECT_EQ(result.parameter_count, 25'557'032);
  EXPECT_EQ(result.digest.size(), 161U);
  // The schedule's sub-blocks take the rate from 0.1 to 0.05 over 50,050 steps.
  EXPECT_TRUE(Close(LoadNpy("rate.npy"), {0.1 - 0.05 * 3 / 50050}, 1e-6, 0));
  // On one repeated batch PyTorch goes 7.2, 1.5, 27, 66: from chance among 1000 classes, to about
  // chance among the batch's 4, and then the learning rate overshoots.
  ASSERT_EQ(result.losses.size(), 4U);
  EXPECT_NEAR(result.losses[0], std::log(1000), 0.7);
  EXPECT_NEAR(result.losses[1], 1.5, 0.7);
  EXPECT_GT(result.losses[2], 7);
}

TEST_F(PaddlePrograms, TheOtherInferenceProgramsRun) {
  for (const char* flags : {
           "--main programs/fit_a_line_2018/__model__ --params programs/fit_a_line_2018",
           "--main programs/cartpole_mlp/__model__ --params programs/cartpole_mlp --batch_size 3",
           "--main programs/cifar_resnet/__model__ --params programs/cifar_resnet",
           "--main programs/conv_bn_relu/model.pdmodel --params "
           "programs/conv_bn_relu/model.pdiparams",
           "--main programs/conv_bn_hard_swish/conv_bn_hard_swish.pdmodel --params "
           "programs/conv_bn_hard_swish/conv_bn_hard_swish.pdiparams",
       }) {
    PackProgram(flags);
    EXPECT_TRUE(Succeeded(Replay("trial --check_numerics" + std::string(kFewSteps)))) << flags;
  }
}

TEST_F(PaddlePrograms, WithoutWeightsTheyAreSyntheticAndTheResultSaysSo) {
  const std::string output = PackProgram("--main programs/mobilenet_v1/__model__");
  const TrialResult result = Replay(fmt::format("trial {} --fetch {}=out.npy", kFewSteps, output));
  EXPECT_EQ(result.synthetic_inputs, Strings{"image"});
  EXPECT_TRUE(result.synthetic_weights);
  const std::vector<double> chances = LoadNpy("out.npy");
  EXPECT_NEAR(std::reduce(chances.begin(), chances.end()), 1, 1e-4);
}

TEST_F(PaddlePrograms, WhatIsOutOfScopeIsRefusedByName) {
  Pack("trial", "--main programs/lac_gru/__model__");
  EXPECT_TRUE(Failed(Replay("trial"), ErrorType::kUnimplemented, "crf_decoding, gru"));
}

}  // namespace
}  // namespace shakedown
