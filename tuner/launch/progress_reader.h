#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/files.h"

namespace shakedown {

struct StepProgress {
  int64_t step = 0;
  double seconds = 0;
  std::optional<double> loss;
  int64_t device_bytes = 0;
  int64_t host_bytes = 0;
};

// Such as "loss 0.484996, 0.052 ms a step, device 6.8 KiB, host 7.9 MiB".
std::string Describe(const StepProgress& step);

// Follows the file that a running trial's --progress writes.
class ProgressReader {
 public:
  explicit ProgressReader(fs::path file) : file_(std::move(file)) {}

  // The steps that have ended since the last call.
  std::vector<StepProgress> Read();

 private:
  fs::path file_;
  int64_t offset_ = 0;
};

}  // namespace shakedown
