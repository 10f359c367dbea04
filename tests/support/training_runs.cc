#include "tests/support/training_runs.h"

#include <algorithm>
#include <cmath>

#include "ops/op_table.h"
#include "tuner/trial/digest.h"

namespace shakedown {

namespace {

// The gradient that is furthest from the expected one, and its relative error. A NaN is furthest.
std::pair<std::string, double> WorstGradient(const Gradients& actual, const Gradients& expected,
                                             double floor = 1e-4) {
  std::map<std::string, double> squares;
  double all = 0;
  for (const auto& [name, gradient] : expected) {
    for (const double g : gradient) squares[name] += g * g;
    all += squares[name];
  }
  std::pair<std::string, double> worst = {"", 0};
  for (const auto& [name, gradient] : expected) {
    if (actual.at(name).size() != gradient.size()) return {name, INFINITY};
    double error = 0;
    for (size_t i = 0; i < gradient.size(); ++i)
      error += std::pow(actual.at(name)[i] - gradient[i], 2);
    if (error == 0) continue;
    const double relative = std::sqrt(error) / (std::sqrt(squares[name]) + floor * std::sqrt(all));
    if (std::isnan(relative)) return {name, INFINITY};
    if (relative > worst.second) worst = {name, relative};
  }
  return worst;
}

}  // namespace

testing::AssertionResult SameGradients(const Gradients& actual, const Gradients& expected,
                                       double tolerance, double floor) {
  if (expected.empty()) return testing::AssertionFailure() << "no gradients";
  const auto [name, error] = WorstGradient(actual, expected, floor);
  if (error <= tolerance) return testing::AssertionSuccess();
  return testing::AssertionFailure() << name << " has a relative error of " << error;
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
                                               bool half, double rounding) const {
  Strings names;
  for (const auto& [name, gradient] : serial.gradients) names.push_back(name);
  const Outcome split = Train(trial, names);
  const double tolerance = half ? std::clamp(2 * rounding, 5e-2, 0.2) : 1e-4;
  if (auto same = SameGradients(split.gradients, serial.gradients, tolerance); !same) return same;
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
      const auto matches = [&](const std::string& keys, double rounding) {
        Pack("split", fmt::format("{} --overwrite --strategy {}", model, keys));
        return Matches("split " + run_flags, serial, keys.find("16") != std::string::npos,
                       rounding);
      };
      testing::AssertionResult same = matches(strategy, 0);
      if (const size_t at = strategy.find("precision="); !same && at != std::string::npos) {
        const std::string precision = strategy.substr(at, std::size("precision=bf16") - 1);
        Pack("rounded", fmt::format("{} --overwrite --strategy {}", model, precision));
        const Gradients rounded = Train("rounded --device cpu").gradients;
        same = matches(strategy, WorstGradient(rounded, serial.gradients).second);
        if (same)
          same = matches(std::string(strategy).replace(at + precision.size() - 4, 4, "fp32"), 0);
      }
      EXPECT_TRUE(same) << model << " " << strategy;
    } catch (const std::exception& error) {
      ADD_FAILURE() << model << " " << strategy << ": " << error.what();
    }
  }
}

}  // namespace shakedown
