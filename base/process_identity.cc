#include "base/process_identity.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <fstream>
#include <functional>

#include "base/files.h"
#include "base/strings.h"

namespace shakedown {
namespace {

// The same for the processes that know each other by the same process ids.
std::string PidSpace() {
  std::error_code unsupported;
  const std::string space = BootId() + fs::read_symlink("/proc/self/ns/pid", unsupported).string();
  return fmt::format("{:012x}", std::hash<std::string>()(space) >> 16);
}

struct ProcessStatus {
  bool is_zombie = false;
  // In clock ticks since the boot; empty if /proc does not show the process.
  std::string start_time;
};

ProcessStatus StatusOf(const std::string& process) {
  // The state is field 3 and the start time field 22, after a name that may hold any character.
  constexpr size_t kStartTime = 22 - 3;
  std::string line;
  std::getline(std::ifstream("/proc/" + process + "/stat"), line, '\0');
  const size_t name_end = line.rfind(") ");
  if (name_end == std::string::npos) return {};
  const auto fields = Split(line.substr(name_end + 2), ' ');
  if (fields.size() <= kStartTime) return {};
  return {fields[0] == "Z", fields[kStartTime]};
}

}  // namespace

std::string BootId() {
  std::string id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
  return id;
}

std::string ProcessIdentity() {
  return fmt::format("{}.{}.{}", PidSpace(), getpid(), StatusOf("self").start_time);
}

ProcessState StateOfProcess(std::string_view identity) {
  const auto parts = Split(identity, '.');
  const int64_t pid = parts.size() == 3 ? ParseInt(parts[1]).value_or(0) : 0;
  if (pid <= 0 || pid > INT32_MAX || parts[0] != PidSpace()) return ProcessState::kUnknown;
  if (kill(static_cast<pid_t>(pid), 0) != 0 && errno == ESRCH) return ProcessState::kEnded;
  // The id may have gone to a later process. A /proc of another PID namespace cannot say.
  std::error_code absent;
  if (fs::read_symlink("/proc/self", absent) != std::to_string(getpid()))
    return ProcessState::kRunning;
  const ProcessStatus status = StatusOf(parts[1]);
  const bool replaced = !status.start_time.empty() && status.start_time != parts[2];
  return status.is_zombie || replaced ? ProcessState::kEnded : ProcessState::kRunning;
}

}  // namespace shakedown
