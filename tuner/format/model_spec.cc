#include "tuner/format/model_spec.h"

#include <algorithm>
#include "base/files.h"

namespace shakedown {

bool IsDecoderType(const std::string& name) { return std::ranges::count(kDecoderTypes, name) > 0; }

bool IsModelPath(const std::string& name) {
  if (std::ranges::count(BuiltInModels(), name) > 0) return false;
  std::error_code unreadable;
  return name.find_first_of("/.") != std::string::npos || fs::exists(name, unreadable);
}

}  // namespace shakedown
