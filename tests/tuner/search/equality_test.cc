#include "tuner/search/equality.h"

#include <cmath>
#include <random>

#include "tests/support/assertions.h"

namespace shakedown {
namespace {

using Change = std::function<void(TrialResult&)>;

// Runs whose tensors have unit norm, and a given share of random error.
class Equality : public testing::Test {
 protected:
  static constexpr int kParameters = 12;

  static TrialResult WithNoise(double noise, int seed) {
    std::mt19937 shared(0);
    std::mt19937 own(seed);
    const auto tensor = [&] {
      GradientDigest digest{.norm = 1};
      for (int i = 0; i < 16; ++i) {
        const double right = std::normal_distribution<double>()(shared);
        const double error = std::normal_distribution<double>()(own);
        digest.sketch.push_back((right + noise * error) / std::sqrt(12 * (1 + noise * noise)));
      }
      return digest;
    };
    TrialResult run{.losses = {2, 1}};
    for (int i = 0; i < kParameters; ++i) {
      const std::string name = fmt::format("w{}", i);
      run.digest[name] = tensor();
      run.update.variables[name] = tensor();
      run.update.variables[name + ".moment1"] = tensor();
    }
    run.digest["key_bias"] = {1e-9, {}, std::vector<double>(16)};
    run.update.variables["key_bias"] = tensor();
    return run;
  }

  static Agreement Compared(double noise, const Change& change, int seed = 1) {
    TrialResult run = WithNoise(noise, seed);
    change(run);
    const TrialResult reference = WithNoise(noise, -seed);
    const TrialResult perturbed = WithNoise(noise, 1'000'000 + seed);
    return CompareTraining(run,
                           {reference, &perturbed, noise > 0 ? DType::kBFloat16 : DType::kFloat32});
  }

  static void Scale(GradientDigest& digest, double factor) {
    digest.norm *= factor;
    for (double& number : digest.sketch) number *= factor;
  }
};

TEST_F(Equality, NoticesEachWayToDiffer) {
  const auto why = [](const Change& change) { return Compared(0, change).why_not; };
  EXPECT_EQ(why([](TrialResult& run) {
              run.digest["key_bias"].norm *= 2;
              Scale(run.update.variables["key_bias"], -1);
            }),
            "");
  EXPECT_TRUE(
      Contains(why([](TrialResult& run) { run.digest["w3"].norm *= 1.001; }), "gradient of w3"));
  EXPECT_TRUE(Contains(why([](TrialResult& run) { run.digest["w3"].sketch[5] += 0.01; }),
                       "gradient of w3"));
  EXPECT_TRUE(Contains(why([](TrialResult& run) { Scale(run.update.variables["w3"], 1.05); }),
                       "update of w3 "));
  EXPECT_TRUE(
      Contains(why([](TrialResult& run) { Scale(run.update.variables["w3.moment1"], 1.05); }),
               "update of w3.moment1"));
  EXPECT_TRUE(Contains(why([](TrialResult& run) { run.losses[1] = 1.01; }), "loss in step 1"));
}

TEST_F(Equality, ANanOrAMissingOrZeroTensorNeverPassesHoweverNoisyTheReference) {
  const std::vector<Change> faults = {
      [](TrialResult& run) { run.digest["w3"].norm = NAN; },
      [](TrialResult& run) { run.digest["w3"].sketch[0] = NAN; },
      [](TrialResult& run) { run.digest.erase("w3"); },
      [](TrialResult& run) { Scale(run.digest["w3"], 0); },
      [](TrialResult& run) { Scale(run.digest["w3"], 10); },
      [](TrialResult& run) { run.update.variables["w3"].sketch[0] = NAN; },
      [](TrialResult& run) { Scale(run.update.variables["w3.moment1"], NAN); },
      [](TrialResult& run) { Scale(run.update.variables["key_bias"], NAN); },
      [](TrialResult& run) { Scale(run.update.variables["w3"], 0); },
      [](TrialResult& run) {
        for (auto& [name, gradient] : run.digest) Scale(gradient, 2);
      },
      [](TrialResult& run) { run.losses[0] = NAN; }};
  for (const double noise : {0.0, 0.01, 0.1, 0.3, 3.0}) {
    for (size_t i = 0; i < faults.size(); ++i)
      EXPECT_NE(Compared(noise, faults[i]).why_not, "") << "fault " << i << " at " << noise;
  }
}

TEST_F(Equality, TheToleranceFollowsEachParametersOwnRounding) {
  const TrialResult reference = WithNoise(0, 0);
  TrialResult perturbed = reference;
  Scale(perturbed.digest["w1"], 1.01);
  const auto passes = [&](const std::string& name, double factor) {
    TrialResult run = reference;
    Scale(run.digest[name], factor);
    return CompareTraining(run, {reference, &perturbed}).why_not.empty();
  };
  EXPECT_TRUE(passes("w1", 1.05));
  EXPECT_FALSE(passes("w1", 1.07));
  EXPECT_FALSE(passes("w2", 1.001));
}

// As the last layer's is in a fresh ResNet in bf16.
TEST_F(Equality, AQuietGradientAmongNoisyOnesHasItsDirectionCompared) {
  const TrialResult reference = WithNoise(1, 1);
  TrialResult perturbed = WithNoise(1, 2);
  TrialResult run = WithNoise(1, 3);
  run.digest["w3"] = perturbed.digest["w3"] = reference.digest.at("w3");
  const Yardstick yardstick{reference, &perturbed, DType::kBFloat16};
  EXPECT_EQ(CompareTraining(run, yardstick).why_not, "");
  for (double& number : run.digest["w3"].sketch) number = -number;
  EXPECT_TRUE(Contains(CompareTraining(run, yardstick).why_not, "gradient of w3"));
}

TEST_F(Equality, RoundingAloneFailsNoRun) {
  for (int seed = 1; seed <= 200; ++seed) {
    const double noise = std::pow(10, -3 + seed / 60.0);
    const Agreement agreement = Compared(
        noise, [](TrialResult&) {}, seed);
    EXPECT_EQ(agreement.why_not, "") << noise;
    if (noise < 0.05 || noise > 0.3) {
      EXPECT_EQ(agreement.compared_by_norm > 0, noise > 0.3) << noise;
    }
  }
}

}  // namespace
}  // namespace shakedown
