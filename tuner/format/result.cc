#include "tuner/format/result.h"

#include <algorithm>
#include <cmath>

#include "base/json.h"
#include "tuner/format/run_flags.h"

namespace shakedown {
namespace {

constexpr const char* kFlopsFormula =
    "2 FLOPs a multiply-add in matrix products, convolutions and attention (counted as unfused and "
    "unmasked), forward and backward, summed over ranks, times Throughput";

// Each of these lists a struct's keys once, for both writing and reading.
template <typename Memory, typename Key>
void MemoryKeys(Memory& memory, const Key& key) {
  key("parameters", memory.parameters);
  key("other_state", memory.other_state);
  key("temporaries", memory.temporaries);
  key("workspace", memory.workspace);
  key("temporaries_lower_bound", memory.live_temporaries);
  key("on_host", memory.on_host);
  key("outside_arena", memory.outside_arena);
}

template <typename Value, typename Key>
void BadValueKeys(Value& bad, const Key& key) {
  key("op", bad.op);
  key("variable", bad.variable);
  key("call_stack", bad.call_stack);
  key("saved_inputs", bad.saved_inputs);
}

template <typename Entry, typename Key>
void FallbackKeys(Entry& fallback, const Key& key) {
  key("op", fallback.op);
  key("library", fallback.library);
  key("reason", fallback.reason);
  key("expected", fallback.expected);
}

template <typename Origin, typename Key>
void ProvenanceKeys(Origin& origin, const Key& key) {
  key("command", origin.command);
  key("packed_with", origin.packed_with);
  key("model", origin.model);
  key("strategy", origin.strategy);
  key("seed", origin.seed);
  key("program_hash", origin.program_hash);
  key("build", origin.build);
  key("hardware", origin.hardware);
  key("threads", origin.threads);
  for (const RunFlag& flag : RunFlags()) {
    if (flag.is_recorded)
      std::visit([&](auto member) { key(flag.name.c_str(), origin.settings.*member); },
                 flag.member);
  }
  key("run_token", origin.run_token);
}

template <typename Result, typename Key>
void MeasurementKeys(Result& result, const Key& key) {
  key("real", result.real);
  key("samples_per_second", result.samples_per_second);
  key("peak_bytes", result.memory.total);
  key("device", result.device);
  key("world_size", result.world_size);
  key("batch_size", result.batch_size);
  key("parameter_count", result.parameter_count);
  key("synthetic_inputs", result.synthetic_inputs);
  key("synthetic_weights", result.synthetic_weights);
  key("setup_seconds", result.setup_seconds);
  key("host_peak_bytes", result.host_peak_bytes);
  key("host_bytes_before", result.host_bytes_before);
  key("model_tflops_per_second", result.model_tflops_per_second);
  key("hardware_tflops_per_second", result.hardware_tflops_per_second);
  key("loss_scale", result.loss_scale);
  key("skipped_steps", result.skipped_steps);
  key("step_seconds", result.step_seconds);
  key("rank_mean_step_seconds", result.rank_mean_step_seconds);
  key("phase_seconds", result.phase_seconds);
  key("collective_bytes", result.collective_bytes);
}

auto Writer(Json& json) {
  return [&json](const char* key, const auto& value) { json[key] = value; };
}

bool Has(const Json& json, const char* key) { return json.contains(key) && !json[key].is_null(); }

auto Reader(const Json& json) {
  return [&json](const char* key, auto& value) {
    if (Has(json, key)) json[key].get_to(value);
  };
}

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

// JSON writes a number that is not finite as null.
double NumberOrNaN(const Json& json) { return json.is_null() ? std::nan("") : json.get<double>(); }

// A digest is stored as one object for each of its members, by the variable's name.
template <typename Result, typename Key>
void DigestKeys(Result& result, const Key& key) {
  key("gradient_norms", result.digest, &GradientDigest::norm);
  key("gradient_projections", result.digest, &GradientDigest::projections);
  key("gradient_sketches", result.digest, &GradientDigest::sketch);
  key("updated_norms", result.update.variables, &GradientDigest::norm);
  key("update_sketches", result.update.variables, &GradientDigest::sketch);
}

void ReadNumbers(const Json& json, double& number) { number = NumberOrNaN(json); }

void ReadNumbers(const Json& json, std::vector<double>& numbers) {
  for (const Json& number : json) numbers.push_back(NumberOrNaN(number));
}

TrialResult FromJson(const Json& json) {
  Require(json.contains("ErrorType"), "not a trial result");
  if (json.value("schema_version", 0) > kResultVersion) {
    Fail(ErrorType::kUnimplemented, "the result's schema_version is newer than this Shakedown");
  }
  TrialResult result;
  if (Has(json, "ErrorType")) {
    result.error_type = ErrorTypeNamed(json["ErrorType"].get<std::string>());
    Require(result.error_type.has_value(), "its ErrorType is not one of the twelve classes");
  }
  const auto read = Reader(json);
  read("Throughtput", result.throughput);
  read("Throughput", result.throughput);
  read("error_message", result.error_message);
  if (Has(json, "error_rank")) result.error_rank = json["error_rank"].get<int>();
  if (Has(json, "error_step")) result.error_step = json["error_step"].get<int64_t>();
  MeasurementKeys(result, read);
  for (const Json& loss : json.value("losses", Json())) result.losses.push_back(NumberOrNaN(loss));
  if (Has(json, "bad_value")) BadValueKeys(result.bad_value.emplace(), Reader(json["bad_value"]));
  if (Has(json, "device_memory")) MemoryKeys(result.memory, Reader(json["device_memory"]));
  if (Has(json, "reproduce")) ProvenanceKeys(result.provenance, Reader(json["reproduce"]));
  for (const Json& fallback : json.value("fallbacks", Json()))
    FallbackKeys(result.fallbacks.emplace_back(), Reader(fallback));
  read("digest_step", result.update.step);
  DigestKeys(result, [&](const char* key, Digest& digest, auto member) {
    if (!Has(json, key)) return;
    for (const auto& entry : json[key].items())
      ReadNumbers(entry.value(), digest[entry.key()].*member);
  });
  return result;
}

}  // namespace

double TrialResult::StepSecondsPercentile(double percent) const {
  std::vector<double> sorted = step_seconds;
  std::ranges::sort(sorted);
  const double rank = std::ceil(percent / 100 * static_cast<double>(sorted.size()));
  return sorted.at(static_cast<size_t>(std::max(rank, 1.0)) - 1);
}

std::string ToJson(const TrialResult& result) {
  const bool failed = result.error_type.has_value();
  Json json = {{"schema_version", kResultVersion},
               {"Throughput", result.throughput},
               // Paddle's tuners of 2023 read this spelling.
               {"Throughtput", result.throughput},
               {"ErrorType", failed ? Json(Name(*result.error_type)) : Json()},
               {"error_message", failed ? Json(result.error_message) : Json()},
               {"error_rank", OrNull(result.error_rank)},
               {"error_step", OrNull(result.error_step)}};
  if (result.bad_value) BadValueKeys(*result.bad_value, Writer(json["bad_value"]));
  json["losses"] = result.losses;
  MeasurementKeys(result, Writer(json));
  Json percentiles;
  if (!result.step_seconds.empty()) {
    for (const int percent : {0, 50, 90, 99, 100}) {
      percentiles[fmt::format("p{}", percent)] = result.StepSecondsPercentile(percent);
    }
  }
  json["step_seconds_percentiles"] = percentiles;
  json["model_flops_formula"] = kFlopsFormula;
  MemoryKeys(result.memory, Writer(json["device_memory"]));
  json["fallbacks"] = Json::array();
  for (const Fallback& fallback : result.fallbacks)
    FallbackKeys(fallback, Writer(json["fallbacks"].emplace_back()));
  if (result.provenance.settings.digest || !result.digest.empty()) {
    json["digest_step"] = result.update.step;
    DigestKeys(result, [&](const char* key, const Digest& digest, auto member) {
      std::map<std::string, Json> by_name;
      for (const auto& [name, entry] : digest) by_name[name] = entry.*member;
      json[key] = by_name;
    });
  }
  ProvenanceKeys(result.provenance, Writer(json["reproduce"]));
  if (result.replay) {
    json["replay"] = {{"recurred", OrNull(result.replay->recurred)},
                      {"explanation", result.replay->explanation}};
  }
  return JsonText(json);
}

TrialResult ParseResult(std::string_view json) {
  try {
    return FromJson(ParseJson(json, kMaxRecordBytes));
  } catch (const Json::exception& error) {
    Fail(ErrorType::kInvalidArgument, "not a trial result, or a damaged one: {}", error.what());
  }
}

}  // namespace shakedown
