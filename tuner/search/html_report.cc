#include "tuner/search/html_report.h"

#include <algorithm>

#include "base/strings.h"
#include "tuner/format/summary.h"
#include "tuner/search/html_charts.h"
#include "tuner/search/ranking_text.h"

namespace shakedown {
namespace {

constexpr const char* kHead = R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta name="generator" content="Shakedown report 1"><title>Shakedown: tuning report</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 64em; margin: 2em auto; padding: 0 1em; color: #1c2430 }
h2 { margin-top: 1.8em; font-size: 1.2em } table { border-collapse: collapse; width: 100% }
th, td { text-align: left; padding: .25em .8em .25em 0; border-bottom: 1px solid #e2e6ec; vertical-align: top; overflow-wrap: anywhere }
th, .n, .word { white-space: nowrap } .n { text-align: right; font-variant-numeric: tabular-nums } .wide { width: 28% } code { overflow-wrap: normal }
.verdict { background: #eef6f0; border-left: 4px solid #1a7f4b; padding: .7em 1em; white-space: pre-line }
.pair { display: flex; flex-wrap: wrap; gap: 1em } .pair > div { flex: 1 1 24em }
svg { display: block; width: 100% } svg text { font-size: 12px; fill: #505a68 } .note { color: #505a68 }
.key { display: inline-block; width: .8em; height: .8em; margin: 0 .3em 0 .8em }
</style>
<h1>Tuning report</h1>
)";

// A long name wraps at its commas.
std::string NameCell(const Candidate& candidate) {
  return "<td><code>" + Join(Split(Escaped(ToString(candidate.strategy)), ','), ",<wbr>") +
         "</code>";
}

const TrialResult& FastestRun(const Candidate& candidate) {
  return *std::ranges::max_element(candidate.runs, {}, &TrialResult::throughput);
}

std::string RankingSection(const std::vector<const Candidate*>& measured) {
  double most = 0;
  for (const Candidate* one : measured) most = std::max(most, one->Speed().high);
  std::string html =
      "<h2>Ranking</h2><table><tr><th>Strategy<th class=n>Samples/s<th class=wide>With its 95% "
      "interval<th class=n>Runs<th class=n>Memory\n";
  for (const Candidate* one : measured) {
    html += fmt::format("<tr>{}<td class=n>{}<td>{}<td class=n>{}<td class=n>{}\n", NameCell(*one),
                        FormatRate(one->Speed().mean),
                        IntervalBar(one->Speed(), most, one == measured[0]), one->runs.size(),
                        FormatBytes(one->runs.back().memory.total));
  }
  return html + "</table>\n";
}

std::string ChartsSection(const std::vector<const Candidate*>& measured) {
  std::vector<Point> by_memory;
  std::vector<Point> by_prediction;
  for (const Candidate* one : measured) {
    const std::string name = ToString(one->strategy);
    by_memory.push_back(
        {static_cast<double>(one->runs.back().memory.total) / (1 << 20), one->Speed().mean, name});
    by_prediction.push_back(
        {one->predicted_samples_per_second.value_or(0), one->Speed().mean, name});
  }
  return fmt::format(
      "<div class=pair><div><h2>Speed against memory</h2>{}</div><div><h2>Predicted against "
      "measured</h2>{}</div></div>\n"
      "<p class=note>The winner is green. Point at a dot for its strategy.</p>\n",
      Scatter(by_memory, "MiB a rank", "samples/s", false),
      Scatter(by_prediction, "predicted samples/s", "measured samples/s", true));
}

// A table of stacked bars. `parts_of` gives a candidate's amounts in the order of `names`.
std::string Breakdown(const char* title, const std::vector<const Candidate*>& finalists,
                      const Strings& names,
                      const std::function<std::vector<double>(const TrialResult&)>& parts_of,
                      std::string (*text)(double)) {
  const auto total_of = [&](const Candidate* one) {
    double total = 0;
    for (const double part : parts_of(FastestRun(*one))) total += part;
    return total;
  };
  const double most = total_of(std::ranges::max(finalists, {}, total_of));
  std::string html = fmt::format("<h2>{}</h2><table><tr><th>Strategy<th class=wide>", title);
  for (size_t i = 0; i < names.size(); ++i)
    html += fmt::format("<th class=n>{}{}", Key(i), names[i]);
  for (const Candidate* one : finalists) {
    const std::vector<double> parts = parts_of(FastestRun(*one));
    html += fmt::format("\n<tr>{}<td>{}", NameCell(*one), StackedBar(parts, most));
    for (const double part : parts) html += "<td class=n>" + text(part);
  }
  return html + "</table>\n";
}

std::string FinalistsSection(std::vector<const Candidate*> finalists) {
  constexpr size_t kShown = 4;
  finalists.resize(std::min(finalists.size(), kShown));
  const Strings phases = {"forward", "backward", "optimizer", "communication"};
  const auto times = [&](const TrialResult& run) {
    std::vector<double> seconds;
    for (const std::string& phase : phases)
      seconds.push_back(run.phase_seconds.contains(phase) ? run.phase_seconds.at(phase) : 0);
    return seconds;
  };
  const auto memory = [](const TrialResult& run) {
    const Ints bytes = {run.memory.parameters, run.memory.other_state, run.memory.temporaries,
                        run.memory.workspace};
    return std::vector<double>(bytes.begin(), bytes.end());
  };
  return Breakdown("Where a step's time goes", finalists, phases, times,
                   [](double seconds) { return fmt::format("{:.2f} ms", 1e3 * seconds); }) +
         Breakdown("Where a rank's memory goes", finalists,
                   {"parameters", "other state", "temporaries", "workspace"}, memory,
                   [](double bytes) { return FormatBytes(static_cast<int64_t>(bytes)); });
}

std::string LosersSection(const Ranking& ranking) {
  std::string html =
      "<h2>Why the others lost</h2><table><tr><th>Strategy<th>Status<th class=n>Predicted<th "
      "class=n>Memory<th>Cause\n";
  for (const Candidate& one : ranking.candidates) {
    if (&one == ranking.best()) continue;
    html += fmt::format(
        "<tr>{}<td class=word>{}<td class=n>{}<td class=n>{}<td>{}{}\n", NameCell(one),
        Name(one.status),
        one.predicted_samples_per_second ? FormatRate(*one.predicted_samples_per_second) : "",
        one.memory ? FormatBytes(one.memory->total) : "",
        one.error_type ? std::string(Name(*one.error_type)) + ": " : "", Escaped(one.reason));
  }
  return html + "</table>\n";
}

}  // namespace

std::string HtmlReport(const Ranking& ranking,
                       const std::vector<std::pair<std::string, std::string>>& facts) {
  std::string html =
      kHead + fmt::format("<p class=verdict>{}</p>\n<table>", Escaped(Conclusion(ranking)));
  for (const auto& [heading, text] : facts)
    html += fmt::format("<tr><th>{}<td>{}\n", Escaped(heading), Escaped(text));
  html += "</table>\n";
  std::vector<const Candidate*> measured;
  for (const Candidate& one : ranking.candidates) {
    if (one.MayWin() && one.status == ranking.best()->status) measured.push_back(&one);
  }
  if (!measured.empty())
    html += RankingSection(measured) + ChartsSection(measured) + FinalistsSection(measured);
  return html + LosersSection(ranking) + "</html>\n";
}

}  // namespace shakedown
