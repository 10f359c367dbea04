#include "tuner/format/own_outputs.h"

#include <functional>
#include <string_view>
#include <system_error>

#include "base/error.h"
#include "tuner/format/rank_log.h"

namespace shakedown {
namespace {

// Other ranks may remove or replace the file at any moment, and then it was theirs.
bool HoldsOtherText(const fs::path& file, const std::function<bool(std::string_view)>& is_ours) {
  std::error_code absent;
  if (!fs::is_regular_file(fs::symlink_status(file, absent))) return false;
  try {
    const Mapping mapping = Mapping::OfFile(file);
    return !mapping.text().empty() && !is_ours(mapping.text());
  } catch (const Error& error) {
    return error.type() != ErrorType::kNotFound;
  }
}

bool IsResultText(std::string_view text) {
  // Every result has this key, in one spelling or the other, and a damaged one may still show it.
  return text.find("\"Throughtput\"") != std::string_view::npos ||
         (text.find("\"Throughput\"") != std::string_view::npos &&
          text.find("\"ErrorType\"") != std::string_view::npos);
}

auto IsLogTextOf(int rank) {
  return
      [rank](std::string_view text) { return text.starts_with(fmt::format("[rank {}] ", rank)); };
}

[[noreturn]] void RefuseToReplace(const fs::path& file, const char* kind) {
  Fail(ErrorType::kAlreadyExists, "{} is not a trial's {}, so it is not replaced; move it away",
       file.string(), kind);
}

}  // namespace

bool IsTrialResult(const fs::path& file) {
  return fs::is_regular_file(fs::symlink_status(file)) && !HoldsOtherText(file, IsResultText);
}

bool IsRankLog(const fs::path& file, int rank) {
  return fs::is_regular_file(fs::symlink_status(file)) && !HoldsOtherText(file, IsLogTextOf(rank));
}

void RequireResultIsReplaceable(const fs::path& file) {
  if (HoldsOtherText(file, IsResultText)) RefuseToReplace(file, "result");
}

void RequireLogIsReplaceable(const fs::path& folder, int rank) {
  const fs::path file = folder / LogFileName(rank);
  if (HoldsOtherText(file, IsLogTextOf(rank))) RefuseToReplace(file, "log");
}

}  // namespace shakedown
