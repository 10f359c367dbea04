#include <fcntl.h>
#include <unistd.h>
#include <cstdio>
#include <iostream>
#include <optional>

#include "base/files.h"
#include "tools/cli/commands.h"
#include "tools/cli/flags.h"
#include "tools/cli/notes.h"
#include "tuner/doctor/diagnosis.h"

namespace shakedown {
namespace {

constexpr const char* kDoctorIntroduction =
    R"(Lists this machine's devices and libraries, and checks every kernel, with its gradient and in each
precision, against the answer of the CPU's plainest kernels. On a GPU, a check also fails if cuBLASLt
or cuDNN refuses an op that it should run.

Usage: shakedown doctor [options]
)";

// Sends standard output to standard error while it lives, since NCCL logs to the former.
class LibraryOutputAside {
 public:
  LibraryOutputAside() : saved_(dup(STDOUT_FILENO)) { dup2(STDERR_FILENO, STDOUT_FILENO); }
  ~LibraryOutputAside() {
    std::fflush(stdout);
    dup2(saved_.number(), STDOUT_FILENO);
  }

 private:
  Descriptor saved_;
};

// Prints each failure as its row ends, so that a later crash or hang cannot lose it.
void ShowRow(const RowProgress& progress) {
  if (progress.outcome) {
    std::cout << FailuresText(*progress.outcome) << std::flush;
  } else if (isatty(STDERR_FILENO) != 0) {
    std::cerr << fmt::format("Testing {} of {}\r", progress.index + 1, progress.rows);
  }
}

}  // namespace

int DoctorCommand(const Strings& arguments) {
  std::string device = "auto";
  GpuOptions gpu;
  SelfTestOptions options;
  std::string progress_file;
  bool json = false;
  Flags flags(kDoctorIntroduction);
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
  flags.AddSwitch("plain_kernels", "Test only Shakedown's own kernels, not cuBLASLt's or cuDNN's",
                  gpu.plain_kernels);
  flags.Add("timeout", "SECONDS", "The longest wait for the GPU or its driver (default 300)",
            SetWhole(gpu.timeout, 1));
  flags.Add("first_row", "N", "Pass over N rows, to go on after one that crashed or hung",
            SetWhole(options.first_row, 0));
  flags.Add("progress", "FILE", "Append a JSON line as each row starts and as it ends",
            SetText(progress_file));
  flags.AddSwitch("json", "Print one JSON document", json);
  if (!flags.Parse(arguments)) return 0;

  const Descriptor progress = progress_file.empty()
                                  ? Descriptor()
                                  : Descriptor::Open(progress_file, O_WRONLY | O_CREAT | O_APPEND);
  options.progress = [&](const RowProgress& row) {
    ShowRow(row);
    if (!progress_file.empty()) progress.Write(ToJsonLine(row), progress_file);
  };
  std::optional<LibraryOutputAside> aside;
  if (json) aside.emplace();
  Diagnosis diagnosis = Diagnosis::OfMachine(gpu.timeout);
  if (device == "cpu") diagnosis.gpu_unusable = false;
  if (device == "cpu" || diagnosis.gpus.empty()) NoteFlagsOfOtherDevice(flags, "cpu");
  if (!json) std::cout << MachineText(diagnosis) << std::endl;
  const auto test = [&] {
    diagnosis.tests.push_back(RunSelfTest(options));
    if (!json) std::cout << SummaryText(diagnosis.tests.back()) << std::flush;
  };
  if (device != "cuda") test();
  options.gpu = gpu;
  if (device == "cuda" && diagnosis.gpus.empty())
    Fail(ErrorType::kUnavailable, "{}", diagnosis.no_gpu_reason);
  if (device != "cpu" && !diagnosis.gpus.empty()) test();
  aside.reset();
  if (json) std::cout << ToJson(diagnosis);
  return diagnosis.passed() ? 0 : 1;
}

}  // namespace shakedown
