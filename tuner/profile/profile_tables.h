// Arranges a profile as the tables that both its text and its page show.

#pragma once

#include "tuner/profile/profile.h"

namespace shakedown {

struct ProfileTable {
  std::string title;
  // The first has the headings. The last column has names, and the others have figures.
  std::vector<Strings> rows;
  // For each row after the first: the length of its bar, from -1 to 1. Empty for no bars.
  std::vector<double> bars;
  std::string note;
};

// Headings with their texts: the model, the hardware, the step's time and so on.
std::vector<std::pair<std::string, std::string>> FactsOfTrial(const TrialProfile& trial);

// A long table has its first `top` rows, and one more for the sum of the rest.
std::vector<ProfileTable> TimeTables(const TrialProfile& trial, size_t top);
std::vector<ProfileTable> MemoryTables(const TrialProfile& trial, size_t top);
std::vector<ProfileTable> FallbackTables(const TrialProfile& trial);
std::vector<ProfileTable> DifferenceTables(const ProfileReport& report, size_t top);

}  // namespace shakedown
