#include "tests/support/training_runs.h"

#include <cmath>

#include "ops/op_table.h"
#include "tuner/trial/digest.h"

namespace shakedown {

testing::AssertionResult SameGradients(const Gradients& actual, const Gradients& expected,
                                       double tolerance, double floor) {
  std::map<std::string, double> squares;
  double all = 0;
  for (const auto& [name, gradient] : expected) {
    for (const double g : gradient) squares[name] += g * g;
    all += squares[name];
  }
  for (const auto& [name, gradient] : expected) {
    if (actual.at(name).size() != gradient.size())
      return testing::AssertionFailure() << name << " has another size";
    double error = 0;
    for (size_t i = 0; i < gradient.size(); ++i)
      error += std::pow(actual.at(name)[i] - gradient[i], 2);
    if (std::sqrt(error) <= tolerance * (std::sqrt(squares[name]) + floor * std::sqrt(all)))
      continue;
    return testing::AssertionFailure() << name << " is off by " << std::sqrt(error) << " in "
                                       << std::sqrt(squares[name]) << " of " << std::sqrt(all);
  }
  return expected.empty() ? testing::AssertionFailure() << "no gradients"
                          : testing::AssertionSuccess();
}

TrainingTest::Outcome TrainingTest::Train(const std::string& trial, Strings names) const {
  const auto run = [&](int steps, const std::string& flags) {
    TrialResult result = Replay(fmt::format(
        "{} --timeout 60 --profile_start_step 0 --profile_end_step {} {}", trial, steps, flags));
    if (result.error_type) throw std::runtime_error(result.error_message);
    return result;
  };
  if (names.empty()) {
    for (const auto& [name, summary] : run(1, "--digest").digest) names.push_back(name);
  }
  std::string fetches;
  for (const std::string& name : names) fetches += fmt::format(" --fetch {0}@GRAD={0}.npy", name);
  Outcome outcome{.digest = run(1, "--digest" + fetches).digest, .losses = run(6, "").losses};
  for (const std::string& name : names) outcome.gradients[name] = LoadNpy(name + ".npy");
  return outcome;
}

testing::AssertionResult TrainingTest::Matches(const std::string& trial, const Outcome& serial,
                                               bool half) const {
  Strings names;
  for (const auto& [name, gradient] : serial.gradients) names.push_back(name);
  const Outcome split = Train(trial, names);
  if (auto same = SameGradients(split.gradients, serial.gradients, half ? 5e-2 : 1e-4); !same)
    return same;
  for (const auto& [name, gradient] : split.gradients) {
    const GradientDigest whole =
        DigestOf(Tensor({DType::kFloat32, {std::ssize(gradient)}}, gradient));
    const GradientDigest& reported = split.digest.at(name);
    if (auto same = Close({reported.norm}, {whole.norm}, 1e-6, 0); !same)
      return same << " in the norm of " << name;
    if (auto same = Close(reported.projections, whole.projections, 1e-6, whole.norm); !same)
      return same << " in the digest of " << name;
  }
  return Close(split.losses, serial.losses, half ? 2e-2 : 2e-4, 0) << " in the losses";
}

void TrainingTest::ExpectSerialResults(const std::string& model, const Strings& strategies,
                                       const std::string& run_flags) const {
  Pack("serial", model + " --overwrite");
  const Outcome serial = Train("serial --device cpu");
  for (const std::string& strategy : strategies) {
    try {
      Pack("split", fmt::format("{} --overwrite --strategy {}", model, strategy));
      EXPECT_TRUE(Matches("split " + run_flags, serial, strategy.find("16") != std::string::npos))
          << model << " " << strategy;
    } catch (const std::exception& error) {
      ADD_FAILURE() << model << " " << strategy << ": " << error.what();
    }
  }
}

}  // namespace shakedown
