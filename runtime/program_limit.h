// Defines the error for a program that is past one of our stated limits. Unlike other
// ResourceExhaustedErrors, it says nothing about the host, so a search goes on with its other
// candidates.

#pragma once

#include <string>

#include "base/error.h"

namespace shakedown {

class ProgramLimitError : public Error {
 public:
  explicit ProgramLimitError(const std::string& message)
      : Error(ErrorType::kResourceExhausted, message) {}
};

}  // namespace shakedown
