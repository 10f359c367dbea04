#include "base/error.h"

#include <array>
#include <cerrno>
#include <new>
#include <system_error>

namespace shakedown {
namespace {

constexpr std::array<std::string_view, 12> kErrorNames = {"InvalidArgumentError",
                                                          "NotFoundError",
                                                          "OutOfRangeError",
                                                          "AlreadyExistsError",
                                                          "ResourceExhaustedError",
                                                          "PreconditionNotMetError",
                                                          "PermissionDeniedError",
                                                          "ExecutionTimeoutError",
                                                          "UnimplementedError",
                                                          "UnavailableError",
                                                          "FatalError",
                                                          "ExternalError"};

ErrorType ClassOfErrno(int code) {
  switch (code) {
    case ENOENT:
    case ENOTDIR:
      return ErrorType::kNotFound;
    case EEXIST:
    case ENOTEMPTY:
      return ErrorType::kAlreadyExists;
    case EACCES:
    case EPERM:
    case EROFS:
      return ErrorType::kPermissionDenied;
    case ENOMEM:
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
    case EMFILE:
    case ENFILE:
    case EAGAIN:
      return ErrorType::kResourceExhausted;
    case EISDIR:
    case ENAMETOOLONG:
    case ELOOP:
      return ErrorType::kInvalidArgument;
    default:
      return ErrorType::kExternal;
  }
}

}  // namespace

std::string_view Name(ErrorType type) { return kErrorNames.at(static_cast<size_t>(type)); }

std::optional<ErrorType> ErrorTypeNamed(std::string_view name) {
  for (size_t i = 0; i < kErrorNames.size(); ++i) {
    if (kErrorNames[i] == name) return static_cast<ErrorType>(i);
  }
  return std::nullopt;
}

Error Error::In(std::string_view where) const {
  return {type_, fmt::format("{}: {}", where, what())};
}

Error OutOfHostMemory() {
  return {ErrorType::kResourceExhausted,
          "the host is out of memory; free some, or run a smaller job"};
}

Error InternalError(std::string_view what) {
  return {
      ErrorType::kFatal,
      fmt::format("{}; this is Shakedown's fault, so report this message and `shakedown --version`",
                  what)};
}

Error CurrentError() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return OutOfHostMemory();
  } catch (const std::system_error& error) {
    // This is all that std::thread and std::async say.
    if (error.what() == error.code().message() &&
        error.code() == std::errc::resource_unavailable_try_again) {
      return {ErrorType::kResourceExhausted,
              "the host has no memory or process ids left for another thread"};
    }
    return {ClassOfErrno(error.code().value()), error.what()};
  } catch (const std::exception& error) {
    return InternalError(error.what());
  } catch (...) {
    return InternalError("an exception of unknown type");
  }
}

Error SystemError(int code, std::string_view what) {
  return {ClassOfErrno(code), fmt::format("{}: {}", what, std::generic_category().message(code))};
}

void FailFormatted(ErrorType type, fmt::string_view format, fmt::format_args args) {
  throw Error(type, fmt::vformat(format, args));
}

}  // namespace shakedown
