#pragma once

#include "tuner/search/candidate.h"

namespace shakedown {

// One page that needs no other file and runs no script. `facts` are headings with their text.
std::string HtmlReport(const Ranking& ranking,
                       const std::vector<std::pair<std::string, std::string>>& facts);

}  // namespace shakedown
