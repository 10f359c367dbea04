#pragma once

#include <functional>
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
  double seconds = 0;
};

struct SelfTestOptions {
  // Empty for every op.
  Strings ops;
  // Empty for all.
  std::vector<DType> precisions;
  // Unset for the CPU.
  std::optional<GpuOptions> gpu;
  // Called before each row.
  std::function<void(size_t done, size_t rows)> progress;
};

// Compares every kernel, in each precision, with the CPU's fp32 answer from one
// thread and the processor's baseline instructions.
SelfTest RunSelfTest(const SelfTestOptions& options);

// Empty if each number is within `tolerance` of the expected one, relative to that plus the
// tensor's root mean square. Integers must be equal, and a NaN never passes.
std::string Difference(const Tensors& actual, const Tensors& expected, double tolerance);

}  // namespace shakedown
