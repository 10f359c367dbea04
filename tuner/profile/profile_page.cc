#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>

#include "base/area_chart.h"
#include "tuner/profile/findings.h"
#include "tuner/profile/profile_output.h"
#include "tuner/profile/profile_tables.h"

namespace shakedown {
namespace {

constexpr std::string_view kProfileTemplate =
#include "base/report_head.inc"
// The rest of the page.
#include "tuner/profile/profile_page.inc"
    ;
constexpr const char* kPageTitle = "profile";

std::vector<TemplateData> CellsOf(const Strings& row) {
  std::vector<TemplateData> cells;
  for (const std::string& text : row)
    cells.push_back({{{"text", text}, {"style", &text == &row.back() ? "name" : "n"}}});
  return cells;
}

// Where there are changes of both signs, the bars start from the middle.
TemplateData BarOf(double length, bool has_signs) {
  const double width = std::min(std::abs(length), 1.0) * (has_signs ? 50 : 100);
  return {{{"from", fmt::format("{:.2f}", has_signs ? 50 - (length < 0 ? width : 0) : 0)},
           {"width", fmt::format("{:.2f}", width)},
           {"style", !has_signs   ? "other"
                     : length < 0 ? "part0"
                                  : "part2"}}};
}

void AddTables(const std::vector<ProfileTable>& tables, bool has_signs, TemplateData& section) {
  for (const ProfileTable& table : tables) {
    TemplateData data{{{"title", table.title}},
                      {{"headings", CellsOf(table.rows[0])}, {"rows", {}}, {"notes", {}}}};
    if (!table.note.empty()) data.lists["notes"].push_back({{{"text", table.note}}});
    std::vector<TemplateData>& headings = data.lists["headings"];
    if (!table.bars.empty())
      headings.insert(headings.begin(), TemplateData{.text = {{"text", ""}, {"style", "bar"}}});
    for (size_t i = 1; i < table.rows.size(); ++i) {
      TemplateData row{.lists = {{"cells", CellsOf(table.rows[i])}, {"bar", {}}}};
      if (!table.bars.empty()) row.lists["bar"].push_back(BarOf(table.bars[i - 1], has_signs));
      data.lists["rows"].push_back(std::move(row));
    }
    section.lists["tables"].push_back(std::move(data));
  }
}

TemplateData EmptySection(const std::string& title) {
  return {{{"title", title}}, {{"facts", {}}, {"memory", {}}, {"tables", {}}}};
}

TemplateData TrialSection(const char* title, const TrialProfile& trial, size_t top) {
  TemplateData section = EmptySection(title);
  for (const auto& [heading, text] : FactsOfTrial(trial))
    section.lists["facts"].push_back({{{"heading", heading}, {"text", text}}});
  if (const std::optional<MemoryPeak>& peak = trial.memory) {
    TemplateData chart = StackedAreas(peak->over_step, peak->total());
    chart.text = {{"rank", std::to_string(trial.memory_rank)},
                  {"peak", fmt::format("{:.2f}", 80 + 910 * peak->position)}};
    section.lists["memory"].push_back(std::move(chart));
  }
  AddTables(TimeTables(trial, top), false, section);
  AddTables(MemoryTables(trial, top), false, section);
  AddTables(FallbackTables(trial), false, section);
  return section;
}

}  // namespace

std::string ProfilePage(const ProfileReport& report, size_t top) {
  TemplateData page{.text = {{"title", kPageTitle}}, .lists = {{"findings", {}}}};
  for (const ProfileFinding& finding : FindingsOf(report))
    page.lists["findings"].push_back({{{"text", finding.text}}});
  std::vector<TemplateData>& sections = page.lists["sections"];
  if (report.trials.size() == 1) {
    sections = {TrialSection("The trial", report.trials[0], top)};
  } else {
    sections = {EmptySection("What differs"),
                TrialSection("The first trial", report.trials[0], top),
                TrialSection("The second trial", report.trials[1], top)};
    for (const char* heading = "First"; const TrialProfile& trial : report.trials) {
      sections[0].lists["facts"].push_back(
          {.text = {{"heading", std::exchange(heading, "Second")}, {"text", trial.name}}});
    }
    AddTables(DifferenceTables(report, top), true, sections[0]);
  }
  return RenderHtml(kProfileTemplate, page);
}

void RequireRoomForPage(const fs::path& file) {
  if (access(FolderOf(file).c_str(), W_OK) != 0)
    throw SystemError(errno, "cannot write in " + FolderOf(file).string());
  if (!fs::exists(fs::symlink_status(file))) return;
  const std::string mark = fmt::format("<title>Shakedown: {}</title>", kPageTitle);
  if (fs::is_regular_file(fs::symlink_status(file))) {
    const Mapping page = Mapping::OfFile(file);
    if (page.text().empty() || page.text().substr(0, 1024).find(mark) != std::string_view::npos)
      return;
  }
  Fail(ErrorType::kAlreadyExists, "{} is not a profile's page, so it is not replaced",
       file.string());
}

}  // namespace shakedown
