// Lists the ops that copy between a whole tensor and its parts along their `axis`.

#pragma once

#include <array>

namespace shakedown {

struct PartSlots {
  const char* op;
  const char* whole;
  const char* parts;
  // Whether it writes the whole tensor.
  bool joins;
};

inline constexpr std::array<PartSlots, 4> kOpsWithParts = {{{"concat", "Out", "X", true},
                                                            {"stack", "Y", "X", true},
                                                            {"unstack", "X", "Y", false},
                                                            {"split", "X", "Out", false}}};

// How many parts one launch copies on a GPU.
constexpr int kPartsInOneLaunch = 16;

}  // namespace shakedown
