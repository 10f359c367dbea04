// The version, and the texts of errors.

#include "tests/emulator/nccl/status.h"

#include <array>
#include <atomic>
#include <mutex>
#include <set>

#include "tests/emulator/device_work.h"

namespace emulator::nccl {
namespace {

constexpr std::array<const char*, ncclNumResults> kMeanings = {
    "no error",
    "unhandled cuda error",
    "unhandled system error",
    "internal error",
    "invalid argument",
    "invalid usage",
    "remote process exited or there was a network error",
    "NCCL operation in progress"};

std::atomic<const char*> last_error = "";

}  // namespace

ncclResult_t Fail(ncclResult_t status, const std::string& why) {
  // Texts live for ever, as another thread may be reading the last one.
  static auto* const texts = new std::set<std::string>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  last_error = texts->insert(why).first->c_str();
  return status;
}

std::optional<ncclResult_t> Injected(const char* function, const std::string& detail) {
  const std::optional<int> status = Enter(function, detail);
  if (!status) return std::nullopt;
  if (*status < 0 || *status >= ncclNumResults) Violation("EMULATOR_FAIL names no NCCL status");
  return Fail(static_cast<ncclResult_t>(*status), std::string("EMULATOR_FAIL fails ") + function);
}

extern "C" {

ncclResult_t ncclGetVersion(int* version) {
  if (const auto status = Injected(__func__)) return *status;
  if (version == nullptr) return Fail(ncclInvalidArgument, "the version is a null pointer");
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t status) {
  Enter(__func__);
  return static_cast<size_t>(status) < kMeanings.size() ? kMeanings[status] : "unknown result code";
}

const char* ncclGetLastError(ncclComm_t /*handle*/) {
  Enter(__func__);
  return last_error;
}

}  // extern "C"

}  // namespace emulator::nccl
