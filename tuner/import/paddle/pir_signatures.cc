#include "tuner/import/paddle/pir_signatures.h"

#include <algorithm>
#include <map>
#include <vector>

#include "graph/program.h"

namespace shakedown {
namespace {

constexpr std::string_view kPirSignatures =
#include "tuner/import/paddle/pir_signatures.inc"
    ;

struct PirSignatureTable {
  PirSignatureTable() {
    for (const std::string& line : Split(kPirSignatures, '\n')) {
      if (!line.empty() && !line.starts_with('#')) AddRow(Split(line, '|'));
    }
    for (const std::string& name : listed) {
      PirSignature in_place = by_name.at(name).front();
      if (by_name.contains(name + "_") || in_place.operands.empty() || in_place.results.empty())
        continue;
      // Batch norm writes only its statistics in place.
      const auto is_in_place = [](const std::string& result) {
        return result.find('=') != std::string::npos;
      };
      if (std::ranges::none_of(in_place.results, is_in_place))
        in_place.results[0] += "=" + in_place.operands[0];
      by_name[name + "_"].push_back(in_place);
    }
  }

  static Strings Words(const std::string& text) {
    Strings words = Split(text, ' ');
    std::erase(words, "");
    return words;
  }

  static PirSignature Slots(std::string type, const std::string& text,
                            const std::string& attributes) {
    const size_t arrow = text.find("->");
    return {std::move(type), Words(text.substr(0, arrow)), Words(text.substr(arrow + 2)),
            Words(attributes)};
  }

  void AddRow(Strings fields) {
    fields.resize(4);
    const Strings names = Words(fields[0]);
    if (!by_name.contains(names.front())) listed.push_back(names.front());
    by_name[names.front()].push_back(Slots(names.back(), fields[1], fields[2]));
    if (fields[3].empty()) return;
    PirSignature gradient = Slots(names.back() + "_grad", fields[3], fields[2]);
    for (std::string& result : gradient.results) result = GradName(result);
    by_name[names.front() + (names.front().ends_with('_') ? "grad" : "_grad")].push_back(gradient);
  }

  std::map<std::string, std::vector<PirSignature>, std::less<>> by_name;
  Strings listed;
};

const PirSignatureTable& AllPirSignatures() {
  static const PirSignatureTable table;
  return table;
}

}  // namespace

const PirSignature* FindPirSignature(std::string_view name, size_t operands) {
  const auto rows = AllPirSignatures().by_name.find(name);
  if (rows == AllPirSignatures().by_name.end()) return nullptr;
  const auto exact = std::ranges::find(rows->second, operands,
                                       [](const PirSignature& row) { return row.operands.size(); });
  return exact == rows->second.end() ? &rows->second.front() : &*exact;
}

Strings TranslatedPirOps() { return AllPirSignatures().listed; }

}  // namespace shakedown
