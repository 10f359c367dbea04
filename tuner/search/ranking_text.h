// Formats a ranking of candidates as JSON, as CSV and as tables for a terminal. The functions only
// return text, which `bench`, `tune` and `plan` print or save.

#pragma once

#include "tuner/search/candidate.h"

namespace shakedown {

// Its reason, after the class of its error.
std::string CauseOf(const Candidate& candidate);

std::string ToJson(const Ranking& ranking);
// A row for each candidate. A cell that a spreadsheet would take for a formula starts with a quote.
std::string ToCsv(const Ranking& ranking);
// A row for each candidate that was measured. The rest are counted by their kind of cause.
std::string SearchTable(const Ranking& ranking);
// With each row's phases and memory, in the order given.
std::string BenchTable(const Ranking& ranking);
// The winner and its gain over plain data parallelism, or why there is none.
std::string Conclusion(const Ranking& ranking);

}  // namespace shakedown
