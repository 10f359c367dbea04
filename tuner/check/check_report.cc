#include "tuner/check/check_report.h"

#include <algorithm>
#include <array>
#include <boost/property_tree/xml_parser.hpp>
#include <sstream>

#include "base/json.h"
#include "base/strings.h"

namespace shakedown {
namespace {

using CheckStatus = CheckOutcome::Status;

constexpr std::array kStatusNames = {"passed", "recorded", "unrecorded", "skipped", "failed"};
constexpr const char* kNothingChecked = "every program was skipped, so nothing was checked";

const char* StatusName(CheckStatus status) { return kStatusNames.at(static_cast<size_t>(status)); }

std::string FiguresOf(const Observation& observed) {
  const PlanFigures& plan = observed.plan;
  Strings parts;
  if (plan.ranks > 1) parts.push_back(fmt::format("{} ranks", plan.ranks));
  parts.push_back(FormatBytes(plan.memory_bytes));
  parts.push_back(fmt::format("{:.3g} FLOPs", plan.flops));
  if (plan.collective_bytes > 0) parts.push_back(FormatBytes(plan.collective_bytes) + " exchanged");
  if (!observed.run) return Join(parts) + ", not run";
  parts.push_back(FormatStepTime(observed.run->step_seconds) + " per step");
  if (const std::vector<double>& losses = observed.run->answers.losses; !losses.empty())
    parts.push_back(fmt::format("loss {:.5g} to {:.5g}", losses.front(), losses.back()));
  return Join(parts);
}

std::string ReasonOf(const CheckOutcome& outcome) {
  return (outcome.error_type ? fmt::format("{}: ", Name(*outcome.error_type)) : "") +
         Join(outcome.reasons, "; ");
}

std::string DetailsOf(const CheckOutcome& outcome) {
  Strings parts = {ReasonOf(outcome)};
  if (outcome.observed && outcome.status != CheckStatus::kFailed)
    parts.push_back(FiguresOf(*outcome.observed));
  parts.insert(parts.end(), outcome.notes.begin(), outcome.notes.end());
  std::erase(parts, "");
  return Printable(Join(parts, "; "));
}

boost::property_tree::ptree TestCaseOf(const CheckOutcome& outcome) {
  boost::property_tree::ptree test;
  test.put("<xmlattr>.classname", "shakedown.check");
  test.put("<xmlattr>.name", Printable(outcome.name));
  test.put("<xmlattr>.time", fmt::format("{:.3f}", outcome.seconds));
  if (outcome.status == CheckStatus::kFailed) {
    auto& failure = test.put("failure", DetailsOf(outcome));
    failure.put("<xmlattr>.message", Printable(ReasonOf(outcome)));
    failure.put("<xmlattr>.type",
                std::string(outcome.error_type ? Name(*outcome.error_type) : "Difference"));
  } else if (outcome.status == CheckStatus::kSkipped) {
    test.put("skipped.<xmlattr>.message", DetailsOf(outcome));
  } else {
    test.put("system-out", fmt::format("{}: {}", StatusName(outcome.status), DetailsOf(outcome)));
  }
  return test;
}

}  // namespace

std::string OutcomeLine(const CheckOutcome& outcome) {
  return fmt::format("{:<11}{}: {}\n", StatusName(outcome.status), Printable(outcome.name),
                     DetailsOf(outcome));
}

std::string TallyLine(const CheckReport& report) {
  Strings counts;
  for (size_t i = 0; i < kStatusNames.size(); ++i) {
    if (const int64_t count = report.Count(static_cast<CheckStatus>(i)); count > 0)
      counts.push_back(fmt::format("{} {}", count, kStatusNames.at(i)));
  }
  std::string text = Join(counts);
  if (!report.passed() && report.Count(CheckStatus::kFailed) == 0)
    return fmt::format("{}: {}.\n", text, kNothingChecked);
  if (!report.record_file.empty())
    return fmt::format("{}. The record is {}.\n", text, Printable(report.record_file.string()));
  return text + (report.Count(CheckStatus::kUnrecorded) > 0
                     ? fmt::format(". There is no {} here; --record writes it.\n", kUsualRecordFile)
                     : ".\n");
}

std::string ToJson(const CheckReport& report) {
  Json json = {{"schema_version", 1},
               {"passed", report.passed()},
               {"record_file", report.record_file.empty() ? Json() : Json(report.record_file)},
               {"counts", Json::object()},
               {"programs", Json::array()}};
  for (size_t i = 0; i < kStatusNames.size(); ++i)
    json["counts"][kStatusNames.at(i)] = report.Count(static_cast<CheckStatus>(i));
  for (const CheckOutcome& outcome : report.outcomes) {
    json["programs"].push_back(
        {{"path", outcome.name},
         {"status", StatusName(outcome.status)},
         {"ErrorType", outcome.error_type ? Json(Name(*outcome.error_type)) : Json()},
         {"reasons", outcome.reasons},
         {"notes", outcome.notes},
         {"seconds", outcome.seconds},
         {"observed", outcome.observed ? Json::parse(ToJson(*outcome.observed)) : Json()}});
  }
  return JsonText(json);
}

std::string ToJUnit(const CheckReport& report) {
  namespace tree = boost::property_tree;
  tree::ptree document;
  tree::ptree& suite = document.put_child("testsuites.testsuite", {});
  double seconds = 0;
  for (const CheckOutcome& outcome : report.outcomes) seconds += outcome.seconds;
  suite.put("<xmlattr>.name", "shakedown check");
  suite.put("<xmlattr>.tests", report.outcomes.size());
  suite.put("<xmlattr>.failures", report.Count(CheckStatus::kFailed));
  suite.put("<xmlattr>.errors", 0);
  suite.put("<xmlattr>.skipped", report.Count(CheckStatus::kSkipped));
  suite.put("<xmlattr>.time", fmt::format("{:.3f}", seconds));
  for (const CheckOutcome& outcome : report.outcomes)
    suite.add_child("testcase", TestCaseOf(outcome));
  std::ostringstream text;
  tree::write_xml(text, document, tree::xml_writer_make_settings<std::string>(' ', 2));
  return text.str();
}

}  // namespace shakedown
