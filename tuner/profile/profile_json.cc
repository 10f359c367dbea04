#include <cmath>

#include "base/json.h"
#include "tuner/profile/breakdowns.h"
#include "tuner/profile/findings.h"
#include "tuner/profile/profile_output.h"

namespace shakedown {
namespace {

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json FailureJson(const TrialResult& result) {
  return {{"ErrorType", result.error_type ? Json(Name(*result.error_type)) : Json()},
          {"error_message", result.error_type ? Json(result.error_message) : Json()}};
}

Json TimeRowsJson(const std::vector<TimeRow>& rows) {
  Json list = Json::array();
  for (const TimeRow& row : rows) {
    const std::optional<double> share = row.RooflineShare();
    list.push_back({{"name", row.name},
                    {"seconds", row.seconds},
                    {"calls", row.calls},
                    {"flops", row.flops},
                    {"bytes", row.bytes},
                    {"roofline_share", OrNull(share)},
                    {"bound", share ? Json(row.Bound()) : Json()}});
    if (!row.launch) continue;
    list.back().update({{"op", row.launch->op},
                        {"variable", row.launch->variable},
                        {"module", row.launch->module},
                        {"phase", kPhaseNames.at(static_cast<size_t>(row.launch->phase))}});
  }
  return list;
}

Json RanksJson(const TrialProfile& trial) {
  Json list = Json::array();
  for (const RankTimes& rank : trial.ranks) {
    Json phases;
    for (size_t i = 0; i < kPhaseNames.size(); ++i) phases[kPhaseNames[i]] = rank.phase_seconds[i];
    list.push_back({{"rank", rank.rank},
                    {"step_seconds", rank.step_seconds},
                    {"phase_seconds", phases},
                    {"caused_wait_seconds", trial.waits.caused_seconds.at(rank.rank)}});
  }
  return list;
}

Json CollectivesJson(const CollectiveWaits& waits) {
  Json list = Json::array();
  for (const CollectiveRow& row : waits.collectives) {
    Json ranks = Json::array();
    for (const auto& [rank, times] : row.by_rank) {
      ranks.push_back({{"rank", rank},
                       {"wait_seconds", times.wait_seconds},
                       {"transfer_seconds", times.transfer_seconds},
                       {"exposed_seconds", times.exposed_seconds}});
    }
    list.push_back({{"name", row.name},
                    {"bytes", std::llround(row.bytes)},
                    {"last_rank", row.last_rank < 0 ? Json() : Json(row.last_rank)},
                    {"ranks", ranks}});
  }
  return list;
}

Json PeakJson(const MemoryPeak& peak, int rank) {
  Json json = {{"rank", rank},
               {"peak_bytes", peak.total()},
               {"peak_op", peak.op},
               {"peak_phase", peak.phase},
               {"kinds", Json::object()},
               {"modules", Json::array()},
               {"tensors", Json::array()},
               {"over_step", peak.over_step}};
  for (const auto& [kind, bytes] : BytesByKind(peak)) json["kinds"][kind] = std::llround(bytes);
  for (const auto& [module, bytes] : BytesByModule(peak))
    json["modules"].push_back({{"name", module}, {"bytes", std::llround(bytes)}});
  for (const auto& [name, type, kind, module, bytes, is_temporary] : peak.tensors) {
    json["tensors"].push_back({{"name", name},
                               {"type", type},
                               {"kind", MemoryPeak::kNames.at(kind)},
                               {"module", module},
                               {"bytes", bytes}});
  }
  return json;
}

Json TrialJson(const TrialProfile& trial) {
  const TrialResult& result = trial.result;
  Json json = {{"trial", trial.name},
               {"model", result.provenance.model},
               {"strategy", result.provenance.strategy},
               {"device", result.device},
               {"world_size", result.world_size},
               {"batch_size", result.batch_size},
               {"losses", result.losses}};
  json.update(FailureJson(result));
  json["time"] = Json();
  if (const std::optional<TimeProfile>& time = trial.time) {
    json["time"] = {{"rank", OrNull(trial.shown_rank)},
                    {"step_seconds", time->step_seconds},
                    {"accounted_seconds", time->accounted_seconds},
                    {"roofline",
                     {{"hardware", trial.roofline.hardware},
                      {"fp32_flops", trial.roofline.fp32_flops},
                      {"half_precision_flops", trial.roofline.half_precision_flops},
                      {"bytes_per_second", trial.roofline.bytes}}},
                    {"phases", TimeRowsJson(time->phases)},
                    {"op_types", TimeRowsJson(time->op_types)},
                    {"modules", TimeRowsJson(time->modules)},
                    {"ops", TimeRowsJson(time->ops)}};
  }
  json.update({{"ranks", RanksJson(trial)},
               {"collectives", CollectivesJson(trial.waits)},
               {"straggler", Json()},
               {"memory", trial.memory ? PeakJson(*trial.memory, trial.memory_rank) : Json()},
               {"fallbacks", Json::array()}});
  if (const std::optional<Straggler>& straggler = trial.waits.straggler) {
    json["straggler"] = {{"rank", straggler->rank},
                         {"seconds", straggler->seconds},
                         {"op", straggler->op},
                         {"op_seconds", straggler->op_seconds}};
  }
  for (const Fallback& one : result.fallbacks) {
    json["fallbacks"].push_back({{"op", one.op},
                                 {"library", one.library},
                                 {"reason", one.reason},
                                 {"expected", one.expected}});
  }
  return json;
}

Json ChangesJson(const TrialDifference::Changes& changes) {
  Json list = Json::array();
  for (const AmountChange& one : changes)
    list.push_back({{"name", one.name}, {"first", one.first}, {"second", one.second}});
  return list;
}

Json NumericsJson(const ValueComparison& values) {
  constexpr std::array kMoments = {"start", "forward", "backward", "optimizer"};
  Json json = {{"step", values.step},
               {"tolerance", values.tolerance},
               {"compared", values.compared},
               {"not_finite", values.not_finite},
               {"loss_step", OrNull(values.loss_step)},
               {"first", Json()}};
  if (const std::optional<ValueComparison::Difference>& first = values.first) {
    json["first"] = {
        {"name", first->value.name},
        {"op", first->value.op},
        {"module", first->value.module},
        {"phase", kMoments.at(static_cast<size_t>(first->value.moment))},
        {"rank", OrNull(first->rank)},
        {"largest_earlier_difference", values.largest_earlier},
        {"relative_difference", first->not_finite_in ? Json() : Json(first->relative)}};
  }
  return json;
}

}  // namespace

std::string ToJson(const ProfileReport& report) {
  Json json = {{"schema_version", 1}};
  json.update(FailureJson(report.failed() != nullptr ? report.failed()->result : TrialResult()));
  json.update({{"findings", Json::array()}, {"trials", Json::array()}, {"difference", Json()}});
  for (const ProfileFinding& finding : FindingsOf(report))
    json["findings"].push_back({{"kind", finding.kind}, {"text", finding.text}});
  for (const TrialProfile& trial : report.trials) json["trials"].push_back(TrialJson(trial));
  if (report.trials.size() == 2) {
    const TrialDifference changes = DifferenceOf(report.trials[0], report.trials[1]);
    json["difference"] = {{"numerics", report.values ? NumericsJson(*report.values) : Json()},
                          {"phases", ChangesJson(changes.phases)},
                          {"op_types", ChangesJson(changes.op_types)},
                          {"modules", ChangesJson(changes.modules)},
                          {"ops", ChangesJson(changes.ops)},
                          {"memory_kinds", ChangesJson(changes.memory_kinds)},
                          {"memory_modules", ChangesJson(changes.memory_modules)}};
  }
  return JsonText(json);
}

}  // namespace shakedown
