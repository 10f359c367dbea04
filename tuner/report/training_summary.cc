#include "tuner/report/training_summary.h"

#include <nlohmann/json.hpp>

#include "graph/strings.h"
#include "tuner/report/summary.h"

namespace shakedown {
namespace {

using Document = nlohmann::ordered_json;

Document DocumentOf(const TrainingOutcome& outcome, int64_t tokens_a_sample) {
  const TrialResult& result = outcome.result;
  const bool failed = result.error_type.has_value();
  return {{"schema_version", 1},
          {"ErrorType", failed ? Document(Name(*result.error_type)) : Document()},
          {"error_message", failed ? Document(result.error_message) : Document()},
          {"model", result.provenance.model},
          {"strategy", result.provenance.strategy},
          {"device", result.device},
          {"parameter_count", result.parameter_count},
          {"first_step", outcome.first_step},
          {"steps", outcome.first_step + std::ssize(result.losses)},
          {"samples_per_second", result.samples_per_second},
          {"tokens_per_second",
           tokens_a_sample == 0 || failed
               ? Document()
               : Document(result.samples_per_second * static_cast<double>(tokens_a_sample))},
          {"model_tflops_per_second", result.model_tflops_per_second},
          {"hardware_tflops_per_second", result.hardware_tflops_per_second},
          {"peak_bytes", result.memory.total},
          {"outside_arena_bytes", result.memory.outside_arena},
          {"host_bytes_before", result.host_bytes_before},
          {"host_peak_bytes", result.host_peak_bytes},
          {"host_bytes_after", outcome.host_bytes_after},
          {"skipped_steps", result.skipped_steps},
          {"losses", result.losses}};
}

std::string Dump(const Document& json, int indent) {
  return json.dump(indent, ' ', false, Document::error_handler_t::replace);
}

// YAML 1.1 takes a number with an exponent for text, unless it has a point.
std::string YamlOf(const Document& value) {
  if (value.is_number_float()) return fmt::format("{:.9e}", value.get<double>());
  if (!value.is_array()) return Dump(value, -1);
  Strings items;
  for (const Document& item : value) items.push_back(YamlOf(item));
  return "[" + Join(items) + "]";
}

}  // namespace

TrainingSummary::TrainingSummary(const TrainingOutcome& outcome, const Model& model)
    : outcome_(outcome) {
  if (!model.fields.empty() && IsIndex(model.fields[0].type.dtype))
    tokens_a_sample_ = model.fields[0].row_elements();
}

std::string TrainingSummary::Text() const {
  const TrialResult& result = outcome_.result;
  std::string text =
      outcome_.first_step > 0
          ? fmt::format("Resumed after {} steps, from which these count.\n", outcome_.first_step)
          : "";
  text += Summary(result);
  if (result.error_type) return text;
  text += fmt::format("{:<9}{}{:.3g} TFLOP/s with recomputation\n", "Work",
                      tokens_a_sample_ > 0 ? FormatRate(result.samples_per_second *
                                                        static_cast<double>(tokens_a_sample_)) +
                                                 " tokens/s, "
                                           : "",
                      result.hardware_tflops_per_second);
  return text +
         fmt::format(
             "{:<9}{} before, {} at the peak, {} after the last step; the arena never changes\n",
             "Host", FormatBytes(result.host_bytes_before), FormatBytes(result.host_peak_bytes),
             FormatBytes(outcome_.host_bytes_after));
}

std::string TrainingSummary::Json() const {
  return Dump(DocumentOf(outcome_, tokens_a_sample_), 2) + "\n";
}

std::string TrainingSummary::Yaml() const {
  const Document document = DocumentOf(outcome_, tokens_a_sample_);
  std::string text;
  for (const auto& entry : document.items())
    text += fmt::format("{}: {}\n", entry.key(), YamlOf(entry.value()));
  return text;
}

}  // namespace shakedown
