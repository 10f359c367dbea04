// Divides a step's time among its ops. A rank computes, or waits for a collective, or is between
// two launches, so the parts add up to its step. All figures are means over the timed steps.

#pragma once

#include <map>
#include <optional>
#include <span>

#include "tuner/cost/hardware.h"
#include "tuner/trial/rank_profile.h"

namespace shakedown {

// The rates that bound an op on one rank's device, per second.
struct Roofline {
  std::string hardware;
  double fp32_flops = 0;
  double half_precision_flops = 0;
  double bytes = 0;

  static Roofline Of(const Hardware& hardware, bool tf32);
  // Raises the FLOP/s to the best that a launch of this rank reached. A calibration gives typical
  // rates, and a roof is the highest.
  void RaiseTo(const RankProfile& profile);
};

// One op, or the sum over a type of op, a module or a phase.
struct TimeRow {
  std::string name;
  // For a collective, only the time in which the rank computed nothing.
  double seconds = 0;
  double calls = 0;
  // The rest leaves collectives out.
  double computing_seconds = 0;
  double flops = 0;
  double bytes = 0;
  // The least time that the roofline allows, for the ops that each of its roofs bounds.
  double compute_bound_seconds = 0;
  double memory_bound_seconds = 0;
  // Only for one op.
  std::optional<ProfiledLaunch> launch;

  void Add(const TimeRow& other, double weight);
  // The roofline's time over the measured time. Empty where nothing was computed.
  std::optional<double> RooflineShare() const;
  const char* Bound() const;
};

// Such as "gelu (gelu_6) in fc.0, forward". The launches of an op in all micro-batches share it.
std::string NameOfOp(const ProfiledLaunch& launch);

struct RankTimes {
  int rank = 0;
  // As the step's own clock measured it.
  double step_seconds = 0;
  std::array<double, kTimedPhases> phase_seconds{};
  // By timed step.
  std::vector<double> communication_seconds;
  // By launch: the time that TimeRow::seconds counts.
  std::vector<double> launch_seconds;
  std::map<std::string, TimeRow> ops;

  double AccountedSeconds() const;
};

RankTimes TimesOf(const RankProfile& profile, double step_seconds, const Roofline& roofline);

// The mean over some ranks. Each list but the phases has the longest time first, and each adds up
// to `accounted_seconds`.
struct TimeProfile {
  double step_seconds = 0;
  double accounted_seconds = 0;
  std::vector<TimeRow> phases;
  std::vector<TimeRow> op_types;
  std::vector<TimeRow> modules;
  std::vector<TimeRow> ops;
};

TimeProfile MeanOver(std::span<const RankTimes> ranks);

// Repeated blocks become one module: "layers.*.mlp".
std::string FoldedModule(const std::string& module);

}  // namespace shakedown
