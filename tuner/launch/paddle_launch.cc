#include "tuner/launch/paddle_launch.h"

#include <cstdlib>

#include "base/strings.h"
#include "tuner/format/result.h"

namespace shakedown {
namespace {

std::string PaddleVariable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool IsResultOrAbsent(const fs::path& file) {
  try {
    ParseResult(ReadFile(file));
    return true;
  } catch (const Error& error) {
    return error.type() == ErrorType::kNotFound;
  }
}

}  // namespace

fs::path PaddleResultFile(const TrialContext& context, const fs::path& folder) {
  fs::path named = context.paddle_result_file;
  if (named.is_relative()) return ResultInside(folder, named);
  std::error_code absent;
  if (!fs::is_directory(FolderOf(named), absent) || fs::equivalent(FolderOf(named), folder) ||
      CountContexts(FolderOf(named)) > 0) {
    return ResultInside(folder, context.result_file);
  }
  Require(named.extension() == ".json" && IsResultOrAbsent(named),
          "the context's result_filename, {}, is outside its folder, where only a .json file that "
          "is new or an earlier result is written; give --result_filename",
          named.string());
  return named;
}

void CheckPaddleLaunch(const RunSettings& settings) {
  Require(settings.profile_start_step != 1 || settings.profile_end_step != 1,
          "the timing window [1, 1) is empty. It is the default of Paddle's tuner: set "
          "strategy.tuning.profile_end_step higher than strategy.tuning.profile_start_step");
}

bool IsOneOfPaddlesTrainers(const TrialContext& context) {
  return ParseInt(PaddleVariable("PADDLE_TRAINERS_NUM")) == context.world_size &&
         ParseInt(PaddleVariable("PADDLE_TRAINER_ID")) == context.rank;
}

}  // namespace shakedown
