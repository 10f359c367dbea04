#include "tuner/check/check_record.h"

#include <fmt/format.h>

#include <boost/algorithm/string/replace.hpp>

#include "base/error.h"
#include "base/json.h"

namespace shakedown {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OutputSummary, type, samples, digest)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Answers, losses, outputs)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PlanFigures, ranks, memory_bytes, flops, collective_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunFigures, profile_start_step, profile_end_step, answers,
                                   machine, peak_bytes, step_seconds, fusion_version)

namespace {

SortedJson EntryOf(const Observation& observation) {
  return {{"hashes", observation.hashes},
          {"plan", observation.plan},
          {"run", observation.run ? SortedJson(*observation.run) : SortedJson()}};
}

Observation FromEntry(const SortedJson& entry) {
  try {
    Observation observation;
    entry.at("hashes").get_to(observation.hashes);
    entry.at("plan").get_to(observation.plan);
    if (SortedJson run = entry.at("run"); !run.is_null()) {
      run.emplace("fusion_version", 0);
      run.get_to(observation.run.emplace());
    }
    return observation;
  } catch (const SortedJson::exception& error) {
    Fail(ErrorType::kInvalidArgument, "the entry is damaged: {}", error.what());
  }
}

CheckRecord ParseCheckRecord(std::string_view text) {
  try {
    const auto json = ParseJson<SortedJson>(text, kMaxRecordBytes);
    Require(json.contains("record_version"), "not a record that `check --record` wrote");
    if (json["record_version"].get<int64_t>() > kCheckRecordVersion) {
      Fail(ErrorType::kUnimplemented, "its record_version is newer than this Shakedown");
    }
    CheckRecord record;
    for (const auto& entry : json.at("programs").get_ref<const SortedJson::object_t&>())
      record[entry.first] = Within(entry.first, [&] { return FromEntry(entry.second); });
    return record;
  } catch (const SortedJson::exception& error) {
    Fail(ErrorType::kInvalidArgument, "not a record, or a damaged one: {}", error.what());
  }
}

std::string Dumped(const SortedJson& json) { return JsonText(json); }

}  // namespace

std::string Printable(std::string_view text) {
  const std::string quoted = fmt::format("{:?}", text);
  return boost::replace_all_copy(quoted.substr(1, quoted.size() - 2), "\\\"", "\"");
}

std::string ToJson(const Observation& observation) { return Dumped(EntryOf(observation)); }

Observation ParseObservation(std::string_view json) { return FromEntry(SortedJson::parse(json)); }

std::string ToJson(const CheckRecord& record) {
  SortedJson json = {{"record_version", kCheckRecordVersion}, {"programs", SortedJson::object()}};
  for (const auto& [name, observation] : record) json["programs"][name] = EntryOf(observation);
  return Dumped(json);
}

CheckRecord LoadCheckRecord(const fs::path& file) {
  const Mapping text = Mapping::OfFile(file);
  return Within(file.string(), [&] { return ParseCheckRecord(text.text()); });
}

}  // namespace shakedown
