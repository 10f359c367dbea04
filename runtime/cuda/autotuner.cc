#include "runtime/cuda/autotuner.h"

#include <algorithm>
#include <cstdlib>

namespace shakedown::cuda {
namespace {

constexpr int kChoiceVersion = 1;

fs::path CacheFolder() {
  const auto variable = [](const char* name) {
    const char* const value = std::getenv(name);
    return fs::path(value == nullptr ? "" : value);
  };
  const fs::path cache = variable("XDG_CACHE_HOME");
  if (cache.is_absolute()) return cache / "shakedown/algorithms";
  const fs::path home = variable("HOME");
  return home.is_absolute() ? home / ".cache/shakedown/algorithms" : fs::path();
}

}  // namespace

Autotuner::Autotuner(Gpu& gpu) : gpu_(gpu), folder_(CacheFolder()) {}

std::string Autotuner::Heading(const std::string& problem) const {
  return fmt::format("shakedown algorithm choice {}\n{}\n{}\n", kChoiceVersion, gpu_.Description(),
                     problem);
}

// A file for each problem, so that concurrent trials cannot lose each other's choices.
fs::path Autotuner::FileOf(const std::string& problem) const {
  return folder_ / fmt::format("{:016x}", std::hash<std::string>()(Heading(problem)));
}

std::optional<std::string> Autotuner::Recall(const std::string& problem) {
  if (const auto found = choices_.find(problem); found != choices_.end()) return found->second;
  if (folder_.empty()) return std::nullopt;
  try {
    const std::string text = ReadFile(FileOf(problem));
    const std::string heading = Heading(problem);
    if (!text.starts_with(heading) || !text.ends_with('\n') || text == heading) return std::nullopt;
    return choices_[problem] = text.substr(heading.size(), text.size() - heading.size() - 1);
  } catch (const Error&) {
    return std::nullopt;
  }
}

size_t Autotuner::Choose(const std::string& problem, const std::vector<Candidate>& candidates) {
  const auto known = std::ranges::find(candidates, Recall(problem), &Candidate::name);
  if (known != candidates.end()) return known - candidates.begin();

  std::vector<double> seconds(candidates.size());
  for (size_t i = 0; i < candidates.size() && candidates.size() > 1; ++i) {
    seconds[i] = SecondsOf(candidates[i].launch);
  }
  const size_t fastest = std::ranges::min_element(seconds) - seconds.begin();
  choices_[problem] = candidates[fastest].name;
  try {
    fs::create_directories(folder_);
    WriteFileAtomically(FileOf(problem), Heading(problem) + candidates[fastest].name + "\n");
  } catch (const std::exception&) {
    // Without a cache the next trial only has to time them again.
  }
  return fastest;
}

double Autotuner::SecondsOf(const Launch& launch) {
  const auto mean_of = [&](int runs) {
    Check(cudaEventRecord(start_.get(), gpu_.stream()), "recording an event");
    for (int i = 0; i < runs; ++i) launch();
    Check(cudaEventRecord(end_.get(), gpu_.stream()), "recording an event");
    gpu_.WaitFor(end_);
    return SecondsBetween(start_, end_) / runs;
  };
  // The first run loads the kernel. Short ones repeat, to rise above the timer's noise.
  constexpr double kBudgetSeconds = 1e-3;
  mean_of(1);
  const double once = mean_of(1);
  const int runs = static_cast<int>(std::min(kBudgetSeconds / std::max(once, 1e-6), 16.0));
  return runs < 2 ? once : std::min(once, mean_of(runs));
}

}  // namespace shakedown::cuda
