#include "tuner/doctor/diagnosis.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "runtime/cpu/parallel.h"
#include "tuner/trial/build_info.h"

namespace shakedown {

Diagnosis Diagnosis::OfMachine() {
  Diagnosis diagnosis{.build = BuildDescription(),
                      .cpu = CpuBackend().device->Description(),
                      .cores = AvailableCores(),
                      .libraries = CpuLibraries()};
  try {
    for (auto& library : CudaLibraries()) diagnosis.libraries.push_back(std::move(library));
    diagnosis.gpus = ListGpus();
  } catch (const Error& error) {
    diagnosis.no_gpu_reason = error.what();
  }
  return diagnosis;
}

bool Diagnosis::passed() const {
  return std::ranges::all_of(tests, [](const SelfTest& test) { return test.failures.empty(); });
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
  if (diagnosis.gpus.empty()) row("GPU", "none: " + diagnosis.no_gpu_reason);
  for (const auto& [name, version] : diagnosis.libraries) row(name, version);
  return text;
}

std::string ToText(const SelfTest& test) {
  std::string text;
  for (const SelfTest::Failure& failure : test.failures) {
    text += fmt::format("FAILED {}\n       {}: {}\n", failure.row, failure.how, failure.message);
  }
  return text + fmt::format("Kernels on {}: {} of {} checks passed in {:.1f} s\n", test.device,
                            test.checks - std::ssize(test.failures), test.checks, test.seconds);
}

std::string ToJson(const Diagnosis& diagnosis) {
  using Json = nlohmann::ordered_json;
  Json json = {{"schema_version", 1},
               {"passed", diagnosis.passed()},
               {"build", diagnosis.build},
               {"cpu", diagnosis.cpu},
               {"cores", diagnosis.cores},
               {"gpus", diagnosis.gpus},
               {"no_gpu_reason", diagnosis.gpus.empty() ? Json(diagnosis.no_gpu_reason) : Json()}};
  for (const auto& [name, version] : diagnosis.libraries) json["libraries"][name] = version;
  json["tests"] = Json::array();
  for (const SelfTest& test : diagnosis.tests) {
    Json failures = Json::array();
    for (const SelfTest::Failure& failure : test.failures) {
      failures.push_back(
          {{"row", failure.row}, {"how", failure.how}, {"message", failure.message}});
    }
    json["tests"].push_back({{"device", test.device},
                             {"description", test.description},
                             {"checks", test.checks},
                             {"seconds", test.seconds},
                             {"failures", failures}});
  }
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace shakedown
