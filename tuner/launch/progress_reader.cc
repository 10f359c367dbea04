#include "tuner/launch/progress_reader.h"

#include <fstream>

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"

namespace shakedown {

std::string Describe(const StepProgress& step) {
  return fmt::format("loss {:.6f}, {:.3f} ms per step, device {}, host {}", step.loss.value_or(0),
                     1e3 * step.seconds, FormatBytes(step.device_bytes),
                     FormatBytes(step.host_bytes));
}

std::vector<StepProgress> ProgressReader::Read() {
  std::vector<StepProgress> steps;
  std::ifstream file(file_);
  file.seekg(offset_);
  // A line without its end is still being written.
  for (std::string line; std::getline(file, line) && !file.eof(); offset_ += std::ssize(line) + 1) {
    const auto json = SortedJson::parse(line, nullptr, false);
    if (json.is_discarded()) continue;
    StepProgress& step = steps.emplace_back(
        StepProgress{json["step"], json["seconds"], {}, json["device_bytes"], json["host_bytes"]});
    if (json["loss"].is_number()) step.loss = json["loss"].get<double>();
  }
  return steps;
}

}  // namespace shakedown
