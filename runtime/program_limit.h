#pragma once

#include <string>

#include "base/error.h"

namespace shakedown {

// A program is past one of our stated limits. Unlike other ResourceExhaustedErrors, this says
// nothing about the host, so a search goes on with its other candidates.
class ProgramLimitError : public Error {
 public:
  explicit ProgramLimitError(const std::string& message)
      : Error(ErrorType::kResourceExhausted, message) {}
};

}  // namespace shakedown
