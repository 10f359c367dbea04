#include "tuner/launch/result_aggregation.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace shakedown {
namespace {

using Ending = RankReport::Ending;

// How a rank ended, from the likeliest cause of a failure to a mere consequence of it.
enum class Suspicion {
  kFailedAlone,
  kFailedInCollective,
  kSignalled,
  kStalledAlone,
  kSilent,
  kKeptOthersWaiting,
  kStalledWaiting,
  kLostPeer,
  kStopped,
};

Suspicion SuspicionOf(const RankReport& report, bool any_stalled) {
  switch (report.ending) {
    case Ending::kFailed:
      return !report.was_waiting                            ? Suspicion::kFailedAlone
             : report.error_type == ErrorType::kUnavailable ? Suspicion::kLostPeer
                                                            : Suspicion::kFailedInCollective;
    case Ending::kSignalled:
      return Suspicion::kSignalled;
    case Ending::kSilent:
      return Suspicion::kSilent;
    case Ending::kStalled:
      return report.was_waiting ? Suspicion::kStalledWaiting : Suspicion::kStalledAlone;
    default:
      return any_stalled && !report.was_waiting ? Suspicion::kKeptOthersWaiting
                                                : Suspicion::kStopped;
  }
}

struct Suspect {
  Suspicion suspicion;
  const RankReport* report;
};

// Those that did not finish, the likeliest first.
std::vector<Suspect> Suspects(const std::vector<const RankReport*>& reports) {
  const bool any_stalled = std::ranges::count(reports, Ending::kStalled, &RankReport::ending) > 0;
  std::vector<Suspect> suspects;
  for (const RankReport* report : reports) {
    if (report->ending != Ending::kFinished)
      suspects.push_back({SuspicionOf(*report, any_stalled), report});
  }
  std::ranges::stable_sort(suspects, {}, [](const Suspect& suspect) {
    return std::pair(suspect.suspicion, suspect.report->ended_at);
  });
  return suspects;
}

std::string MessageOf(const RankReport& report) {
  return report.ending == Ending::kFailed || report.ending == Ending::kSignalled
             ? report.error_message
             : fmt::format("rank {} {}", report.rank, report.error_message);
}

void BlameAbsent(int rank, const std::vector<Suspect>& suspects, TrialResult& result) {
  result.error_type = ErrorType::kUnavailable;
  result.error_rank = rank;
  result.error_message = fmt::format("rank {} never started, or never reported", rank);
  if (!suspects.empty()) result.error_message += "; " + MessageOf(*suspects.front().report);
}

// A stall's message also names the collective at which another rank stood.
void AddWitness(const std::vector<Suspect>& suspects, TrialResult& result) {
  const auto waiting = std::ranges::find_if(suspects, [](const Suspect& suspect) {
    return suspect.report->was_waiting && !suspect.report->place.empty();
  });
  if (waiting == suspects.end()) return;
  const RankReport& witness = *waiting->report;
  result.error_message += fmt::format("; rank {} was waiting {}", witness.rank, witness.place);
  if (!result.error_step && witness.error_step >= 0) result.error_step = witness.error_step;
}

void Blame(const Reports& reports, const std::vector<Suspect>& suspects, TrialResult& result) {
  const auto absent = std::ranges::find_if(reports, [](const auto& report) { return !report; });
  const auto is_echo = [](const Suspect& suspect) {
    return suspect.suspicion >= Suspicion::kKeptOthersWaiting ||
           (suspect.suspicion == Suspicion::kSignalled && suspect.report->was_waiting);
  };
  if (absent != reports.end() && (suspects.empty() || is_echo(suspects.front())))
    return BlameAbsent(static_cast<int>(absent - reports.begin()), suspects, result);
  if (suspects.empty()) return;

  const auto [suspicion, cause] = suspects.front();
  result.error_type = cause->error_type;
  result.error_message = MessageOf(*cause);
  result.error_rank = cause->rank;
  if (cause->error_step >= 0) result.error_step = cause->error_step;
  if (!cause->bad_value.op.empty()) result.bad_value = cause->bad_value;

  const auto silent = std::ranges::count(suspects, Suspicion::kSilent, &Suspect::suspicion);
  if (suspicion == Suspicion::kSilent && 2 * silent > std::ssize(reports)) {
    // It is as likely that the rank which writes this is the one cut off.
    result.error_rank.reset();
    result.error_message = fmt::format(
        "{} of the {} ranks stopped answering, so the network may be down", silent, reports.size());
  }
  if (suspicion >= Suspicion::kStalledAlone && suspicion <= Suspicion::kKeptOthersWaiting)
    AddWitness(suspects, result);
  if (suspicion == Suspicion::kStalledWaiting && reports.size() > 1) {
    result.error_rank.reset();
    result.error_message += "; every rank was waiting, so a link between them may be down";
  }
  if (suspicion == Suspicion::kLostPeer && reports.size() > 1) {
    // No rank failed by itself, and the first to notice a dead link may be at either end.
    result.error_rank.reset();
    result.error_message = fmt::format("rank {} reports: {}", cause->rank, result.error_message);
  }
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

void AddShards(const Digest& shards, Digest& digest) {
  for (const auto& [name, shard] : shards) {
    GradientDigest& whole = digest[name];
    whole.norm = std::hypot(whole.norm, shard.norm);
    for (const auto numbers : {&GradientDigest::projections, &GradientDigest::sketch}) {
      (whole.*numbers).resize((shard.*numbers).size());
      std::ranges::transform(whole.*numbers, shard.*numbers, (whole.*numbers).begin(), std::plus());
    }
  }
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
  AddShards(report.digest, result.digest);
  AddShards(report.update.variables, result.update.variables);
  result.update.step = std::max(result.update.step, report.update.step);
  for (const Fallback& fallback : report.fallbacks) {
    if (std::ranges::count(result.fallbacks, fallback) == 0) result.fallbacks.push_back(fallback);
  }
  for (const auto& [kind, bytes] : report.collective_bytes) {
    result.collective_bytes[kind] = std::max(result.collective_bytes[kind], bytes);
  }
}

}  // namespace

RankReport SilentRank(int rank) {
  return {.rank = rank,
          .ending = Ending::kSilent,
          .error_type = ErrorType::kExecutionTimeout,
          .error_message = "stopped answering: it is suspended, or its host or network is down"};
}

TrialResult AggregateResult(const Reports& reports, TrialResult result) {
  std::vector<const RankReport*> given;
  double flops = 0;
  double recomputed = 0;
  for (const std::optional<RankReport>& report : reports) {
    result.rank_mean_step_seconds.push_back(report ? Mean(report->step_seconds) : 0);
    if (!report) continue;
    given.push_back(&*report);
    AddFacts(*report, result);
    flops += report->matmul_flops;
    recomputed += report->recomputed_flops;
    for (const auto& [phase, seconds] : report->phase_seconds) {
      result.phase_seconds[phase] += seconds / static_cast<double>(reports.size());
    }
  }
  result.losses = AcrossRanks(given, &RankReport::losses, Mean);
  result.step_seconds = AcrossRanks(given, &RankReport::step_seconds,
                                    [](const auto& column) { return std::ranges::max(column); });
  Blame(reports, Suspects(given), result);
  if (result.error_type) return result;

  result.throughput = 1 / Mean(result.step_seconds);
  result.samples_per_second = result.throughput * static_cast<double>(result.batch_size);
  result.model_tflops_per_second = result.throughput * flops / 1e12;
  result.hardware_tflops_per_second = result.throughput * (flops + recomputed) / 1e12;
  return result;
}

}  // namespace shakedown
