#include "tuner/format/summary.h"

#include <algorithm>
#include <cmath>

#include "base/strings.h"

namespace shakedown {

std::string Summary(const TrialResult& result) {
  std::string text;
  const auto row = [&](const char* heading, const std::string& value) {
    text += fmt::format("{:<9}{}\n", heading, value);
  };
  const Provenance& origin = result.provenance;
  if (!origin.model.empty()) {
    row("Model", fmt::format("{} ({} parameters{})", origin.model, result.parameter_count,
                             result.synthetic_weights ? ", synthetic" : ""));
  }
  if (!result.device.empty()) {
    row("Run", fmt::format("{} on {}: {}, {} thread(s) per rank", origin.strategy, result.device,
                           origin.hardware, origin.threads));
    row("Data", fmt::format("batch {}{}{}", result.batch_size,
                            result.synthetic_inputs.empty() ? "" : "; synthetic: ",
                            Join(result.synthetic_inputs)));
  }
  if (const size_t steps = result.losses.size(); steps > 0) {
    const std::string last = fmt::format(", {:.5g} in step {}", result.losses.back(), steps - 1);
    row("Loss", fmt::format("{:.5g} in step 0{}", result.losses.front(), steps > 1 ? last : ""));
  }
  if (result.skipped_steps > 0) {
    row("", fmt::format("{} step(s) overflowed and changed no weight; the loss scale is now {:g}",
                        result.skipped_steps, result.loss_scale));
  }
  if (result.memory.total > 0) row("Memory", Describe(result.memory));
  if (result.memory.outside_arena > 0) {
    row("", FormatBytes(result.memory.outside_arena) + " more is in use outside the arena");
  }
  if (result.error_type) {
    row("Failed", fmt::format("{}: {}", Name(*result.error_type), result.error_message));
  } else {
    row("Speed", fmt::format("{:.2f} steps/s, {:.1f} samples/s, {:.3g} TFLOP/s", result.throughput,
                             result.samples_per_second, result.model_tflops_per_second));
    row("Time",
        fmt::format("{:.3f} ms per step (median; 90% within {:.3f}), after {:.3f} s of set-up",
                    1e3 * result.StepSecondsPercentile(50), 1e3 * result.StepSecondsPercentile(90),
                    result.setup_seconds));
    Strings parts;
    for (const char* phase : {"forward", "backward", "optimizer", "communication"}) {
      const auto seconds = result.phase_seconds.find(phase);
      if (seconds != result.phase_seconds.end() && seconds->second > 0)
        parts.push_back(fmt::format("{} {:.3f} ms", phase, 1e3 * seconds->second));
    }
    if (!parts.empty()) row("", Join(parts));
    parts.clear();
    for (const auto& [kind, bytes] : result.collective_bytes) {
      if (bytes > 0) parts.push_back(kind + " " + FormatBytes(bytes));
    }
    if (!parts.empty()) row("Received", Join(parts) + " per step");
  }
  if (!result.real)
    row("Not real",
        fmt::format("rank {} ran without its peers, so only the memory is as in a full run",
                    origin.settings.only_rank));
  if (result.replay) text += result.replay->explanation + "\n";
  return text;
}

std::string ErrorJson(const Error& error) {
  return ToJson({.error_type = error.type(), .error_message = error.what()});
}

}  // namespace shakedown
