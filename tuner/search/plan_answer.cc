#include "tuner/search/plan_answer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/strings.h"
#include "base/text_table.h"
#include "tuner/search/ranking_text.h"
#include "tuner/search/shortlist.h"

namespace shakedown {
namespace {

constexpr std::array<const char*, Prediction::kParts> kPartsInWords = {
    "forward pass",
    "backward pass",
    "recomputation",
    "optimizer",
    "tensor-parallel collectives",
    "context-parallel collectives",
    "expert-parallel collectives",
    "data-parallel collectives",
    "pipeline transfers",
    "offload transfers",
    "kernel launches",
    "pipeline bubble"};

std::string InSeconds(double seconds) {
  return seconds >= 1 ? FormatRate(seconds) + " s" : FormatRate(1e3 * seconds) + " ms";
}

std::string Grouped(double number) {
  return number < 1000 || number > 1e18
             ? fmt::format("{:.3g}", number)
             : fmt::format("{}", fmt::group_digits(std::llround(number)));
}

const char* UnitOf(const Workload& workload) {
  return workload.tokens_per_sample > 0 ? "tokens/s" : "samples/s";
}

double SpeedOfDevice(const Candidate& one, const Workload& workload) {
  return (workload.tokens_per_sample > 0 ? workload.TokensPerSecond(one)
                                         : *one.predicted_samples_per_second) /
         one.strategy.ranks();
}

std::string MfuOf(const Candidate& one, const Workload& workload) {
  return workload.peak_flops > 0 ? fmt::format("{:.1f}%", 100 * workload.Mfu(one)) : "";
}

std::string WhyItWins(const Candidate& best, const Candidate& simplest) {
  std::multimap<double, const char*, std::greater<>> savings;
  for (size_t part = 0; part < Prediction::kParts; ++part)
    savings.emplace(simplest.prediction->seconds[part] - best.prediction->seconds[part],
                    kPartsInWords[part]);
  Strings chief;
  for (const auto& [seconds, part] : savings) {
    if (chief.size() < 2 && seconds >= savings.begin()->first / 4)
      chief.push_back(fmt::format("{} less on the {}", InSeconds(seconds), part));
  }
  return fmt::format(
      "It is {:.2f}x as fast as the simplest strategy that fits, {}, since a step spends {}.\n",
      simplest.prediction->step_seconds() / best.prediction->step_seconds(),
      ToString(simplest.strategy), Join(chief, " and "));
}

std::string HowToNeedLess(const Candidate& candidate) {
  if (!candidate.memory)
    return "The keys zero, tp and pp shard the model's state, and micro_batch, recompute and cp "
           "cut the activations";
  const int64_t state = candidate.memory->parameters + candidate.memory->other_state;
  const int64_t temporaries = candidate.memory->temporaries;
  if (state >= temporaries)
    return fmt::format(
        "Parameters and optimizer state take {}. More of zero, tp or pp shards them, which may "
        "need more devices",
        FormatBytes(state));
  const Strategy& strategy = candidate.strategy;
  return fmt::format(
      "Activations and gradients take {}. They shrink with {}{}smaller samples, or more of tp, cp "
      "or zero",
      FormatBytes(temporaries), strategy.micro_batch == 1 ? "" : "a smaller micro_batch, ",
      strategy.recomputes() ? "" : "recompute, ");
}

std::string WhyNothingFits(const Ranking& ranking) {
  const Candidate* const closest = ClosestToFitting(ranking);
  if (closest == nullptr) return "No strategy applies. The causes are listed below.\n";
  return fmt::format("No strategy fits. The closest is {}: {}.\n{}.\n", ToString(closest->strategy),
                     closest->reason, HowToNeedLess(*closest));
}

std::string ShareTable(const std::string& heading, const std::vector<Share>& shares) {
  std::vector<Strings> rows;
  for (const Share& share : shares)
    rows.push_back(
        {"  " + share.name, share.amount, fmt::format("{:5.1f}%", 100 * share.fraction)});
  return "\n" + heading + "\n" + Table(rows, 1);
}

Strings FiguresOf(const Candidate& one, const Workload& workload) {
  if (!one.prediction) return {"", "", "", ""};
  return {Grouped(SpeedOfDevice(one, workload)), MfuOf(one, workload),
          InSeconds(one.prediction->step_seconds()),
          one.memory ? FormatBytes(one.memory->total) : "~" + FormatBytes(one.prediction->bytes)};
}

Strings HeadingsOfFigures(const Workload& workload) {
  return {fmt::format("{}/device", UnitOf(workload)), workload.peak_flops > 0 ? "MFU" : "", "Step",
          "Memory"};
}

Strings Together(Strings first, const Strings& second, const Strings& third) {
  first.insert(first.end(), second.begin(), second.end());
  first.insert(first.end(), third.begin(), third.end());
  return first;
}

}  // namespace

std::string Verdict(const Ranking& ranking) {
  const Candidate* const best = ranking.best();
  if (best == nullptr) return WhyNothingFits(ranking);
  const Workload& workload = ranking.workload;
  std::string text = fmt::format(
      "Recommended: {}\nIt is predicted to train at {} {} on each device{}, with {} for a step and "
      "{} on the largest rank.\n",
      ToString(best->strategy), Grouped(SpeedOfDevice(*best, workload)), UnitOf(workload),
      workload.peak_flops > 0 ? fmt::format(" (MFU {})", MfuOf(*best, workload)) : "",
      InSeconds(best->prediction->step_seconds()), FormatBytes(best->memory->total));
  if (workload.tokens > 0)
    text += fmt::format("{:.4g} tokens take {} days, or {} GPU-hours.\n", workload.tokens,
                        Grouped(workload.Days(*best)), Grouped(workload.GpuHours(*best)));
  if (!best->recomputed.empty()) text += fmt::format("To fit, it {}.\n", best->recomputed);
  if (const Candidate* const simplest = SimplestThatFits(ranking);
      simplest->prediction->step_seconds() > best->prediction->step_seconds()) {
    text += WhyItWins(*best, *simplest);
  } else if (ranking.candidates.size() > 1) {
    text += "It is also the simplest strategy that fits.\n";
  }
  if (!ranking.tied.empty()) {
    text += fmt::format(
        "{} is predicted to be {:.1f}% faster, which is within the model's error, and is less "
        "simple.\n",
        ranking.tied[0],
        100 * (best->prediction->step_seconds() / ranking.candidates[1].prediction->step_seconds() -
               1));
  }
  return text;
}

std::vector<Share> TimeShares(const Candidate& candidate) {
  std::vector<Share> shares;
  for (size_t part = 0; part < Prediction::kParts; ++part) {
    const double seconds = candidate.prediction->seconds[part];
    const double fraction = seconds / candidate.prediction->step_seconds();
    if (fraction >= 5e-4) shares.push_back({kPartsInWords[part], InSeconds(seconds), fraction});
  }
  return shares;
}

std::vector<Share> MemoryShares(const Candidate& candidate) {
  std::vector<Share> shares;
  for (auto [kind, bytes] : candidate.MemoryByKind()) {
    std::ranges::replace(kind, '_', ' ');
    if (bytes > 0)
      shares.push_back({kind, FormatBytes(bytes),
                        static_cast<double>(bytes) / static_cast<double>(candidate.memory->total)});
  }
  return shares;
}

std::vector<Strings> AlternativeRows(const Ranking& ranking, size_t most) {
  std::vector<Strings> rows = {
      Together({"Strategy", "Status"}, HeadingsOfFigures(ranking.workload), {"Cause"})};
  const Candidate* const simplest = SimplestThatFits(ranking);
  std::set<std::string> meshes;
  for (const Candidate& one : ranking.candidates) {
    if (rows.size() > most && !one.MayWin()) break;
    const bool is_new = meshes.insert(ToString(MeshShapeOf(one.strategy))).second;
    const bool is_wanted =
        is_new || ranking.candidates.size() <= most || (one.MayWin() && rows.size() <= most / 3);
    if (&one == simplest || (is_wanted && rows.size() <= most))
      rows.push_back(Together({ToString(one.strategy), std::string(Name(one.status))},
                              FiguresOf(one, ranking.workload), {CauseOf(one)}));
  }
  return rows;
}

std::vector<Strings> ScalingRows(const Ranking& ranking) {
  const bool has_tokens = ranking.workload.tokens > 0;
  std::vector<Strings> rows = {
      Together({"Devices", "Batch"}, HeadingsOfFigures(ranking.workload),
               has_tokens ? Strings{"Days", "GPU-hours", "Strategy"} : Strings{"Strategy"})};
  for (const ScalingRow& row : ranking.scaling) {
    Strings& cells = rows.emplace_back(
        Strings{std::to_string(row.devices), std::to_string(row.workload.batch_size)});
    if (row.best) {
      cells = Together(cells, FiguresOf(*row.best, row.workload),
                       has_tokens ? Strings{Grouped(row.workload.Days(*row.best)),
                                            Grouped(row.workload.GpuHours(*row.best))}
                                  : Strings());
    }
    cells.resize(rows[0].size() - 1);
    cells.push_back(row.best ? ToString(row.best->strategy) : "nothing fits");
  }
  return rows;
}

std::string Tally(const Ranking& ranking) {
  const auto count = [&](const auto& test) {
    return std::ranges::count_if(ranking.candidates, test);
  };
  const auto fit = count([](const Candidate& one) { return one.MayWin(); });
  const auto invalid =
      count([](const Candidate& one) { return one.status == Candidate::Status::kInvalid; });
  const auto large = count([](const Candidate& one) {
    return one.status == Candidate::Status::kPruned &&
           one.pruned_by == Candidate::PrunedBy::kMemory;
  });
  return fmt::format(
      "Candidates: {} in all, {} planned and fitting, {} no better, {} too large, {} invalid. "
      "Memory with a ~ is an estimate.",
      ranking.candidates.size(), fit, std::ssize(ranking.candidates) - fit - invalid - large, large,
      invalid);
}

std::string FewestDevices(const Ranking& ranking) {
  std::map<int64_t, int> fewest;
  for (const ScalingRow& row : ranking.scaling) {
    if (row.best) fewest.try_emplace(row.workload.batch_size, row.devices);
  }
  Strings parts;
  for (const auto& [batch, devices] : fewest)
    parts.push_back(fmt::format("{} for a batch of {}", devices, batch));
  return parts.empty() ? "None of these fits."
                       : fmt::format("The fewest of these devices that fit: {}.", Join(parts));
}

std::string PlanText(const Ranking& ranking) {
  constexpr size_t kMostRows = 16;
  std::string text = Verdict(ranking);
  if (const Candidate* const best = ranking.best())
    text += ShareTable("Time of a step, with each collective as far as it is not hidden:",
                       TimeShares(*best));
  if (const Candidate* const shown =
          ranking.best() != nullptr ? ranking.best() : ClosestToFitting(ranking)) {
    text += ShareTable("Memory of the largest rank at its peak:", MemoryShares(*shown));
    if (shown->memory->on_host > 0)
      text +=
          fmt::format("It keeps {} more in host memory.\n", FormatBytes(shown->memory->on_host));
  }
  const std::vector<Strings> rows = AlternativeRows(ranking, kMostRows);
  text += "\n" + Table(rows);
  if (rows.size() <= ranking.candidates.size())
    text += Tally(ranking) + " --json lists them all.\n";
  if (!ranking.scaling.empty())
    text += "\n" + Table(ScalingRows(ranking), 0) + FewestDevices(ranking) + "\n";
  return text;
}

}  // namespace shakedown
