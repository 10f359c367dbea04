#include "runtime/cuda/autotuner.h"

#include <algorithm>
#include <cstdlib>

#include "graph/half_float.h"
#include "runtime/cuda/cache_folder.h"
#include "runtime/random.h"

namespace shakedown::cuda {
namespace {

constexpr int kChoiceVersion = 2;

// A GPU draws less power and clocks higher on zeros, which favors other kernels than data does.
void FillWithNoise(Gpu& gpu, std::byte* data, const TensorType& type) {
  constexpr int64_t kMostDrawn = 1 << 14;
  HostTensor drawn(TensorType{DType::kFloat32, {std::min(type.elements(), kMostDrawn)}});
  int64_t index = 0;
  for (float& number : drawn.As<float>()) number = 2 * UnitDraw({}, index++) - 1;
  if (IsHalfPrecision(type.dtype)) drawn = Downcast(std::move(drawn), type.dtype);
  gpu.Write(data, drawn.bytes);
  for (int64_t filled = std::ssize(drawn.bytes); filled < type.bytes(); filled *= 2) {
    gpu.BindCopy(data + filled, data, std::min(filled, type.bytes() - filled))();
  }
}

}  // namespace

Autotuner::Autotuner(Gpu& gpu) : gpu_(gpu), folder_(CacheFolder("algorithms")) {}

std::string Autotuner::Heading(const std::string& problem) const {
  return fmt::format("shakedown algorithm choice {}\n{}\n{}\n", kChoiceVersion, gpu_.Description(),
                     problem);
}

// A file for each problem, so that concurrent trials cannot lose each other's choices.
fs::path Autotuner::FileOf(const std::string& problem) const {
  return folder_ / fmt::format("{:016x}", std::hash<std::string>()(Heading(problem)));
}

std::optional<std::string> Autotuner::ReadChoice(const std::string& problem) const {
  if (folder_.empty()) return std::nullopt;
  try {
    const std::string text = ReadFile(FileOf(problem));
    const std::string heading = Heading(problem);
    if (!text.starts_with(heading) || !text.ends_with('\n') || text == heading) return std::nullopt;
    return text.substr(heading.size(), text.size() - heading.size() - 1);
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::optional<std::string> Autotuner::Recall(const std::string& problem) {
  if (const auto found = choices_.find(problem); found != choices_.end()) return found->second;
  std::optional<std::string> name = ReadChoice(problem);
  if (name) choices_[problem] = *name;
  return name;
}

// The first choice to reach the disk wins, and the others take it. So ranks that share a cache
// folder round alike, even if they all timed the problem at once.
size_t Autotuner::Publish(const std::string& problem, const std::vector<Candidate>& candidates,
                          size_t fastest) const {
  const std::string text = Heading(problem) + candidates[fastest].name + "\n";
  try {
    fs::create_directories(folder_);
    if (CreateFileAtomically(FileOf(problem), text)) return fastest;
    const auto first = std::ranges::find(candidates, ReadChoice(problem), &Candidate::name);
    if (first != candidates.end()) return first - candidates.begin();
    WriteFileAtomically(FileOf(problem), text);
  } catch (const std::exception&) {
    // Without a cache the next trial only has to time them again.
  }
  return fastest;
}

size_t Autotuner::Choose(const std::string& problem, const std::vector<Candidate>& candidates,
                         std::span<const Binding> ops) {
  size_t chosen =
      std::ranges::find(candidates, Recall(problem), &Candidate::name) - candidates.begin();
  if (chosen == candidates.size()) {
    chosen = Publish(problem, candidates, Fastest(candidates, ops));
    choices_[problem] = candidates[chosen].name;
  }
  if (launched_.insert(problem).second) candidates[chosen].launch();
  return chosen;
}

size_t Autotuner::Fastest(const std::vector<Candidate>& candidates, std::span<const Binding> ops) {
  if (candidates.size() == 1) return 0;
  for (const Binding& op : ops) {
    for (const ValueId input : DataInputs(op.op())) {
      FillWithNoise(gpu_, op.environment().addresses[input], op.program().type(input));
    }
  }
  std::vector<double> seconds;
  seconds.reserve(candidates.size());
  for (const Candidate& candidate : candidates) seconds.push_back(SecondsOf(candidate.launch));
  return std::ranges::min_element(seconds) - seconds.begin();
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
  constexpr double kBudgetSeconds = 5e-3;
  mean_of(1);
  const double once = mean_of(1);
  const int runs = static_cast<int>(std::min(kBudgetSeconds / std::max(once, 1e-6), 16.0));
  return runs < 2 ? once : std::min(once, mean_of(runs));
}

}  // namespace shakedown::cuda
