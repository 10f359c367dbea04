#include "tuner/format/remedy.h"

namespace shakedown {

std::string_view Remedy(ErrorType type) {
  switch (type) {
    case ErrorType::kInvalidArgument:
      return "Correct the flag or file that this names; --help says what each flag takes.";
    case ErrorType::kNotFound:
      return "Check the name or path; `shakedown inspect` lists what a saved trial reads.";
    case ErrorType::kOutOfRange:
      return "Check the data's labels and ids against --vocab_size and --token_type.";
    case ErrorType::kAlreadyExists:
      return "Choose another folder or address, or wait for the run that has this one.";
    case ErrorType::kResourceExhausted:
      return "Free some memory or disk, or have `shakedown plan` find a strategy that fits.";
    case ErrorType::kPreconditionNotMet:
      return "If a value is not finite, `shakedown replay --check_numerics` names the op that made "
             "it.";
    case ErrorType::kPermissionDenied:
      return "Check that path's permissions, or write somewhere else.";
    case ErrorType::kExecutionTimeout:
      return "Look at that rank's log, host and network; raise --timeout if one op takes so long.";
    case ErrorType::kUnimplemented:
      return "Change that part or leave it out; docs/ops.md lists the supported ops.";
    case ErrorType::kUnavailable:
      return "Run `shakedown doctor` on that host, read the ranks' logs, and try again.";
    case ErrorType::kFatal:
      return "If nobody sent a signal, the fault is ours: report this message and `shakedown "
             "--version`.";
    case ErrorType::kExternal:
      break;
  }
  return "Look up the library's own words above; on a GPU, try --plain_kernels.";
}

}  // namespace shakedown
