#include "tuner/trial/verdict.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace shakedown {
namespace {

using Ending = RankReport::Ending;

// The rank that most likely started the trouble, among those that did not finish. One that was
// waiting for others, or was stopped because of them, is blamed only if there is no better.
const RankReport* FirstCause(const std::vector<const RankReport*>& reports) {
  const auto suspicion = [](const RankReport* report) {
    const bool stopped = report->ending == Ending::kStopped;
    const int order = report->ending == Ending::kFailed ? 0 : 4;
    return std::pair(order + (report->was_waiting ? 2 : 0) + (stopped ? 1 : 0), report->ended_at);
  };
  const RankReport* cause = nullptr;
  for (const RankReport* report : reports) {
    if (report->ending == Ending::kFinished) continue;
    if (cause == nullptr || suspicion(report) < suspicion(cause)) cause = report;
  }
  return cause;
}

void Blame(const Reports& reports, const RankReport* cause, TrialResult& result) {
  const auto silent = std::ranges::find_if(reports, [](const auto& report) { return !report; });
  const bool only_echoes =
      cause == nullptr || (cause->was_waiting && cause->ending != Ending::kFailed);
  if (only_echoes && silent != reports.end()) {
    result.error_type = ErrorType::kUnavailable;
    result.error_rank = static_cast<int>(silent - reports.begin());
    result.error_message =
        fmt::format("rank {} never started, or never reported", *result.error_rank);
    if (cause != nullptr) {
      result.error_message += fmt::format("; rank {} {}", cause->rank, cause->error_message);
    }
    return;
  }
  if (cause == nullptr) return;
  result.error_type = cause->error_type;
  result.error_message = cause->error_message;
  result.error_rank = cause->rank;
  if (cause->ending != Ending::kFailed) {
    result.error_message = fmt::format("rank {} {}", cause->rank, cause->error_message);
  }
  if (cause->error_step >= 0) result.error_step = cause->error_step;
  if (!cause->bad_value.op.empty()) result.bad_value = cause->bad_value;
}

// Combines a series over the ranks that have one, as far as all of those got.
template <typename Combine>
std::vector<double> AcrossRanks(const std::vector<const RankReport*>& reports,
                                std::vector<double> RankReport::*series, const Combine& combine) {
  std::vector<const std::vector<double>*> rows;
  size_t length = SIZE_MAX;
  for (const RankReport* report : reports) {
    if ((report->*series).empty()) continue;
    rows.push_back(&(report->*series));
    length = std::min(length, rows.back()->size());
  }
  std::vector<double> combined;
  std::vector<double> column(rows.size());
  for (size_t step = 0; !rows.empty() && step < length; ++step) {
    for (size_t i = 0; i < rows.size(); ++i) column[i] = (*rows[i])[step];
    combined.push_back(combine(column));
  }
  return combined;
}

double Mean(const std::vector<double>& values) {
  return std::reduce(values.begin(), values.end()) /
         static_cast<double>(std::max<size_t>(values.size(), 1));
}

void AddFacts(const RankReport& report, TrialResult& result) {
  if (result.device.empty()) {
    result.device = report.device;
    result.provenance.hardware = report.hardware;
    result.provenance.threads = report.threads;
  }
  if (report.memory.total > result.memory.total) result.memory = report.memory;
  result.parameter_count = std::max(result.parameter_count, report.parameter_count);
  result.setup_seconds = std::max(result.setup_seconds, report.setup_seconds);
  result.host_peak_bytes = std::max(result.host_peak_bytes, report.host_peak_bytes);
  result.host_bytes_before = std::max(result.host_bytes_before, report.host_bytes_before);
  result.loss_scale = std::max(result.loss_scale, report.loss_scale);
  result.skipped_steps = std::max(result.skipped_steps, report.skipped_steps);
  for (const std::string& input : report.synthetic_inputs) {
    if (std::ranges::count(result.synthetic_inputs, input) == 0)
      result.synthetic_inputs.push_back(input);
  }
  result.synthetic_weights |= report.synthetic_weights;
  for (const auto& [name, part] : report.digest) {
    GradientDigest& whole = result.digest[name];
    whole.norm = std::hypot(whole.norm, part.norm);
    whole.projections.resize(part.projections.size());
    for (size_t i = 0; i < part.projections.size(); ++i)
      whole.projections[i] += part.projections[i];
  }
  for (const auto& [kind, bytes] : report.collective_bytes) {
    result.collective_bytes[kind] = std::max(result.collective_bytes[kind], bytes);
  }
}

}  // namespace

TrialResult Verdict(const Reports& reports, TrialResult result) {
  std::vector<const RankReport*> given;
  double flops = 0;
  double recomputed = 0;
  for (const std::optional<RankReport>& report : reports) {
    result.rank_mean_step_seconds.push_back(report ? Mean(report->step_seconds) : 0);
    if (!report) continue;
    given.push_back(&*report);
    AddFacts(*report, result);
    flops += report->product_flops;
    recomputed += report->recomputed_flops;
    for (const auto& [phase, seconds] : report->phase_seconds) {
      result.phase_seconds[phase] += seconds / static_cast<double>(reports.size());
    }
  }
  result.losses = AcrossRanks(given, &RankReport::losses, Mean);
  result.step_seconds = AcrossRanks(given, &RankReport::step_seconds,
                                    [](const auto& column) { return std::ranges::max(column); });
  Blame(reports, FirstCause(given), result);
  if (result.error_type) return result;

  result.throughput = 1 / Mean(result.step_seconds);
  result.samples_per_second = result.throughput * static_cast<double>(result.batch_size);
  result.model_tflops_per_second = result.throughput * flops / 1e12;
  result.hardware_tflops_per_second = result.throughput * (flops + recomputed) / 1e12;
  return result;
}

}  // namespace shakedown
