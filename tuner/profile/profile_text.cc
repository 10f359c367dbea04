#include "base/text_table.h"
#include "tuner/profile/findings.h"
#include "tuner/profile/profile_output.h"
#include "tuner/profile/profile_tables.h"

namespace shakedown {

std::string ToText(const ProfileReport& report, size_t top) {
  std::string text;
  for (const ProfileFinding& finding : FindingsOf(report)) text += finding.text + "\n";
  const auto add = [&](const std::vector<ProfileTable>& tables) {
    for (const ProfileTable& table : tables) {
      text += fmt::format("\n{}\n{}", table.title, Table(table.rows, 0));
      if (!table.note.empty()) text += table.note + "\n";
    }
  };
  const bool is_alone = report.trials.size() == 1;
  for (const TrialProfile& trial : report.trials) {
    text += "\n";
    for (const auto& [heading, fact] : FactsOfTrial(trial))
      text += fmt::format("{:<10}{}\n", heading, fact);
    if (is_alone) {
      add(TimeTables(trial, top));
      add(MemoryTables(trial, top));
    }
    add(FallbackTables(trial));
  }
  if (!is_alone) add(DifferenceTables(report, top));
  return text;
}

}  // namespace shakedown
