#include "tuner/profile/time_profile.h"

#include <algorithm>
#include <numeric>

#include "base/strings.h"

namespace shakedown {
namespace {

constexpr auto kCommunicationIndex = static_cast<size_t>(Phase::kCommunication);

// By launch, in nanoseconds. A gap between two computing launches belongs to the collectives that
// start or end in it. That includes the time to hand one to its thread, and to wake up after it.
Ints ExposedTimes(const std::vector<ProfiledLaunch>& launches, const Ints& starts,
                  const Ints& durations) {
  // Times with their launches.
  std::vector<std::pair<int64_t, size_t>> computing;
  std::vector<std::pair<int64_t, size_t>> events;
  int64_t free_from = INT64_MAX;
  for (size_t i = 0; i < launches.size(); ++i) {
    if (durations[i] < 0) continue;
    free_from = std::min(free_from, starts[i]);
    (launches[i].communicates ? events : computing).emplace_back(starts[i], i);
    if (launches[i].communicates) events.emplace_back(starts[i] + durations[i], i);
  }
  std::ranges::sort(computing);
  std::ranges::sort(events);

  Ints exposed(launches.size());
  auto event = events.begin();
  const auto wait_until = [&](int64_t end) {
    std::optional<size_t> last;
    for (; event != events.end() && event->first <= end; ++event) {
      if (event->first <= free_from) continue;
      exposed[event->second] += event->first - std::exchange(free_from, event->first);
      last = event->second;
    }
    if (last) exposed[*last] += end - free_from;
  };
  for (const auto& [start, launch] : computing) {
    wait_until(start);
    exposed[launch] = durations[launch];
    free_from = std::max(free_from, start + durations[launch]);
  }
  if (!events.empty()) wait_until(events.back().first);
  return exposed;
}

TimeRow RowOfLaunch(const ProfiledLaunch& launch, double seconds, double calls,
                    const Roofline& roofline) {
  TimeRow row{.seconds = seconds, .calls = calls};
  if (launch.communicates) return row;
  row.computing_seconds = seconds;
  row.flops = calls * launch.flops;
  row.bytes = calls * launch.bytes;
  const double computing =
      row.flops / (launch.in_half_precision ? roofline.half_precision_flops : roofline.fp32_flops);
  const double moving = row.bytes / roofline.bytes;
  (computing > moving ? row.compute_bound_seconds : row.memory_bound_seconds) =
      std::max(computing, moving);
  return row;
}

size_t PhaseIndexOf(const ProfiledLaunch& launch) {
  return launch.communicates ? kCommunicationIndex : static_cast<size_t>(launch.phase);
}

std::vector<TimeRow> LongestFirst(std::map<std::string, TimeRow> by_name) {
  std::vector<TimeRow> rows;
  for (auto& [name, row] : by_name) rows.emplace_back(std::move(row)).name = name;
  std::ranges::stable_sort(rows, std::greater(), &TimeRow::seconds);
  return rows;
}

}  // namespace

// On a CPU, the roof for memory is the highest rate that any op of the calibration reached.
Roofline Roofline::Of(const Hardware& hardware, bool tf32) {
  Roofline roofline{hardware.name, hardware.fp32_flops, hardware.half_precision_flops,
                    hardware.memory_bytes_per_second};
  for (const auto& [op, rate] : hardware.bytes_per_second_of_op)
    roofline.bytes = std::max(roofline.bytes, rate);
  // Tensor cores run TF32 at half their 16-bit rate.
  if (tf32 && hardware.device == "cuda")
    roofline.fp32_flops = std::max(roofline.fp32_flops, hardware.half_precision_flops / 2);
  return roofline;
}

void Roofline::RaiseTo(const RankProfile& profile) {
  // The clock is too coarse for smaller ones.
  constexpr double kLeastFlops = 1e6;
  for (const Ints& durations : profile.durations) {
    for (size_t i = 0; i < durations.size(); ++i) {
      const ProfiledLaunch& launch = profile.launches[i];
      if (launch.flops < kLeastFlops || durations[i] <= 0) continue;
      double& roof = launch.in_half_precision ? half_precision_flops : fp32_flops;
      roof = std::max(roof, 1e9 * launch.flops / static_cast<double>(durations[i]));
    }
  }
}

void TimeRow::Add(const TimeRow& other, double weight) {
  for (const auto figure :
       {&TimeRow::seconds, &TimeRow::calls, &TimeRow::computing_seconds, &TimeRow::flops,
        &TimeRow::bytes, &TimeRow::compute_bound_seconds, &TimeRow::memory_bound_seconds})
    this->*figure += weight * (other.*figure);
}

std::optional<double> TimeRow::RooflineShare() const {
  if (computing_seconds <= 0) return std::nullopt;
  return (compute_bound_seconds + memory_bound_seconds) / computing_seconds;
}

const char* TimeRow::Bound() const {
  return compute_bound_seconds > memory_bound_seconds ? "compute" : "memory";
}

std::string NameOfOp(const ProfiledLaunch& launch) {
  std::string name = launch.op;
  const int tensors = launch.received > 0 ? launch.received : launch.sent;
  if (!launch.variable.empty()) {
    name += fmt::format(" ({}{})", launch.variable,
                        tensors > 1 ? fmt::format(" and {} more", tensors - 1) : "");
  }
  if (!launch.module.empty()) name += " in " + launch.module;
  return name + ", " + kPhaseNames.at(static_cast<size_t>(launch.phase));
}

double RankTimes::AccountedSeconds() const {
  return std::reduce(phase_seconds.begin(), phase_seconds.end());
}

RankTimes TimesOf(const RankProfile& profile, double step_seconds, const Roofline& roofline) {
  const std::vector<ProfiledLaunch>& launches = profile.launches;
  const auto steps = static_cast<double>(profile.starts.size());
  RankTimes times{.rank = profile.rank,
                  .step_seconds = step_seconds,
                  .launch_seconds = std::vector<double>(launches.size())};
  std::vector<double> runs(launches.size());
  for (size_t step = 0; step < profile.starts.size(); ++step) {
    const Ints exposed = ExposedTimes(launches, profile.starts[step], profile.durations[step]);
    double& communication = times.communication_seconds.emplace_back();
    for (size_t i = 0; i < launches.size(); ++i) {
      const double seconds = 1e-9 * static_cast<double>(exposed[i]);
      times.launch_seconds[i] += seconds / steps;
      if (profile.durations[step][i] >= 0) ++runs[i];
      if (launches[i].communicates) communication += seconds;
    }
  }
  for (size_t i = 0; i < launches.size(); ++i) {
    if (runs[i] == 0) continue;
    TimeRow& row = times.ops[NameOfOp(launches[i])];
    row.Add(RowOfLaunch(launches[i], times.launch_seconds[i], runs[i] / steps, roofline), 1);
    row.launch = launches[i];
    times.phase_seconds.at(PhaseIndexOf(launches[i])) += times.launch_seconds[i];
  }
  return times;
}

TimeProfile MeanOver(std::span<const RankTimes> ranks) {
  const double weight = 1 / static_cast<double>(ranks.size());
  TimeProfile mean;
  for (const char* const phase : kPhaseNames) mean.phases.push_back({phase});
  std::map<std::string, TimeRow> ops;
  for (const RankTimes& rank : ranks) {
    mean.step_seconds += weight * rank.step_seconds;
    mean.accounted_seconds += weight * rank.AccountedSeconds();
    for (const auto& [name, row] : rank.ops)
      ops.try_emplace(name, TimeRow{.launch = row.launch}).first->second.Add(row, weight);
  }
  std::map<std::string, TimeRow> op_types;
  std::map<std::string, TimeRow> modules;
  for (const auto& [name, row] : ops) {
    mean.phases[PhaseIndexOf(*row.launch)].Add(row, 1);
    op_types[row.launch->op].Add(row, 1);
    const bool is_shared = row.launch->communicates && row.launch->module.empty();
    modules[is_shared ? "(communication for no one module)" : FoldedModule(row.launch->module)].Add(
        row, 1);
  }
  mean.op_types = LongestFirst(std::move(op_types));
  mean.modules = LongestFirst(std::move(modules));
  mean.ops = LongestFirst(std::move(ops));
  return mean;
}

std::string FoldedModule(const std::string& module) {
  Strings parts = Split(module, '.');
  for (std::string& part : parts) {
    const size_t number = part.find_last_not_of("0123456789") + 1;
    // "ln_1" and "ln_2" are different modules of one block, but Paddle numbers a repeated scope so.
    const bool repeats = number == 0 || (parts.size() == 1 && part[number - 1] == '_');
    if (repeats && number < part.size()) part = part.substr(0, number) + "*";
  }
  return module.empty() ? "(no module)" : Join(parts, ".");
}

}  // namespace shakedown
