#include "tuner/search/ranking_text.h"

#include <algorithm>

#include "base/json.h"
#include "base/strings.h"
#include "base/text_table.h"
#include "tuner/format/summary.h"

namespace shakedown {
namespace {

using Status = Candidate::Status;

void AddPrediction(const Candidate& candidate, const Workload& workload, Json& json) {
  json["predicted_samples_per_second"] = *candidate.predicted_samples_per_second;
  if (workload.tokens_per_sample > 0)
    json["predicted_tokens_per_second"] = workload.TokensPerSecond(candidate);
  if (workload.peak_flops > 0) json["predicted_mfu"] = workload.Mfu(candidate);
  if (!candidate.memory) {
    json["estimated_peak_bytes"] = candidate.prediction->bytes;
    return;
  }
  if (workload.tokens > 0)
    json.update({{"predicted_days", workload.Days(candidate)},
                 {"predicted_gpu_hours", workload.GpuHours(candidate)}});
  for (size_t part = 0; part < Prediction::kParts; ++part)
    json["predicted_phase_seconds"][Prediction::kNames[part]] = candidate.prediction->seconds[part];
  for (const auto& [kind, bytes] : candidate.MemoryByKind()) json["memory"][kind] = bytes;
  json["memory"]["host"] = candidate.memory->on_host;
  json["peak_bytes"] = candidate.memory->total;
}

Json JsonOf(const Candidate& candidate, const Workload& workload) {
  constexpr std::array kCauses = {"memory", "slower", "not_tried"};
  Json json = {{"strategy", ToString(candidate.strategy)}, {"status", Name(candidate.status)}};
  if (candidate.status == Status::kPruned)
    json["pruned_by"] = kCauses.at(static_cast<size_t>(candidate.pruned_by));
  if (!candidate.reason.empty()) json["reason"] = candidate.reason;
  if (candidate.error_type) json["ErrorType"] = Name(*candidate.error_type);
  if (candidate.prediction) AddPrediction(candidate, workload, json);
  if (candidate.counts.launches > 0) {
    json["launches"] = candidate.counts.launches;
    json["memory_bound_bytes"] = candidate.counts.memory_bound_bytes;
  }
  if (!candidate.folder.empty()) json["trial"] = candidate.folder;
  if (!candidate.checked_against.empty()) json["checked_against"] = candidate.checked_against;
  if (candidate.runs.empty()) return json;
  const Interval speed = candidate.Speed();
  const TrialResult& last = candidate.runs.back();
  json.update({{"samples_per_second", speed.mean},
               {"samples_per_second_low", speed.low},
               {"samples_per_second_high", speed.high},
               {"runs", candidate.runs.size()},
               {"peak_bytes", last.memory.total},
               {"phase_seconds", last.phase_seconds},
               {"collective_bytes", last.collective_bytes}});
  return json;
}

// Causes that differ only in their figures, or in the names of their ops, are of one kind.
std::string KindOfCause(const Candidate& one) {
  if (one.status == Status::kPruned && one.pruned_by == Candidate::PrunedBy::kMemory)
    return "memory";
  if (one.error_type && one.status == Status::kFailed) return std::string(Name(*one.error_type));
  std::string kind(Name(one.status));
  for (const std::string& word : Split(one.reason, ' ')) {
    if (word.find_first_of("0123456789") == std::string::npos) kind += " " + word;
  }
  return kind;
}

std::string CsvCell(const Json& value) {
  if (!value.is_string()) return value.is_null() ? "" : JsonLine(value);
  const std::string text = value;
  std::string cell =
      !text.empty() && std::string_view("=+-@\t\r").find(text[0]) != std::string_view::npos ? "\"'"
                                                                                            : "\"";
  for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
  return cell + "\"";
}

}  // namespace

std::string CauseOf(const Candidate& candidate) {
  return candidate.error_type ? fmt::format("{}: {}", Name(*candidate.error_type), candidate.reason)
                              : candidate.reason;
}

std::string ToJson(const Ranking& ranking) {
  Json json = {
      {"schema_version", 1},
      {"best", ranking.best() == nullptr ? Json() : JsonOf(*ranking.best(), ranking.workload)},
      {"tied", ranking.tied},
      {"caveats", ranking.caveats},
      {"notes", ranking.notes},
      {"trials_run", ranking.trials_run},
      {"candidates", Json::array()}};
  if (ranking.parameter_count > 0) json["parameter_count"] = ranking.parameter_count;
  for (const Candidate& candidate : ranking.candidates)
    json["candidates"].push_back(JsonOf(candidate, ranking.workload));
  for (const ScalingRow& row : ranking.scaling)
    json["scaling"].push_back({{"devices", row.devices},
                               {"batch_size", row.workload.batch_size},
                               {"best", row.best ? JsonOf(*row.best, row.workload) : Json()}});
  return JsonText(json);
}

std::string ToCsv(const Ranking& ranking) {
  const Strings columns = {"strategy",
                           "status",
                           "samples_per_second",
                           "samples_per_second_low",
                           "samples_per_second_high",
                           "runs",
                           "predicted_samples_per_second",
                           "peak_bytes",
                           "ErrorType",
                           "reason",
                           "trial",
                           "checked_against"};
  std::string text = Join(columns, ",") + "\n";
  for (const Candidate& candidate : ranking.candidates) {
    Json json = JsonOf(candidate, {});
    Strings cells;
    for (const std::string& column : columns) cells.push_back(CsvCell(json[column]));
    text += Join(cells, ",") + "\n";
  }
  return text;
}

std::string SearchTable(const Ranking& ranking) {
  std::vector<Strings> measured = {
      {"Strategy", "Status", "Samples/s", "Predicted", "Memory", "Cause"}};
  std::vector<std::pair<std::string, std::vector<const Candidate*>>> causes;
  for (const Candidate& one : ranking.candidates) {
    if (!one.runs.empty()) {
      const std::optional<double>& predicted = one.predicted_samples_per_second;
      measured.push_back({ToString(one.strategy), std::string(Name(one.status)),
                          FormatRate(one.Speed().mean), predicted ? FormatRate(*predicted) : "",
                          one.memory ? FormatBytes(one.memory->total) : "", CauseOf(one)});
      continue;
    }
    const std::string cause = KindOfCause(one);
    auto same = std::ranges::find(causes, cause, &decltype(causes)::value_type::first);
    if (same == causes.end()) same = causes.insert(same, {cause, {}});
    same->second.push_back(&one);
  }
  std::string text = measured.size() > 1 ? Table(measured) : "";
  if (causes.empty()) return text;
  text += text.empty() ? "No candidate was measured." : "\nThe others were not measured.";
  text += " The report and history.csv list each with its cause.\n";
  for (const auto& [cause, members] : causes) {
    const std::string example = CauseOf(*members.front());
    text += fmt::format("{:>5} {}, {} {}{}\n", members.size(), Name(members.front()->status),
                        members.size() > 1 ? "such as" : "namely",
                        ToString(members.front()->strategy), example.empty() ? "" : ": " + example);
  }
  return text;
}

std::string BenchTable(const Ranking& ranking) {
  std::vector<Strings> rows = {{"Strategy", "Status", "Forward ms", "Backward ms", "Optimizer ms",
                                "Comm. ms", "Total ms", "Samples/s", "Used", "Reserved", "Cause"}};
  for (const Candidate& one : ranking.candidates) {
    Strings& row =
        rows.emplace_back(Strings{ToString(one.strategy), std::string(Name(one.status))});
    if (!one.runs.empty()) {
      const TrialResult& run = one.runs.back();
      for (const char* phase : {"forward", "backward", "optimizer", "communication"}) {
        row.push_back(run.phase_seconds.contains(phase)
                          ? fmt::format("{:.3f}", 1e3 * run.phase_seconds.at(phase))
                          : "");
      }
      const MemoryBreakdown& memory = run.memory;
      row.insert(row.end(),
                 {fmt::format("{:.3f}", 1e3 / run.throughput), FormatRate(run.samples_per_second),
                  FormatBytes(memory.parameters + memory.other_state + memory.live_temporaries),
                  FormatBytes(memory.total + memory.outside_arena)});
    }
    row.resize(rows[0].size() - 1);
    row.push_back(CauseOf(one));
  }
  return Table(rows);
}

std::string Conclusion(const Ranking& ranking) {
  const Candidate* const best = ranking.best();
  std::string caveats;
  for (const std::string& caveat : ranking.caveats) caveats += caveat + "\n";
  if (best == nullptr)
    return "There is no winner: no candidate has run and passed its check. Each one's cause is "
           "listed.\n" +
           caveats;
  const Interval speed = best->Speed();
  const bool verified = best->status == Status::kOk;
  std::string text = verified ? ""
                              : fmt::format(
                                    "UNVERIFIED: nothing shows that the fastest candidate trains "
                                    "correctly, since {}.\n",
                                    best->reason);
  text += fmt::format("{}: {}, at {} samples/s (95% within {} to {}) in {} per rank.\n",
                      verified ? "Winner" : "Fastest", ToString(best->strategy),
                      FormatRate(speed.mean), FormatRate(speed.low), FormatRate(speed.high),
                      FormatBytes(best->runs.back().memory.total));
  if (verified)
    text += fmt::format(
        "Its gradients, update and losses were checked against {}, run without fusion or "
        "overlap.\n",
        best->checked_against);
  text += caveats;
  if (!ranking.tied.empty())
    text += fmt::format("It could not be told apart from {}.\n", Join(ranking.tied, " or "));
  const Strategy plain{.dp = best->strategy.ranks(), .precision = best->strategy.precision};
  const auto usual = std::ranges::find(ranking.candidates, plain, &Candidate::strategy);
  if (usual == ranking.candidates.end()) return text;
  if (&*usual == best)
    return text + "Gain over plain data parallelism: none, as that is the winner.\n";
  if (usual->status != best->status)
    return text +
           fmt::format("Plain data parallelism is {}: {}.\n", Name(usual->status), usual->reason);
  if (std::ranges::count(ranking.tied, ToString(plain)) > 0 || usual->Speed().high >= speed.low)
    return text + "Gain over plain data parallelism: none that the runs could tell from noise.\n";
  return text + fmt::format("Gain over plain data parallelism: {:.2f}x.\n",
                            speed.mean / usual->Speed().mean);
}

}  // namespace shakedown
