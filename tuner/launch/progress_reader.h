// Follows the file of JSON lines that a running trial's --progress writes. Each step is returned
// once, in order. The file need not exist yet, and a line that is still being written is left for
// the next read.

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

// Such as "loss 0.484996, 0.052 ms per step, device 6.8 KiB, host 7.9 MiB".
std::string Describe(const StepProgress& step);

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
