// Finds the most that a size can be when a program computes it from the values of its inputs, as
// Mask R-CNN does from `im_shape`. It follows intervals from the saved data through the ops so far.
// Other data may give more, so the step must check what is planned from an estimate.

#pragma once

#include <functional>
#include <optional>
#include <unordered_map>

#include "graph/builder.h"
#include "tuner/import/paddle/lowerings/known_values.h"

namespace shakedown {

class SizeEstimates {
 public:
  // The least and the most of all the elements of a tensor.
  using Extremes = std::pair<double, double>;

  SizeEstimates(const Builder& builder, const KnownValues& known)
      : builder_(builder), known_(known) {}

  std::optional<double> Most(ValueId value);

  // Gives nothing for a feed that has no saved data.
  std::function<std::optional<Extremes>(const std::string& feed)> extremes_of_feed;

 private:
  std::optional<Extremes> Find(ValueId value) const;
  std::optional<Extremes> Through(const Op& op) const;

  const Builder& builder_;
  const KnownValues& known_;
  std::unordered_map<ValueId, std::optional<Extremes>> extremes_;
  // How many ops of the outermost block have been followed.
  size_t followed_ = 0;
};

}  // namespace shakedown
