#include "tuner/profile/findings.h"

#include <algorithm>
#include <cmath>

#include "base/strings.h"
#include "tuner/profile/breakdowns.h"

namespace shakedown {
namespace {

using Findings = std::vector<ProfileFinding>;

// Smaller shares of a step are not worth a sentence.
constexpr double kNotableShare = 0.05;
constexpr double kNotableWait = 0.15;

std::string BytesText(double bytes) { return FormatBytes(static_cast<int64_t>(std::abs(bytes))); }

std::string StragglerText(const TrialProfile& trial) {
  const Straggler& straggler = *trial.waits.straggler;
  std::string text = fmt::format(
      "Rank {} is the straggler: the other ranks wait {} ms per step longer than it does.",
      straggler.rank, InMilliseconds(straggler.seconds));
  if (straggler.op_seconds < kNotableShare * straggler.seconds) return text;
  return text + fmt::format(" It loses most at {}: {} ms more than they take.", straggler.op,
                            InMilliseconds(straggler.op_seconds));
}

void AddTimeFindings(const TrialProfile& trial, Findings& findings) {
  const TimeProfile& time = *trial.time;
  const auto computes = [](const TimeRow& row) { return row.computing_seconds > 0; };
  const auto costliest = std::ranges::find_if(time.ops, computes);
  if (costliest == time.ops.end()) return;
  const auto cost = [&](const TimeRow& row) {
    const std::optional<double> share = row.RooflineShare();
    return fmt::format("{} ms ({} of the step){}", InMilliseconds(row.seconds),
                       InPercent(row.seconds / time.step_seconds),
                       share ? fmt::format(", at {} of the roofline", InPercent(*share)) : "");
  };
  const TimeRow& waiting = time.phases.back();
  if (trial.result.real &&
      waiting.seconds > std::max(costliest->seconds, kNotableWait * time.step_seconds)) {
    const TimeRow& most = *std::ranges::find_if_not(time.op_types, computes);
    findings.push_back(
        {"communication",
         fmt::format(
             "Communication that is not overlapped with compute takes {}, of which {} ms is in {}.",
             cost(waiting), InMilliseconds(most.seconds), most.name)});
  }
  findings.push_back(
      {"time", fmt::format("The costliest op is {}: {}.", costliest->name, cost(*costliest))});
  const auto lost = [](const TimeRow& row) {
    return row.computing_seconds - row.compute_bound_seconds - row.memory_bound_seconds;
  };
  const TimeRow& worst = *std::ranges::max_element(time.op_types, {}, lost);
  if (lost(worst) < kNotableShare * time.step_seconds) return;
  findings.push_back(
      {"roofline",
       fmt::format("The type of op that loses most time against the roofline is {}: {}.",
                   worst.name, cost(worst))});
}

std::string PeakText(const TrialProfile& trial) {
  const MemoryPeak& peak = *trial.memory;
  const auto [kind, bytes] = std::ranges::max(BytesByKind(peak), {}, &Amounts::value_type::second);
  return fmt::format(
      "Rank {} needs {}, of which the largest part is {}: {}. Its peak is in {}, at {}.",
      trial.memory_rank, FormatBytes(peak.total()), WithSpaces(kind), BytesText(bytes), peak.phase,
      peak.op);
}

void AddCaveats(const TrialProfile& trial, Findings& findings) {
  const TrialResult& result = trial.result;
  if (!result.fallbacks.empty()) {
    const auto refused = std::ranges::count(result.fallbacks, false, &Fallback::expected);
    findings.push_back(
        {"fallbacks", fmt::format("{} op(s) run without their vendor library's kernel{}.",
                                  result.fallbacks.size(),
                                  refused > 0 ? fmt::format(", which refused {}", refused) : "")});
  }
  if (!result.real) {
    findings.push_back({"caveat", fmt::format("Rank {} ran without its peers, so the times of its "
                                              "collectives are not real.",
                                              result.provenance.settings.only_rank)});
  }
  if (!trial.time) return;
  // One step that was held up can put an op at the top of the list.
  const auto percentile = [&](double percent) { return result.StepSecondsPercentile(percent); };
  if (percentile(90) > 1.5 * percentile(10) || percentile(100) > 3 * percentile(50)) {
    const auto [quickest, slowest] = std::ranges::minmax(result.step_seconds);
    findings.push_back({"caveat", fmt::format("The steps vary from {} to {} ms, so other work on "
                                              "the host may be distorting these times.",
                                              InMilliseconds(quickest), InMilliseconds(slowest))});
  }
  const double between = 1 - trial.time->accounted_seconds / trial.time->step_seconds;
  if (between > kNotableShare) {
    findings.push_back(
        {"caveat", fmt::format("{} of the step passes between ops: they are so short that "
                               "launching and timing them shows, or other work held the host up.",
                               InPercent(between))});
  }
}

std::string DifferingValueText(const ValueComparison::Difference& first,
                               const ProfileReport& report) {
  const ValueDigest& value = first.value;
  const std::string what =
      value.kind == ValueDigest::Kind::kInput       ? "the input " + value.name
      : value.moment == ValueDigest::Moment::kStart ? value.name + ", before the step runs"
      : value.moment == ValueDigest::Moment::kUpdated
          ? value.name + ", after the optimizer's update"
          : fmt::format("{}, which op {}{} writes in {}", value.name, value.op,
                        value.module.empty() ? "" : " in " + value.module,
                        value.moment == ValueDigest::Moment::kForward ? "forward" : "backward");
  const bool has_peers = report.trials[0].result.world_size > 1;
  return fmt::format(
      "The numbers first differ in step {}{} at {}: {}.", report.values->step,
      first.rank && has_peers ? fmt::format(" on rank {}", *first.rank) : "", what,
      first.not_finite_in
          ? "it is not finite in " + report.trials.at(*first.not_finite_in).name
          : fmt::format("the relative difference is about {:.2g}, and the tolerance {:g}",
                        first.relative, report.values->tolerance));
}

std::string NumericsText(const ProfileReport& report) {
  if (!report.values) return "The numbers were not compared, since " + report.why_no_values + ".";
  const ValueComparison& values = *report.values;
  if (values.first) {
    constexpr double kLeastJump = 100;
    std::string text = DifferingValueText(*values.first, report);
    if (values.step > 0)
      text += " The values of step 0 agree, and so do the losses before this step.";
    if (!values.first->not_finite_in && values.largest_earlier > values.tolerance / 10 &&
        values.first->relative < kLeastJump * values.largest_earlier) {
      text += fmt::format(
          " Earlier values already differ by up to {:.2g}, so this may be rounding that the model "
          "amplifies.",
          values.largest_earlier);
    }
    return text;
  }
  if (values.loss_step) {
    return fmt::format(
        "The losses first differ in step {}, but none of the {} values of step {} that both trials "
        "have under one name and shape does.",
        *values.loss_step, values.compared, values.step);
  }
  if (values.compared == 0)
    return "The numbers were not compared, since no value has one name and shape in both trials.";
  const size_t losses =
      std::min(report.trials[0].result.losses.size(), report.trials[1].result.losses.size());
  return fmt::format(
      "The numbers agree within {:g}: the inputs, weights, outputs and gradients of step 0{}.{}",
      values.tolerance, losses > 0 ? fmt::format(", and the losses of {} steps", losses) : "",
      values.not_finite > 0 ? fmt::format(" {} value(s) are finite in neither trial, and could not "
                                          "be compared.",
                                          values.not_finite)
                            : "");
}

// The largest change that goes the way of the total.
const AmountChange& LargestPart(const TrialDifference::Changes& changes, double total) {
  return *std::ranges::max_element(changes, {}, [&](const AmountChange& one) {
    return total < 0 ? -one.change() : one.change();
  });
}

std::string TimeChangeText(const TrialProfile& first, const TrialProfile& second,
                           const TrialDifference& difference) {
  const double before = first.time->step_seconds;
  const double total = second.time->step_seconds - before;
  std::string text = fmt::format("A step takes {} ms in {} and {} ms in {}", InMilliseconds(before),
                                 first.name, InMilliseconds(before + total), second.name);
  if (first.result.batch_size != second.result.batch_size) {
    text += fmt::format(", for batches of {} and {}", first.result.batch_size,
                        second.result.batch_size);
  }
  if (std::abs(total) < kNotableShare * before || difference.ops.empty())
    return text + ", which is about the same.";
  const AmountChange& type = LargestPart(difference.op_types, total);
  const AmountChange& op = LargestPart(difference.ops, total);
  // An op that only one trial has may just have another name in the other, and then cancels out.
  const bool is_one_op = std::abs(op.change() / type.change() - 1) < 0.5;
  const AmountChange& part = is_one_op ? op : type;
  const AmountChange& phase = LargestPart(difference.phases, total);
  return text + fmt::format(
                    ". Of the difference of {:+.3f} ms, {:+.3f} ms is in {}. The phase that "
                    "accounts for most is {}, with {:+.3f} ms.",
                    1e3 * total, 1e3 * part.change(), part.name, phase.name, 1e3 * phase.change());
}

std::string MemoryChangeText(const TrialProfile& first, const TrialProfile& second,
                             const TrialDifference& difference) {
  const auto total = static_cast<double>(second.memory->total() - first.memory->total());
  if (FormatBytes(first.memory->total()) == FormatBytes(second.memory->total()))
    return fmt::format("A rank needs {} in both.", FormatBytes(first.memory->total()));
  const AmountChange& kind = LargestPart(difference.memory_kinds, total);
  return fmt::format(
      "A rank needs {} in {} and {} in {}. The largest part of that difference is in "
      "{}: {} {}.",
      FormatBytes(first.memory->total()), first.name, FormatBytes(second.memory->total()),
      second.name, WithSpaces(kind.name), BytesText(kind.change()), total > 0 ? "more" : "less");
}

void AddComparison(const ProfileReport& report, Findings& findings) {
  const TrialProfile& first = report.trials[0];
  const TrialProfile& second = report.trials[1];
  const TrialDifference difference = DifferenceOf(first, second);
  const std::string& model = first.result.provenance.model;
  if (!model.empty() && !second.result.provenance.model.empty() &&
      model != second.result.provenance.model) {
    findings.push_back(
        {"caveat", fmt::format("The trials hold different models. {} has {}, and {} has {}.",
                               first.name, model, second.name, second.result.provenance.model)});
  }
  const bool differs = report.values && (report.values->first || report.values->loss_step);
  if (differs) findings.push_back({"numerics", NumericsText(report)});
  if (first.time && second.time)
    findings.push_back({"time", TimeChangeText(first, second, difference)});
  if (first.memory && second.memory)
    findings.push_back({"memory", MemoryChangeText(first, second, difference)});
  if (!differs) findings.push_back({"numerics", NumericsText(report)});
}

}  // namespace

std::vector<ProfileFinding> FindingsOf(const ProfileReport& report) {
  Findings findings;
  for (const TrialProfile& trial : report.trials) {
    if (!trial.result.error_type) continue;
    findings.push_back(
        {"failure", fmt::format("{} failed with {}: {}", trial.name, Name(*trial.result.error_type),
                                trial.result.error_message)});
  }
  const bool is_alone = report.trials.size() == 1;
  if (!is_alone) AddComparison(report, findings);
  if (report.failed() != nullptr && report.failed()->result.error_step) {
    findings.push_back({"caveat", fmt::format("To debug the step that fails, use `shakedown replay "
                                              "{}`, which takes --check_numerics.",
                                              report.failed()->name)});
  }
  for (const TrialProfile& trial : report.trials) {
    Findings own;
    if (trial.waits.straggler) own.push_back({"straggler", StragglerText(trial)});
    if (is_alone && trial.time) AddTimeFindings(trial, own);
    if (is_alone && trial.memory) own.push_back({"memory", PeakText(trial)});
    AddCaveats(trial, own);
    for (const ProfileFinding& one : own)
      findings.push_back({one.kind, (is_alone ? "" : trial.name + ": ") + one.text});
  }
  return findings;
}

std::string InMilliseconds(double seconds) { return fmt::format("{:.3f}", 1e3 * seconds); }

std::string InPercent(double share) { return fmt::format("{:.1f}%", 100 * share); }

std::string WithSpaces(std::string key) {
  std::ranges::replace(key, '_', ' ');
  return key;
}

}  // namespace shakedown
