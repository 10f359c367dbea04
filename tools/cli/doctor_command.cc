#include <unistd.h>
#include <iostream>

#include "tools/cli/commands.h"
#include "tools/cli/flags.h"
#include "tuner/doctor/diagnosis.h"

namespace shakedown {
namespace {

constexpr const char* kIntroduction =
    R"(Lists this machine's devices and libraries, and checks every kernel, with its gradient and in each
precision, against the answer of the CPU's plainest kernels.

Usage: shakedown doctor [options]
)";

void ShowProgress(size_t done, size_t rows) {
  if (isatty(STDERR_FILENO) != 0) std::cerr << fmt::format("Testing {} of {}\r", done + 1, rows);
}

}  // namespace

int DoctorCommand(const Strings& arguments) {
  std::string device = "auto";
  GpuOptions gpu;
  SelfTestOptions options{.progress = ShowProgress};
  bool json = false;
  Flags flags(kIntroduction);
  flags.Add("device", "auto|cpu|cuda", "What to test (default auto: the CPU, and a GPU if any)",
            [&](const std::string& text) {
              device = OneOf(text, {"auto", "cpu", "cuda"});
            });
  flags.Add("device_id", "N", "Which GPU (default 0)", SetWhole(gpu.device_id, 0));
  flags.Add("op", "NAME", "Test only this op. May be repeated",
            [&](const std::string& text) { options.ops.push_back(text); });
  flags.Add("precision", "fp32|bf16|fp16", "Test only this precision. May be repeated",
            [&](const std::string& text) {
              OneOf(text, {"fp32", "bf16", "fp16"});
              options.precisions.push_back(text == "fp32"   ? DType::kFloat32
                                           : text == "bf16" ? DType::kBFloat16
                                                            : DType::kFloat16);
            });
  flags.AddSwitch("no_graph", "Launch each kernel from the host, not as a CUDA graph",
                  gpu.no_graph);
  flags.AddSwitch("json", "Print one JSON document", json);
  if (!flags.Parse(arguments)) return 0;

  Diagnosis diagnosis = Diagnosis::OfMachine();
  if (!json) std::cout << MachineText(diagnosis) << std::endl;
  const auto test = [&] {
    diagnosis.tests.push_back(RunSelfTest(options));
    if (!json) std::cout << ToText(diagnosis.tests.back()) << std::flush;
  };
  if (device != "cuda") test();
  options.gpu = gpu;
  if (device == "cuda" || (device == "auto" && !diagnosis.gpus.empty())) test();
  if (json) std::cout << ToJson(diagnosis);
  return diagnosis.passed() ? 0 : 1;
}

}  // namespace shakedown
