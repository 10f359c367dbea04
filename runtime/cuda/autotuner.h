// Chooses among a library's algorithms by timing them, and caches the choice on disk for later
// trials. Timing overwrites the ops' tensors, so it is allowed only while binding. Get a GPU's
// autotuner with Gpu::Shared.

#pragma once

#include <map>
#include <optional>
#include <set>

#include "base/files.h"
#include "runtime/cuda/gpu.h"

namespace shakedown::cuda {

class Autotuner {
 public:
  struct Candidate {
    // One line, which means the same algorithm in every process.
    std::string name;
    Launch launch;
  };

  explicit Autotuner(Gpu& gpu);

  // `problem` is one line with all that the choice depends on except the GPU, the library's version
  // included. The name that comes back is from a file, so it may match no candidate.
  std::optional<std::string> Recall(const std::string& problem);
  // The position of the remembered candidate, or else of the fastest, which is then remembered.
  // Either way that candidate has been launched, so its library loads nothing inside a capture.
  // The candidates compute `ops`, whose inputs and outputs this overwrites. So call it only while
  // binding, before the tensors hold anything.
  size_t Choose(const std::string& problem, const std::vector<Candidate>& candidates,
                std::span<const Binding> ops);

 private:
  size_t Fastest(const std::vector<Candidate>& candidates, std::span<const Binding> ops);
  double SecondsOf(const Launch& launch);
  std::optional<std::string> ReadChoice(const std::string& problem) const;
  size_t Publish(const std::string& problem, const std::vector<Candidate>& candidates,
                 size_t fastest) const;
  std::string Heading(const std::string& problem) const;
  fs::path FileOf(const std::string& problem) const;

  Gpu& gpu_;
  // Empty where the user has no cache folder.
  fs::path folder_;
  std::map<std::string, std::string> choices_;
  // The problems whose chosen candidate this process has launched.
  std::set<std::string> launched_;
  Event start_ = MakeEvent(true);
  Event end_ = MakeEvent(true);
};

}  // namespace shakedown::cuda
