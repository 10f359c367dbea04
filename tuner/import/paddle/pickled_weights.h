// Reads the `.pdparams` and `.pdopt` files of `paddle.save` and `paddle.static.save`, which are
// pickled dicts of NumPy arrays. They are read as plain data, so nothing in them is run.

#pragma once

#include <deque>
#include <map>
#include <string>
#include <string_view>

#include "tuner/import/paddle/weight_file.h"

namespace shakedown {

// The arrays by the names of their variables. Each points into `bytes`, or into `copies` if it had
// to be decoded or reordered.
std::map<std::string, WeightRecord> ParsePickledWeights(std::string_view bytes,
                                                        std::deque<std::string>& copies);

}  // namespace shakedown
