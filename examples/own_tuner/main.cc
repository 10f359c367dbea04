// A tuner of your own: packs a trial for each strategy on the command line, runs it, and names the
// fastest.
//
//   cmake -S examples/own_tuner -B own_tuner -D CMAKE_PREFIX_PATH=PREFIX
//   cmake --build own_tuner && own_tuner/own_tuner dp=2 tp=2 pp=2,micro_batch=2

#include "ops/registries.h"
#include "tuner/launch/launcher.h"
#include "tuner/launch/saved_trial.h"
#include "tuner/pack/model_packer.h"

namespace sd = shakedown;

namespace {

// Throws sd::Error if the strategy cannot apply. A trial that fails still gives a result.
sd::TrialResult Measure(const sd::ModelPacker& packer, const sd::Strategy& strategy) {
  const sd::ScratchFolder folder;
  sd::SaveTrial(packer.Draft(strategy, packer.Divide(strategy)), folder.path(), false,
                packer.ops());
  const sd::RunSettings settings{.profile_start_step = 3, .profile_end_step = 13};
  return sd::LaunchRanks(TRIAL_PROGRAM, sd::SavedTrial::Find(folder.path()).contexts, settings,
                         folder.path() / "result.json");
}

}  // namespace

int main(int argc, char** argv) {
  const sd::ModelSource model{.spec = {.name = "mlp", .layers = 4, .dimension = 256}};
  const sd::ModelPacker packer(model, {}, sd::AllOps());
  std::string best;
  double best_speed = 0;
  for (const std::string& strategy : sd::Strings(argv + 1, argv + argc)) {
    try {
      const sd::TrialResult result = Measure(packer, sd::ParseStrategy(strategy));
      if (result.error_type) throw sd::Error(*result.error_type, result.error_message);
      fmt::print("{}: {:.0f} samples/s\n", strategy, result.samples_per_second);
      if (result.samples_per_second <= best_speed) continue;
      best = strategy;
      best_speed = result.samples_per_second;
    } catch (const sd::Error& error) {
      fmt::print("{}: {}: {}\n", strategy, sd::Name(error.type()), error.what());
    }
  }
  fmt::print("The fastest: {}\n", best.empty() ? "none" : best);
  return best.empty() ? 1 : 0;
}
