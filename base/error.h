// Defines Shakedown's exception type and the helpers that throw it. Every failure gets its
// ErrorType at the place where it arises. If the user can do something about a failure, its message
// ends by saying what, after a semicolon.

#pragma once

#include <fmt/core.h>

#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace shakedown {

enum class ErrorType {
  kInvalidArgument,
  kNotFound,
  kOutOfRange,
  kAlreadyExists,
  kResourceExhausted,
  kPreconditionNotMet,
  kPermissionDenied,
  kExecutionTimeout,
  kUnimplemented,
  kUnavailable,
  kFatal,
  kExternal,
};

// The spelling used in results, such as "NotFoundError".
std::string_view Name(ErrorType type);
std::optional<ErrorType> ErrorTypeNamed(std::string_view name);

class Error : public std::runtime_error {
 public:
  Error(ErrorType type, const std::string& message) : std::runtime_error(message), type_(type) {}

  ErrorType type() const { return type_; }
  // The same error with "<where>: " in front.
  Error In(std::string_view where) const;

 private:
  ErrorType type_;
};

// A fault in the command line, for which the exit status is 2.
class UsageError : public Error {
 public:
  explicit UsageError(const std::string& message) : Error(ErrorType::kInvalidArgument, message) {}
};

// Classifies the exception being handled by its C++ type. Call it only inside a catch block.
Error CurrentError();

Error OutOfHostMemory();
// A fault of Shakedown's own, with what to report about it.
Error InternalError(std::string_view what);

// Classifies an errno value.
Error SystemError(int code, std::string_view what);

[[noreturn]] void FailFormatted(ErrorType type, fmt::string_view format, fmt::format_args args);

template <typename... Args>
[[noreturn]] void Fail(ErrorType type, fmt::format_string<const Args&...> format,
                       const Args&... args) {
  FailFormatted(type, format, fmt::make_format_args(args...));
}

// Throws InvalidArgumentError unless the condition holds.
template <typename... Args>
void Require(bool condition, fmt::format_string<const Args&...> format, const Args&... args) {
  if (!condition) {
    FailFormatted(ErrorType::kInvalidArgument, format, fmt::make_format_args(args...));
  }
}

// Runs `work`, and puts `where` in front of any error that it throws.
template <typename Work>
decltype(auto) Within(std::string_view where, Work&& work) {
  try {
    return std::forward<Work>(work)();
  } catch (...) {
    throw CurrentError().In(where);
  }
}

}  // namespace shakedown
