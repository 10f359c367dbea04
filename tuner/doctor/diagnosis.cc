#include "tuner/doctor/diagnosis.h"

#include <algorithm>
#include <iterator>

#include "base/build_info.h"
#include "base/json.h"
#include "ops/gpu_search.h"
#include "runtime/parallel.h"
#include "tuner/cost/machine.h"

namespace shakedown {
namespace {

Json JsonOf(const SelfTest& test) {
  Json failures = Json::array();
  for (const SelfTest::Failure& failure : test.failures) {
    failures.push_back({{"row", failure.row}, {"how", failure.how}, {"message", failure.message}});
  }
  Json fallbacks = Json::array();
  for (const Fallback& fallback : test.fallbacks) {
    fallbacks.push_back({{"op", fallback.op},
                         {"library", fallback.library},
                         {"reason", fallback.reason},
                         {"expected", fallback.expected}});
  }
  return {{"device", test.device}, {"description", test.description},
          {"checks", test.checks}, {"seconds", test.seconds},
          {"failures", failures},  {"fallbacks", fallbacks}};
}

}  // namespace

Diagnosis Diagnosis::OfMachine(double timeout) {
  Diagnosis diagnosis{.build = BuildDescription(), .libraries = CpuLibraries()};
  try {
    // This asks in a child process, so a driver that hangs cannot take this one with it.
    Machine::UsualRanks({.timeout = timeout});
    const GpuSearch search = GpuSearch::Run();
    diagnosis.gpus = search.gpus;
    diagnosis.no_gpu_reason = search.why_none;
    if (!search.gpus.empty())
      std::ranges::move(CudaLibraries(), back_inserter(diagnosis.libraries));
  } catch (const Error& error) {
    if (error.type() == ErrorType::kFatal) throw;
    diagnosis.no_gpu_reason = error.what();
    diagnosis.gpu_unusable = true;
  }
  diagnosis.cpu = CpuBackend().device->Description();
  diagnosis.cores = AvailableCores();
  return diagnosis;
}

bool Diagnosis::passed() const {
  return !gpu_unusable &&
         std::ranges::all_of(tests, [](const SelfTest& test) { return test.failures.empty(); });
}

std::string MachineText(const Diagnosis& diagnosis) {
  std::string text;
  const auto row = [&](std::string_view heading, const std::string& value) {
    text += fmt::format("{:<14}{}\n", heading, value);
  };
  row("Build", diagnosis.build);
  row("CPU", fmt::format("{}, {} core(s)", diagnosis.cpu, diagnosis.cores));
  for (size_t i = 0; i < diagnosis.gpus.size(); ++i)
    row(fmt::format("GPU {}", i), diagnosis.gpus[i]);
  if (diagnosis.gpus.empty())
    row("GPU", (diagnosis.gpu_unusable ? "FAILED: " : "none: ") + diagnosis.no_gpu_reason);
  for (const auto& [name, version] : diagnosis.libraries) row(name, version);
  return text;
}

std::string FailuresText(const SelfTest& test) {
  std::string text;
  for (const SelfTest::Failure& failure : test.failures) {
    text += fmt::format("FAILED {}\n       {}: {}\n", failure.row, failure.how, failure.message);
  }
  return text;
}

std::string SummaryText(const SelfTest& test) {
  std::string text;
  for (const Fallback& fallback : test.fallbacks) {
    if (!fallback.expected) continue;
    text += fmt::format("As expected, {} did not run {}: {}\n", fallback.library, fallback.op,
                        fallback.reason);
  }
  return text + fmt::format("Kernels on {}: {} of {} checks passed in {:.1f} s\n", test.device,
                            test.checks - std::ssize(test.failures), test.checks, test.seconds);
}

std::string ToJsonLine(const RowProgress& progress) {
  const Json json = {{"index", progress.index},
                     {"rows", progress.rows},
                     {"row", progress.row},
                     {"outcome", progress.outcome ? JsonOf(*progress.outcome) : Json()}};
  return JsonLine(json) + "\n";
}

std::string ToJson(const Diagnosis& diagnosis) {
  Json json = {{"schema_version", 1},
               {"passed", diagnosis.passed()},
               {"build", diagnosis.build},
               {"cpu", diagnosis.cpu},
               {"cores", diagnosis.cores},
               {"gpus", diagnosis.gpus},
               {"no_gpu_reason", diagnosis.gpus.empty() ? Json(diagnosis.no_gpu_reason) : Json()}};
  for (const auto& [name, version] : diagnosis.libraries) json["libraries"][name] = version;
  json["tests"] = Json::array();
  for (const SelfTest& test : diagnosis.tests) json["tests"].push_back(JsonOf(test));
  return JsonText(json);
}

}  // namespace shakedown
