#include "tuner/search/measure_hardware.h"

#include <cmath>
#include <numeric>

#include "base/statistics.h"
#include "ops/registries.h"
#include "tuner/search/planner.h"
#include "tuner/search/trial_store.h"

namespace shakedown {
namespace {

struct RateProbe {
  const char* what;
  ModelSpec spec;
  Strategy strategy;
  std::function<double&(Hardware&)> rate;
};

ModelSpec MlpOf(int64_t layers, int64_t width, int64_t batch_size) {
  return {.name = "mlp", .layers = layers, .dimension = width, .batch_size = batch_size};
}

// Probing the machine has measured a CPU's own rates, and its shared memory, already.
std::vector<RateProbe> ProbesFor(const Machine& machine) {
  const bool gpu = machine.hardware.device == "cuda";
  const int64_t ranks = machine.ranks;
  const int64_t in_node = std::gcd(ranks, machine.hardware.devices_per_node);
  const int64_t nodes = ranks / in_node;
  const Strategy half{.dp = ranks, .precision = DType::kBFloat16};
  std::vector<RateProbe> probes;
  if (gpu) {
    probes.push_back({"the memory",
                      MlpOf(std::max<int64_t>(ranks, 4), 8192, 1),
                      {.pp = ranks, .precision = DType::kBFloat16},
                      [](Hardware& h) -> double& { return h.memory_bytes_per_second; }});
  }
  if (gpu && in_node > 1) {
    probes.push_back({"the latency within a node",
                      MlpOf(32 * nodes, 8 * in_node, 1),
                      {.tp = in_node, .pp = nodes},
                      [](Hardware& h) -> double& { return h.within_node.latency; }});
    probes.push_back({"the links within a node",
                      MlpOf(8 * nodes, 32 * in_node, 1 << 17),
                      {.tp = in_node, .pp = nodes, .precision = DType::kBFloat16},
                      [](Hardware& h) -> double& { return h.within_node.bytes_per_second; }});
  }
  if (nodes > 1) {
    probes.push_back({"the network's latency",
                      MlpOf(32, 2 * ranks, 1),
                      {.tp = ranks},
                      [](Hardware& h) -> double& { return h.between_nodes.latency; }});
    probes.push_back({"the network's rate",
                      MlpOf(2, (gpu ? 2048 : 1024) * in_node, nodes),
                      {.dp = nodes, .tp = in_node},
                      [](Hardware& h) -> double& { return h.between_nodes.bytes_per_second; }});
  }
  if (gpu) {
    probes.push_back({"16-bit matmuls", MlpOf(4, 4096, ranks << 16), half,
                      [](Hardware& h) -> double& { return h.half_precision_flops; }});
    probes.push_back(
        {"fp32 matmuls", MlpOf(2, 2048, ranks << 15), {.dp = ranks}, [](Hardware& h) -> double& {
           return h.fp32_flops;
         }});
    probes.push_back({"attention",
                      {"llama", 2, 1024, 8, 32768, 256, 0, ranks},
                      half,
                      [](Hardware& h) -> double& { return h.attention_share; }});
  }
  return probes;
}

// By bisection, within a factor of 64 of `guess`.
void SolveForRate(const RateProbe& probe, const ModelPacker& packer, double seconds, double guess,
                  Hardware& hardware) {
  constexpr double kReach = 64;
  constexpr int kHalvings = 12;
  double& rate = probe.rate(hardware);
  double low = guess / kReach;
  double high = guess * kReach;
  const auto predicted = [&](double value) {
    rate = value;
    return Planner(packer, hardware).cost_model().Predict(probe.strategy).step_seconds();
  };
  const bool rises = predicted(high) > predicted(low);
  for (int i = 0; i < kHalvings; ++i) {
    const double middle = std::sqrt(low * high);
    ((predicted(middle) < seconds) == rises ? low : high) = middle;
  }
}

}  // namespace

StepTimer TrialTimer(const RunSettings& settings) {
  return [settings](const ModelPacker& packer, const Strategy& strategy) {
    const ScratchFolder folder = ScratchForRanks(settings);
    RunSettings timed = settings;
    timed.profile_start_step = 10;
    timed.profile_end_step = 40;
    try {
      const TrialResult result = TrialStore(folder.path(), packer, "", timed, TrialProgram())
                                     .Run(strategy, "0", timed)
                                     .result;
      if (result.error_type) throw Error(*result.error_type, result.error_message);
      return LowerQuartile(result.step_seconds);
    } catch (const TrialStore::Interrupted&) {
      Fail(ErrorType::kFatal, "the measurement was interrupted");
    }
  };
}

Hardware MeasureHardware(const Machine& machine, const StepTimer& timer,
                         const std::function<void(const char*)>& on_probe) {
  const std::vector<RateProbe> probes = ProbesFor(machine);
  std::vector<std::unique_ptr<ModelPacker>> packers;
  std::vector<double> seconds;
  for (const RateProbe& probe : probes) {
    on_probe(probe.what);
    packers.push_back(
        std::make_unique<ModelPacker>(ModelSource{.spec = probe.spec}, PackOptions(), AllOps()));
    seconds.push_back(timer(*packers.back(), probe.strategy));
  }
  // Each trial depends a little on the other rates too.
  constexpr int kRounds = 4;
  Hardware guesses = machine.hardware;
  Hardware hardware = guesses;
  for (int round = 0; round < kRounds; ++round) {
    for (size_t i = 0; i < probes.size(); ++i)
      SolveForRate(probes[i], *packers[i], seconds[i], probes[i].rate(guesses), hardware);
  }
  hardware.unmeasured = "";
  return hardware;
}

}  // namespace shakedown
