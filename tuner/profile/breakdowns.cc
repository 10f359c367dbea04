#include "tuner/profile/breakdowns.h"

#include <algorithm>
#include <cmath>

namespace shakedown {
namespace {

Amounts SecondsByName(const std::vector<TimeRow>& rows) {
  Amounts amounts;
  for (const TimeRow& row : rows) amounts.emplace_back(row.name, row.seconds);
  return amounts;
}

TrialDifference::Changes ChangesBetween(const Amounts& first, const Amounts& second) {
  std::map<std::string, AmountChange> by_name;
  for (const auto& [name, amount] : first) by_name[name].first = amount;
  for (const auto& [name, amount] : second) by_name[name].second = amount;
  TrialDifference::Changes changes;
  for (const auto& [name, both] : by_name) changes.push_back({name, both.first, both.second});
  std::ranges::stable_sort(changes, std::greater(),
                           [](const AmountChange& one) { return std::abs(one.change()); });
  return changes;
}

}  // namespace

Amounts BytesByKind(const MemoryPeak& peak) {
  Amounts amounts;
  for (size_t kind = 0; kind < peak.by_kind.size(); ++kind)
    amounts.emplace_back(MemoryPeak::kNames.at(kind), peak.by_kind[kind]);
  return amounts;
}

Amounts BytesByModule(const MemoryPeak& peak) {
  std::map<std::string, double> by_module;
  for (const MemoryPeak::Tensor& tensor : peak.tensors)
    by_module[FoldedModule(tensor.module)] += static_cast<double>(tensor.bytes);
  Amounts amounts(by_module.begin(), by_module.end());
  std::ranges::stable_sort(amounts, std::greater(), &Amounts::value_type::second);
  return amounts;
}

TrialDifference DifferenceOf(const TrialProfile& first, const TrialProfile& second) {
  TrialDifference difference;
  if (first.time && second.time) {
    const auto between = [&](std::vector<TimeRow> TimeProfile::*rows) {
      return ChangesBetween(SecondsByName(*first.time.*rows), SecondsByName(*second.time.*rows));
    };
    difference = {between(&TimeProfile::phases), between(&TimeProfile::op_types),
                  between(&TimeProfile::modules), between(&TimeProfile::ops)};
  }
  if (first.memory && second.memory) {
    difference.memory_kinds =
        ChangesBetween(BytesByKind(*first.memory), BytesByKind(*second.memory));
    difference.memory_modules =
        ChangesBetween(BytesByModule(*first.memory), BytesByModule(*second.memory));
  }
  return difference;
}

}  // namespace shakedown
