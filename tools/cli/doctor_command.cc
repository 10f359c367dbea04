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
#include "tuner/search/measure_hardware.h"

namespace shakedown {
namespace {

constexpr const char* kDoctorIntroduction =
    R"(Lists this machine's devices and libraries, and checks every kernel, with its gradient and in each
precision, against the answer of the CPU's plainest kernels. On a GPU, a check also fails if cuBLASLt
or cuDNN refuses an op that it should run.

With --write_hardware it measures the devices and their links instead, for `plan --hardware`.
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

constexpr const char* kMeasuringSection = "Measuring";

struct Measuring {
  std::string file;
  std::optional<int> devices;
  RunSettings settings;
};

void AddMeasuringFlags(Flags& flags, Measuring& measuring) {
  flags.Section(kMeasuringSection);
  flags.Add("write_hardware", "FILE", "Write what it measures there", SetText(measuring.file));
  flags.Add("devices,g", "N",
            "Ranks (default: all GPUs, 2 on the CPU, or what the launcher starts)",
            SetWhole(measuring.devices, 1, kMaxRanks));
  flags.Add("launcher", "COMMAND",
            "Start the ranks with this, such as mpirun or srun, to measure across hosts",
            [&](const std::string& text) { measuring.settings.launcher = CommandWords(text); });
}

int Measure(Measuring& measuring, const std::string& device, double timeout, bool json) {
  if (measuring.file.empty())
    throw UsageError("--devices and --launcher go only with --write_hardware");
  if (fs::exists(measuring.file))
    Fail(ErrorType::kAlreadyExists, "{} exists already; move it, or name another file",
         measuring.file);
  RunSettings& settings = measuring.settings;
  settings.device = device;
  settings.timeout = timeout;
  const Machine machine = Machine::Probe(settings, measuring.devices);
  settings.device = machine.hardware.device;
  if (settings.device == "cpu") settings.threads = machine.hardware.threads;
  const std::string text =
      ToJson(MeasureHardware(machine, TrialTimer(settings),
                             [](const char* what) { Note(fmt::format("measuring {}", what)); }));
  WriteFileAtomically(measuring.file, text);
  std::cout << (json ? text
                     : fmt::format("Wrote {} for {} x {}.\n", measuring.file, machine.ranks,
                                   machine.hardware.name));
  return 0;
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
  Measuring measuring;
  AddMeasuringFlags(flags, measuring);
  if (!flags.Parse(arguments)) return 0;
  if (!flags.GivenIn(kMeasuringSection).empty())
    return Measure(measuring, device, gpu.timeout, json);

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
