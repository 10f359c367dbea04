#pragma once

#include "tuner/models/model.h"
#include "tuner/parallel/blocks.h"

namespace shakedown {

// A model's blocks, sorted into kinds that do the same work, and a small model that has one block
// of each kind. Pricing that model under a strategy prices every block of the whole one.
class DistinctBlocks {
 public:
  // How much of one kind a pipeline stage has. A stage may begin inside a block.
  struct Portion {
    int kind = 0;
    double blocks = 0;
    // The blocks' worth of parameters that no earlier block on the same rank has.
    double parameters = 0;
  };

  struct Stage {
    std::vector<Portion> portions;
    // The kind of its first block.
    int first_kind = 0;
  };

  // The arguments must outlive it.
  DistinctBlocks(const Model& model, const OpRegistry& registry);

  // The stage of each of its ops is the kind of that op's block.
  const Model& small_model() const { return small_; }
  int kinds() const { return kinds_; }

  // As AssignStages cuts them. Refuses more stages than there can be.
  std::vector<Stage> Stages(int ranks, int chunks) const;

 private:
  void SortIntoKinds(const std::vector<Values>& alive);
  void BuildSmallModel(const std::vector<Values>& alive, const OpRegistry& registry);
  int EndOf(int block) const;

  const Model& model_;
  Blocks blocks_;
  // By block.
  std::vector<int> kind_of_;
  std::vector<bool> repeats_;
  int kinds_ = 0;
  Model small_;
};

}  // namespace shakedown
