#include "tuner/pack/weight_folder.h"

#include <algorithm>
#include <optional>
#include <set>
#include <vector>

#include "base/strings.h"
#include "base/suggestion.h"
#include "tuner/import/paddle/weight_file.h"

namespace shakedown {
namespace {

// Empty for a file that is not one tensor, such as the program or a README.
std::optional<int64_t> ElementsIn(const fs::path& file) {
  try {
    const Mapping mapping = Mapping::OfFile(file);
    const std::vector<WeightRecord> records = ParseWeights(mapping.text());
    if (records.size() == 1) return records.front().type.elements();
  } catch (const Error&) {
    // It is some other file.
  }
  return std::nullopt;
}

// An optimizer names its state after the parameter, as in "fc.weight.moment1" or
// "fc.w_0_velocity_0".
bool IsOptimizerState(const std::string& name, const std::set<std::string>& present) {
  for (size_t end = name.find_first_of("._"); end != std::string::npos;
       end = name.find_first_of("._", end + 1)) {
    if (present.contains(name.substr(0, end))) return true;
  }
  return false;
}

}  // namespace

Strings VariablesNotIn(const fs::path& params, const std::map<std::string, int64_t>& variables) {
  if (!fs::is_directory(params)) return {};
  std::set<std::string> present;
  Strings absent;
  std::map<int64_t, Strings> absent_by_size;
  for (const auto& [name, elements] : variables) {
    // A link whose target is gone is an error when it is read.
    if (fs::exists(fs::symlink_status(PathInside(params, name)))) {
      present.insert(name);
    } else {
      absent.push_back(name);
      absent_by_size[elements].push_back(name);
    }
  }
  if (absent.empty()) return {};

  for (const fs::directory_entry& entry : fs::directory_iterator(params)) {
    const std::string name = entry.path().filename();
    if (variables.contains(name) || name.starts_with('.')) continue;
    if (const std::string stem = entry.path().stem(); std::ranges::binary_search(absent, stem)) {
      Fail(ErrorType::kNotFound,
           "{} has no {}, and {} is not read in its place: a variable's file has just its name, "
           "and is in Paddle's tensor format",
           params.string(), stem, name);
    }
    if (IsOptimizerState(name, present)) continue;
    const auto alike = absent_by_size.find(ElementsIn(entry).value_or(-1));
    if (alike == absent_by_size.end()) continue;
    const std::string suggestion = Suggestion(name, alike->second);
    Fail(ErrorType::kNotFound,
         "{} is named after no variable, and {} has no file; rename or remove it{}",
         entry.path().string(), alike->second.front(), suggestion);
  }
  return absent;
}

std::string NoteOnAbsentParameters(const fs::path& params, Strings absent,
                                   const std::string& origin) {
  constexpr size_t kMostNamed = 4;
  const size_t count = absent.size();
  absent.resize(std::min(count, kMostNamed));
  return fmt::format("{} has no file for {} parameter(s), which start from {}: {}{}",
                     params.string(), count, origin, Join(absent),
                     count > kMostNamed ? ", ..." : "");
}

}  // namespace shakedown
