#include "tuner/search/html_report.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include "base/html_template.h"
#include "tuner/search/ranking_text.h"

namespace shakedown {

namespace {

constexpr std::string_view kReportTemplate =
#include "base/report_head.inc"
// The rest of the page.
#include "tuner/search/report.inc"
    ;

using Measured = std::vector<const Candidate*>;

std::string PercentOf(double amount, double most) {
  return fmt::format("{:.2f}", most > 0 ? 100 * amount / most : 0);
}
const char* StyleOf(bool wins) { return wins ? "winner" : "other"; }

// The strategy is a list of its settings, so that a long one wraps at its commas.
TemplateData RowOf(const Candidate& candidate, decltype(TemplateData::text) text) {
  TemplateData row{std::move(text)};
  std::vector<TemplateData>& settings = row.lists["strategy"];
  for (const std::string& setting : Split(ToString(candidate.strategy), ',')) {
    if (!settings.empty()) settings.back().text["setting"] += ",";
    settings.push_back({{{"setting", setting}}});
  }
  return row;
}

std::vector<TemplateData> RankingRows(const Measured& measured) {
  double most = 0;
  for (const Candidate* one : measured) most = std::max(most, one->Speed().high);
  std::vector<TemplateData> rows;
  for (const Candidate* one : measured) {
    const Interval speed = one->Speed();
    rows.push_back(RowOf(*one, {{"speed", FormatRate(speed.mean)},
                                {"style", StyleOf(one == measured[0])},
                                {"mean", PercentOf(speed.mean, most)},
                                {"low", PercentOf(speed.low, most)},
                                {"high", PercentOf(speed.high, most)},
                                {"runs", std::to_string(one->runs.size())},
                                {"memory", FormatBytes(one->runs.back().memory.total)}}));
  }
  return rows;
}

// A round step that reaches `most` in at most five.
double TickFor(double most) {
  const double power = std::pow(10, std::floor(std::log10(std::max(most, 1e-9) / 5)));
  for (const double times : {1, 2, 5}) {
    if (5 * times * power >= most) return times * power;
  }
  return 10 * power;
}

// Measured speed against `x_of`. Both axes start at zero, and with a diagonal they have one scale.
TemplateData ScatterChart(const Measured& measured,
                          const std::function<double(const Candidate*)>& x_of, bool has_diagonal,
                          decltype(TemplateData::text) names) {
  const auto y_of = [](const Candidate* one) { return one->Speed().mean; };
  double most_x = x_of(std::ranges::max(measured, {}, x_of));
  double most_y = y_of(std::ranges::max(measured, {}, y_of));
  if (has_diagonal) most_x = most_y = std::max(most_x, most_y);
  const double tick_x = TickFor(1.05 * most_x);
  const double tick_y = TickFor(1.05 * most_y);
  const auto across = [&](double x) { return fmt::format("{:.1f}", 70 + 370 * x / (5 * tick_x)); };
  const auto down = [&](double y) { return fmt::format("{:.1f}", 250 - 240 * y / (5 * tick_y)); };

  TemplateData chart{std::move(names)};
  chart.lists["diagonal"].resize(has_diagonal ? 1 : 0);
  for (int i = 0; i <= 5; ++i) {
    chart.lists["ticks"].push_back({{{"x", across(i * tick_x)},
                                     {"y", down(i * tick_y)},
                                     {"x_label", fmt::format("{:g}", i * tick_x)},
                                     {"y_label", fmt::format("{:g}", i * tick_y)}}});
  }
  // The winner is drawn last, on top.
  for (auto one = measured.rbegin(); one != measured.rend(); ++one) {
    chart.lists["points"].push_back({{{"x", across(x_of(*one))},
                                      {"y", down(y_of(*one))},
                                      {"style", StyleOf(*one == measured[0])},
                                      {"name", ToString((*one)->strategy)}}});
  }
  return chart;
}

std::vector<TemplateData> Charts(const Measured& measured) {
  const auto mebibytes = [](const Candidate* one) {
    return static_cast<double>(one->runs.back().memory.total) / (1 << 20);
  };
  const auto predicted = [](const Candidate* one) {
    return one->predicted_samples_per_second.value_or(0);
  };
  return {
      ScatterChart(
          measured, mebibytes, false,
          {{"title", "Speed against memory"}, {"x_name", "MiB per rank"}, {"y_name", "samples/s"}}),
      ScatterChart(measured, predicted, true,
                   {{"title", "Predicted against measured"},
                    {"x_name", "predicted samples/s"},
                    {"y_name", "measured samples/s"}})};
}

// A table of stacked bars. `parts_of` gives the amounts of a run in the order of `names`.
TemplateData Breakdown(const char* title, const Measured& finalists, const Strings& names,
                       const std::function<std::vector<double>(const TrialResult&)>& parts_of,
                       std::string (*text)(double)) {
  const auto amounts_of = [&](const Candidate* one) {
    return parts_of(*std::ranges::max_element(one->runs, {}, &TrialResult::throughput));
  };
  double most = 0;
  for (const Candidate* one : finalists) {
    const std::vector<double> amounts = amounts_of(one);
    most = std::max(most, std::reduce(amounts.begin(), amounts.end()));
  }
  TemplateData table{{{"title", title}}};
  for (size_t i = 0; i < names.size(); ++i)
    table.lists["keys"].push_back({{{"index", std::to_string(i)}, {"name", names[i]}}});
  for (const Candidate* one : finalists) {
    std::vector<TemplateData>& parts =
        table.lists["rows"].emplace_back(RowOf(*one, {})).lists["parts"];
    double from = 0;
    for (const double amount : amounts_of(one)) {
      parts.push_back({{{"index", std::to_string(parts.size())},
                        {"from", PercentOf(from, most)},
                        {"width", PercentOf(amount, most)},
                        {"amount", text(amount)}}});
      from += amount;
    }
  }
  return table;
}

std::vector<TemplateData> Breakdowns(Measured finalists) {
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
  return {Breakdown("Where a step's time goes", finalists, phases, times,
                    [](double seconds) { return fmt::format("{:.2f} ms", 1e3 * seconds); }),
          Breakdown("Where a rank's memory goes", finalists,
                    {"parameters", "other state", "temporaries", "workspace"}, memory,
                    [](double bytes) { return FormatBytes(static_cast<int64_t>(bytes)); })};
}

TemplateData LoserRow(const Candidate& one) {
  return RowOf(
      one, {{"status", std::string(Name(one.status))},
            {"predicted",
             one.predicted_samples_per_second ? FormatRate(*one.predicted_samples_per_second) : ""},
            {"memory", one.memory ? FormatBytes(one.memory->total) : ""},
            {"cause", CauseOf(one)}});
}

}  // namespace

std::string HtmlReport(const Ranking& ranking,
                       const std::vector<std::pair<std::string, std::string>>& facts) {
  TemplateData page{{{"title", "tuning report"}, {"conclusion", Conclusion(ranking)}},
                    {{"facts", {}}, {"measured", {}}, {"losers", {}}}};
  for (const auto& [heading, text] : facts)
    page.lists["facts"].push_back({{{"heading", heading}, {"text", text}}});
  Measured measured;
  for (const Candidate& one : ranking.candidates) {
    if (one.MayWin() && one.status == ranking.best()->status) measured.push_back(&one);
    if (&one != ranking.best()) page.lists["losers"].push_back(LoserRow(one));
  }
  if (!measured.empty()) {
    page.lists["measured"].push_back({.lists = {{"rows", RankingRows(measured)},
                                                {"charts", Charts(measured)},
                                                {"breakdowns", Breakdowns(measured)}}});
  }
  return RenderHtml(kReportTemplate, page);
}

}  // namespace shakedown
