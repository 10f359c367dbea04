// Lists the ops that copy between whole tensors and their parts along an axis, and the copies that
// each makes. multi_concat and multi_split do the work of several concat or split ops in one
// launch.

#pragma once

#include <array>
#include <vector>

#include "graph/op_view.h"

namespace shakedown {

struct PartSlots {
  const char* op;
  const char* whole;
  const char* parts;
  // Whether it writes the whole tensor.
  bool joins;
};

inline constexpr std::array<PartSlots, 6> kOpsWithParts = {{{"concat", "Out", "X", true},
                                                            {"stack", "Y", "X", true},
                                                            {"multi_concat", "Out", "X", true},
                                                            {"unstack", "X", "Y", false},
                                                            {"split", "X", "Out", false},
                                                            {"multi_split", "X", "Out", false}}};

// A part is a matrix of bytes [rows, width]. Its rows are `stride` apart in a whole tensor.
struct PartPlace {
  // The whole tensor's position in its slot.
  int whole;
  int64_t offset;
  int64_t stride;
  int64_t rows;
  int64_t width;
};

// One for each tensor in the slot of the parts.
std::vector<PartPlace> PlacesOfParts(const OpView& op, const PartSlots& slots);

// How many parts one launch copies on a GPU. Their addresses fill its 4 KiB of arguments.
constexpr int kPartsInOneLaunch = 96;

}  // namespace shakedown
