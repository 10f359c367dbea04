#pragma once

#include "tests/support/emulated_gpu.h"

namespace shakedown {

using Gradients = std::map<std::string, std::vector<double>>;

// The test of equality that the design sets: |difference| <= tolerance * (|g| + 1e-4 |all g|).
// The second term is for gradients that are zero in theory, such as a key bias's.
testing::AssertionResult SameGradients(const Gradients& actual, const Gradients& expected,
                                       double tolerance = 1e-4, double floor = 1e-4);

// For tests that compare one way to train with another.
class TrainingTest : public EmulatedGpuTest {
 protected:
  struct Outcome {
    Gradients gradients;
    Digest digest;
    std::vector<double> losses;
  };

  // On the CPU, unless the test calls this.
  void SetUp() override {}
  void UseEmulatedGpus() { EmulatedGpuTest::SetUp(); }

  // Step 0's gradients in full, and six losses. `names` are the parameters, if they are known.
  Outcome Train(const std::string& trial, Strings names = {}) const;
  // Whether the trial trains as the serial run did. Its digest must agree too. `rounding` is how
  // far the serial run's own gradients move in the trial's precision, where that is known.
  testing::AssertionResult Matches(const std::string& trial, const Outcome& serial, bool half,
                                   double rounding = 0) const;
  // Packs the model serially and under each strategy. Where half precision alone moves the serial
  // run's gradients past the usual tolerance, the strategy must stay within twice that distance,
  // and must also equal the serial run in fp32.
  void ExpectSerialResults(const std::string& model, const Strings& strategies,
                           const std::string& run_flags = "") const;
};

}  // namespace shakedown
