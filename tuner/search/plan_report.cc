#include "tuner/search/plan_report.h"

#include <algorithm>
#include <numeric>

#include "base/area_chart.h"
#include "base/html_template.h"
#include "base/strings.h"
#include "tuner/search/plan_answer.h"
#include "tuner/search/shortlist.h"

namespace shakedown {
namespace {

constexpr std::string_view kPlanTemplate =
#include "base/report_head.inc"
// The rest of the page.
#include "tuner/search/plan_report.inc"
    ;

std::string Coordinate(double number) { return fmt::format("{:.2f}", number); }

// A cell is a list of pieces, so that a long strategy wraps at its commas.
TemplateData TableData(const char* title, const std::vector<Strings>& rows,
                       const std::string& note) {
  TemplateData table{{{"title", title}, {"note", note}}, {{"rows", {}}}};
  for (const Strings& row : rows) {
    std::vector<TemplateData> cells;
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string& heading = rows[0][column];
      TemplateData& cell =
          cells.emplace_back(TemplateData{{{"style", heading == "Strategy" ? "code"
                                                     : heading == "Cause"  ? ""
                                                     : heading == "Status" ? "word"
                                                                           : "n"}}});
      std::vector<TemplateData>& pieces = cell.lists["pieces"];
      for (const std::string& piece :
           heading == "Strategy" ? Split(row[column], ',') : Strings{row[column]}) {
        if (!pieces.empty()) pieces.back().text["piece"] += ",";
        pieces.push_back({{{"piece", piece}}});
      }
    }
    if (&row == rows.data()) {
      table.lists["headings"] = std::move(cells);
    } else {
      table.lists["rows"].push_back({.lists = {{"cells", std::move(cells)}}});
    }
  }
  return table;
}

TemplateData ShareData(const char* title, const std::vector<Share>& shares,
                       const std::string& note) {
  TemplateData table{{{"title", title}, {"note", note}}, {{"shares", {}}}};
  for (const Share& share : shares)
    table.lists["shares"].push_back({{{"name", share.name},
                                      {"amount", share.amount},
                                      {"percent", fmt::format("{:.1f}", 100 * share.fraction)}}});
  return table;
}

TemplateData TimelineData(const std::vector<std::vector<TimedAction>>& timeline) {
  constexpr double kLeft = 60;
  constexpr double kWidth = 930;
  const double lane = timeline.size() > 16 ? 12 : 24;
  double end = 0;
  int64_t micro_batches = 0;
  for (const std::vector<TimedAction>& actions : timeline) end = std::max(end, actions.back().end);
  TemplateData chart;
  for (size_t rank = 0; rank < timeline.size(); ++rank) {
    const std::string y = Coordinate(lane * static_cast<double>(rank));
    chart.lists["ranks"].push_back(
        {{{"y", y}, {"middle", Coordinate(lane / 2 + 3)}, {"rank", std::to_string(rank)}}});
    for (const TimedAction& action : timeline[rank]) {
      const int part = action.kind == Action::Kind::kForward          ? 0
                       : action.kind == Action::Kind::kBackwardWeight ? 3
                                                                      : 2;
      micro_batches = std::max(micro_batches, action.micro_batch + 1);
      chart.lists["actions"].push_back(
          {{{"x", Coordinate(kLeft + kWidth * action.start / end)},
            {"width", Coordinate(kWidth * (action.end - action.start) / end)},
            {"y", y},
            {"bar", Coordinate(lane - 3)},
            {"part", std::to_string(part)},
            {"name", fmt::format("stage {}, micro-batch {}", action.stage, action.micro_batch)}}});
    }
  }
  const double bottom = lane * static_cast<double>(timeline.size());
  chart.text = {{"axis", Coordinate(bottom + 14)},
                {"height", Coordinate(bottom + 20)},
                {"end", FormatRate(1e3 * end)},
                {"micro_batches", std::to_string(micro_batches)}};
  return chart;
}

TemplateData MemoryChartData(const Candidate& one) {
  const MemoryBreakdown& memory = *one.memory;
  std::vector<std::vector<int64_t>> points;
  for (const auto& [copies, gradients, activations] : one.memory_profile.over_step)
    points.push_back({memory.parameters + memory.other_state, copies, gradients, activations});
  return StackedAreas(points, memory.total);
}

}  // namespace

std::string PlanReport(const Ranking& ranking,
                       const std::vector<std::pair<std::string, std::string>>& facts,
                       const std::vector<std::vector<TimedAction>>& timeline) {
  constexpr size_t kMostRows = 40;
  TemplateData page{
      {{"title", "plan"}, {"verdict", Verdict(ranking)}},
      {{"facts", {}}, {"breakdowns", {}}, {"timeline", {}}, {"memory", {}}, {"tables", {}}}};
  for (const auto& [heading, text] : facts)
    page.lists["facts"].push_back({{{"heading", heading}, {"text", text}}});
  if (const Candidate* const best = ranking.best())
    page.lists["breakdowns"].push_back(ShareData(
        "Time of a step", TimeShares(*best), "A collective counts as far as it is not hidden."));
  if (const Candidate* const shown =
          ranking.best() != nullptr ? ranking.best() : ClosestToFitting(ranking)) {
    page.lists["breakdowns"].push_back(ShareData(
        "Memory of the largest rank at its peak", MemoryShares(*shown),
        fmt::format("It keeps {} in host memory.",
                    shown->memory->on_host > 0 ? FormatBytes(shown->memory->on_host) + " more"
                                               : "nothing")));
    page.lists["memory"].push_back(MemoryChartData(*shown));
  }
  if (timeline.size() > 1) page.lists["timeline"].push_back(TimelineData(timeline));
  if (!ranking.scaling.empty())
    page.lists["tables"].push_back(
        TableData("Scaling", ScalingRows(ranking), FewestDevices(ranking)));
  page.lists["tables"].push_back(TableData("Alternatives", AlternativeRows(ranking, kMostRows),
                                           Tally(ranking) + " ranking.json lists them all."));
  return RenderHtml(kPlanTemplate, page);
}

}  // namespace shakedown
