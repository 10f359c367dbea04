#include "tuner/cost/calibration.h"

#include <algorithm>
#include <future>
#include <numeric>
#include <set>

#include "base/clock.h"
#include "base/statistics.h"
#include "comm/join/join_groups.h"
#include "ops/backend.h"
#include "ops/fusion/fusion.h"
#include "ops/fusion/loop.h"
#include "ops/registries.h"
#include "runtime/executor.h"
#include "runtime/parallel.h"
#include "tuner/cost/op_time.h"
#include "tuner/format/rank_report.h"
#include "tuner/parallel/interim_ops.h"
#include "tuner/parallel/parallelize.h"

namespace shakedown {
namespace {

class OpTimer : public Observer {
 public:
  void BeforeOp(const BoundProgram& /*program*/, const Op& /*op*/) override { start_ = Now(); }
  void AfterOp(const BoundProgram& /*program*/, const Op& op) override {
    const double seconds = Now() - start_;
    if (!op.def->view) times[&op].push_back(seconds);
  }

  std::map<const Op*, std::vector<double>> times;

 private:
  double start_ = 0;
};

struct Work {
  double amount = 0;
  double seconds = 0;

  double bytes = 0;

  void Add(double more, double time) {
    amount += more;
    seconds += time;
  }
  // What is left of its time once its bytes have moved, as SecondsOf counts.
  double RateBeside(double bytes_per_second) const {
    return amount / std::max(seconds - bytes / bytes_per_second, seconds / 2);
  }
  double rate() const { return amount / seconds; }
};

// A step's speed is a mean, so this is one too, without the slowest time, which is cold or
// disturbed.
double UsualSeconds(const std::vector<double>& times) {
  if (times.size() == 1) return times[0];
  return (std::reduce(times.begin(), times.end()) - std::ranges::max(times)) /
         static_cast<double>(times.size() - 1);
}

struct TimedOps {
  Work matmuls;
  Work attention;
  std::set<std::string> matmul_names;
  std::map<std::string, Work> others;
};

TimedOps TimeOps(int64_t sequence, int64_t batch_size) {
  constexpr int kSteps = 8;
  // Only a very slow machine, or a sanitized build, stops early.
  constexpr double kMostSeconds = 3;
  const OpRegistry ops = WithInterimOps(AllOps());
  const ModelSpec spec{"gpt2", 2, 256, 4, sequence, 2048, 0.1, batch_size};
  RankProgram step = Parallelize(BuildModel(spec, ops), {.clip_norm = 1}, {}, ops).programs[0];
  FuseLossHeads(step.main, ops, {});
  FuseMatmuls(step.main, ops, {});
  FuseLoops(step.main, {});
  const Backend cpu = CpuBackend();
  const ExecutionPlan plan =
      PlanExecution(std::move(step.startup), std::move(step.main), cpu.kernels);
  const Program& program = plan.main.program;
  const Resources none;
  Executor executor(plan, *cpu.device, none, 0);
  executor.RunStartup();
  OpTimer timer;
  const double start = Now();
  for (int i = 0; i < kSteps && Now() - start < kMostSeconds; ++i) {
    for (const ValueId feed : program.feeds)
      executor.main().Write(feed, HostTensor(program.type(feed)));
    executor.RunStep(i, std::array<Observer*, 1>{&timer});
  }

  TimedOps timed;
  auto& [matmuls, attention, matmul_names, others] = timed;
  for (const auto& [op, times] : timer.times) {
    const OpView view(program, *op);
    const Cost cost = ExecutedCostOf(view);
    Work& work = !op->Is(Trait::kContraction) ? others[op->def->name]
                 : view.Is(Trait::kAttention) ? attention
                                              : matmuls;
    work.Add(op->Is(Trait::kContraction) ? cost.flops : cost.bytes, UsualSeconds(times));
    work.bytes += cost.bytes;
    if (&work == &matmuls) matmul_names.insert(op->def->name);
  }
  return timed;
}

void MeasureRates(Hardware& hardware) {
  const auto [matmuls, attention, matmul_names, others] = TimeOps(128, 4);
  // With a few rows, a matmul's time is mostly that of its weights' bytes.
  const Work thin = TimeOps(8, 1).matmuls;
  const double matmul_bytes_per_second =
      thin.bytes / std::max(thin.seconds - thin.amount / matmuls.rate(), thin.seconds / 4);
  for (const std::string& name : matmul_names)
    hardware.bytes_per_second_of_op[name] = matmul_bytes_per_second;
  hardware.memory_bytes_per_second = hardware.host_bytes_per_second =
      others.at(FusionDef(false).name).rate();
  hardware.fp32_flops = matmuls.RateBeside(matmul_bytes_per_second);
  // The CPU upcasts 16-bit operands for each matmul.
  hardware.half_precision_flops = 0.9 * hardware.fp32_flops;
  hardware.attention_share =
      attention.RateBeside(hardware.memory_bytes_per_second) / hardware.fp32_flops;
  // The scalars' ops say nothing about a rate.
  constexpr double kLeastBytes = 1 << 20;
  for (const auto& [name, work] : others) {
    if (work.amount > kLeastBytes) hardware.bytes_per_second_of_op[name] = work.rate();
  }
}

Hardware::Link TimeLink() {
  const bool spins = AvailableCores() > 1;
  constexpr int64_t kFloats = 1 << 20;
  const ScratchFolder folder;
  const auto member = [&](int rank) {
    FolderStore store(folder.path());
    const JoinedGroups groups = JoinGroups({}, rank, 2, store, spins);
    std::vector<float> data(kFloats);
    const auto seconds_for = [&](int64_t count, int rounds) {
      std::vector<double> times(rounds);
      for (double& time : times) {
        const double start = Now();
        groups.world->AllReduce(data.data(), data.data(), count, DType::kFloat32, Reduction::kSum);
        time = Now() - start;
      }
      return LowerQuartile(times);
    };
    // An all-reduce between two has two hops, and each receives its size.
    const double bytes_per_second = kFloats * sizeof(float) / seconds_for(kFloats, 60);
    return Hardware::Link{seconds_for(1, 1000) / 2, bytes_per_second};
  };
  std::future<Hardware::Link> other = std::async(std::launch::async, member, 1);
  return std::async(std::launch::async, member, 0).get();
}

}  // namespace

Hardware CalibrateCpu(int ranks, int threads) {
  Hardware hardware{.name = CpuBackend().device->Description(),
                    .device = "cpu",
                    .seconds_per_op = 3e-7,
                    .devices_per_node = ranks,
                    .threads = threads};
  // Ranks slow each other, through the caches and memory that they share.
  std::vector<std::future<Hardware>> copies(std::clamp(AvailableCores() / threads, 1, ranks));
  for (std::future<Hardware>& copy : copies) {
    copy = std::async(std::launch::async, [&, measured = hardware]() mutable {
      SetThreadCount(threads);
      MeasureRates(measured);
      return measured;
    });
  }
  // They wait for the slowest.
  for (std::future<Hardware>& copy : copies) {
    Hardware measured = copy.get();
    if (hardware.fp32_flops == 0 || measured.fp32_flops < hardware.fp32_flops)
      hardware = std::move(measured);
  }
  hardware.within_node = hardware.between_nodes = TimeLink();
  return hardware;
}

}  // namespace shakedown
