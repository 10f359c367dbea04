#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ops/backend.h"
#include "ops/op_table.h"

namespace shakedown {

// How one device did on the op table.
struct SelfTest {
  struct Failure {
    std::string row;
    // Such as "gradient, bf16, tensors apart".
    std::string how;
    std::string message;
  };

  std::string device;
  std::string description;
  int checks = 0;
  std::vector<Failure> failures;
  // A fallback that is not expected is a failure too.
  std::vector<Fallback> fallbacks;
  double seconds = 0;
};

// Where a self-test is in the op table.
struct RowProgress {
  // The row's position among the `rows` of the chosen ops.
  size_t index = 0;
  size_t rows = 0;
  std::string row;
  // Of this row alone. It is unset until the row has ended.
  std::optional<SelfTest> outcome;
};

struct SelfTestOptions {
  // Empty for every op.
  Strings ops;
  // Empty for all.
  std::vector<DType> precisions;
  // Unset for the CPU.
  std::optional<GpuOptions> gpu;
  // How many rows to pass over, to go on after one that crashed or hung.
  size_t first_row = 0;
  // Called as each row starts, and as it ends.
  std::function<void(const RowProgress&)> progress;
};

// Compares every kernel, in each precision, with the CPU's fp32 answer from one
// thread and the processor's baseline instructions.
SelfTest RunSelfTest(const SelfTestOptions& options);

// Empty if each number is within `tolerance` of the expected one, relative to that plus the
// tensor's root mean square. Integers must be equal, and a NaN never passes.
std::string Difference(const Tensors& actual, const Tensors& expected, double tolerance);

}  // namespace shakedown
