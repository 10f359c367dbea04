#include "base/suggestion.h"

#include <gtest/gtest.h>

#include <random>

namespace shakedown {
namespace {

const std::vector<std::string>& FlagNames() {
  static const std::vector<std::string> names = {"batch_size", "dimension", "layers",
                                                 "learning_rate", "strategy"};
  return names;
}

TEST(Suggestion, AnyOneSlipLeadsBackToTheName) {
  std::mt19937 draw(0);
  for (int round = 0; round < 400; ++round) {
    const std::string& name = FlagNames()[draw() % FlagNames().size()];
    std::string typed = name;
    const size_t at = draw() % (name.size() - 1);
    const auto letter = static_cast<char>('a' + draw() % 26);
    if (round % 4 == 0) typed.erase(at, 1);
    if (round % 4 == 1) typed.insert(at, 1, letter);
    if (round % 4 == 2) typed[at] = letter;
    if (round % 4 == 3) std::swap(typed[at], typed[at + 1]);
    EXPECT_EQ(Suggestion(typed, FlagNames(), "--"), "; did you mean --" + name + "?") << typed;
  }
}

TEST(Suggestion, TakesCapitalsAndPartsButNothingFarOff) {
  EXPECT_EQ(Suggestion("LAYERS", FlagNames()), "; did you mean layers?");
  EXPECT_EQ(Suggestion("batch", FlagNames()), "; did you mean batch_size?");
  EXPECT_EQ(Suggestion("num_layers", FlagNames()), "; did you mean layers?");
  for (const char* typed : {"", "x", "optimizer"}) EXPECT_EQ(Suggestion(typed, FlagNames()), "");
  EXPECT_EQ(Suggestion("x", {"0", "1"}), "");
}

}  // namespace
}  // namespace shakedown
