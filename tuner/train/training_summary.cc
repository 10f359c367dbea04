#include "tuner/train/training_summary.h"

#include <utility>

#include "base/json.h"
#include "base/strings.h"
#include "tuner/format/summary.h"

namespace shakedown {
namespace {

Json DocumentOf(const TrainingOutcome& outcome, int64_t tokens_per_sample,
                const std::string& command) {
  const TrialResult& result = outcome.result;
  const bool failed = result.error_type.has_value();
  const std::optional<TrainingCheckpoint>& saved = outcome.checkpoint;
  Json validated_at = Json::array();
  Json validation_losses = Json::array();
  for (const auto& [steps, loss] : outcome.validation) {
    validated_at.push_back(steps);
    validation_losses.push_back(loss);
  }
  return {{"schema_version", 1},
          {"ErrorType", failed ? Json(Name(*result.error_type)) : Json()},
          {"error_message", failed ? Json(result.error_message) : Json()},
          {"model", result.provenance.model},
          {"strategy", result.provenance.strategy},
          {"device", result.device},
          {"parameter_count", result.parameter_count},
          {"first_step", outcome.first_step},
          {"steps", outcome.first_step + std::ssize(result.losses)},
          {"samples_per_second", result.samples_per_second},
          {"tokens_per_second",
           tokens_per_sample == 0 || failed
               ? Json()
               : Json(result.samples_per_second * static_cast<double>(tokens_per_sample))},
          {"model_tflops_per_second", result.model_tflops_per_second},
          {"hardware_tflops_per_second", result.hardware_tflops_per_second},
          {"peak_bytes", result.memory.total},
          {"outside_arena_bytes", result.memory.outside_arena},
          {"host_bytes_before", result.host_bytes_before},
          {"host_peak_bytes", result.host_peak_bytes},
          {"host_bytes_after", outcome.host_bytes_after},
          {"skipped_steps", result.skipped_steps},
          {"out", saved ? Json(saved->folder.parent_path().string()) : Json()},
          {"checkpoint_steps", saved ? Json(saved->steps) : Json()},
          {"resume_command", saved ? Json(command) : Json()},
          {"validation_steps", validated_at},
          {"validation_losses", validation_losses},
          {"losses", result.losses}};
}

// YAML 1.1 takes a number with an exponent for text, unless it has a point.
std::string YamlOf(const Json& value) {
  if (value.is_number_float()) return fmt::format("{:.9e}", value.get<double>());
  if (!value.is_array()) return JsonLine(value);
  Strings items;
  for (const Json& item : value) items.push_back(YamlOf(item));
  return "[" + Join(items) + "]";
}

}  // namespace

TrainingSummary::TrainingSummary(const TrainingOutcome& outcome, const Model& model,
                                 std::string command)
    : outcome_(outcome), command_(std::move(command)) {
  if (!model.fields.empty() && IsIndex(model.fields[0].type.dtype))
    tokens_per_sample_ = model.fields[0].row_elements();
}

std::string TrainingSummary::Text() const {
  const TrialResult& result = outcome_.result;
  const int64_t first = outcome_.first_step;
  std::string text = first > 0 ? fmt::format("Resumed after {} steps.\n", first) : "";
  const auto row = [&](const char* heading, const std::string& value) {
    text += fmt::format("{:<9}{}\n", heading, value);
  };
  if (outcome_.stopped) {
    row("Stopped", result.error_message.substr(result.error_message.find(' ') + 1));
  } else {
    // A trial's summary would count the steps from the start of this launch.
    TrialResult without_steps = result;
    without_steps.losses.clear();
    without_steps.skipped_steps = 0;
    text += Summary(without_steps);
  }
  if (!result.error_type) {
    const double tokens = result.samples_per_second * static_cast<double>(tokens_per_sample_);
    row("Work", fmt::format("{}{:.3g} TFLOP/s with recomputation",
                            tokens > 0 ? FormatRate(tokens) + " tokens/s, " : "",
                            result.hardware_tflops_per_second));
    row("Host",
        fmt::format("{} before, {} at the peak, {} after the last step; the arena never changes",
                    FormatBytes(result.host_bytes_before), FormatBytes(result.host_peak_bytes),
                    FormatBytes(outcome_.host_bytes_after)));
  }
  if (const int64_t steps = std::ssize(result.losses); steps > 0) {
    const std::string last =
        fmt::format(", {:.5g} in step {}", result.losses.back(), first + steps - 1);
    row("Loss",
        fmt::format("{:.5g} in step {}{}", result.losses.front(), first, steps > 1 ? last : ""));
  }
  if (!outcome_.validation.empty()) {
    const auto& [steps, loss] = outcome_.validation.back();
    row("", fmt::format("{:.5g} on the validation data, after {} steps", loss, steps));
  }
  if (result.skipped_steps > 0) {
    row("", fmt::format("{} step(s) overflowed and changed no weight; the loss scale is now {:g}",
                        result.skipped_steps, result.loss_scale));
  }
  if (const std::optional<TrainingCheckpoint>& saved = outcome_.checkpoint) {
    row("Saved", fmt::format("{} has the first {} steps, and {} is beside it",
                             saved->folder.string(), saved->steps, outcome_.weights_file));
    row("Resume", command_);
    if (!result.error_type) row("", "with more --steps or --epochs");
    if (result.error_type == ErrorType::kOutOfRange)
      row("", "with --allow_new_data, once the data is fixed");
  }
  return text;
}

std::string TrainingSummary::ToJson() const {
  return JsonText(DocumentOf(outcome_, tokens_per_sample_, command_));
}

std::string TrainingSummary::ToYaml() const {
  const Json document = DocumentOf(outcome_, tokens_per_sample_, command_);
  std::string text;
  for (const auto& entry : document.items())
    text += fmt::format("{}: {}\n", entry.key(), YamlOf(entry.value()));
  return text;
}

}  // namespace shakedown
