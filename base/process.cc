#include "base/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <new>
#include <thread>

#include "base/error.h"
#include "base/files.h"

namespace shakedown {

SignalGate::SignalGate() {
  // An ignored SIGCHLD is inherited, and would have the kernel reap our children for us.
  std::signal(SIGCHLD, SIG_DFL);
  // A closed standard error must not end the run.
  std::signal(SIGPIPE, SIG_IGN);
  // A file past the size limit is then an error that can be reported.
  std::signal(SIGXFSZ, SIG_IGN);
  sigemptyset(&held_);
  sigaddset(&held_, SIGCHLD);
  for (const int signal : kStopSignals) {
    struct sigaction action {};
    sigaction(signal, nullptr, &action);
    // Under nohup, SIGHUP stays ignored.
    if (signal != SIGHUP || action.sa_handler != SIG_IGN) sigaddset(&held_, signal);
  }
  pthread_sigmask(SIG_BLOCK, &held_, &before_);
}

SignalGate::~SignalGate() {
  // A request to stop that comes now has nothing left to stop.
  while (Wait(0) != 0) {
  }
  Open();
}

int SignalGate::Wait(double seconds) const {
  const auto nanoseconds = static_cast<int64_t>(seconds * 1e9);
  const timespec time{nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
  const int signal = sigtimedwait(&held_, nullptr, &time);
  return signal < 0 || signal == SIGCHLD ? 0 : signal;
}

void SignalGate::Open() const { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

ChildProcess::ChildProcess(const SignalGate& gate, int orphan_signal,
                           const std::function<int()>& body) {
  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ < 0) throw SystemError(errno, "cannot start a process");
  if (pid_ > 0) return;

  int status = 1;
  prctl(PR_SET_PDEATHSIG, orphan_signal);
  gate.Open();
  try {
    // The parent may have died before the request above.
    if (getppid() == parent) status = body();
  } catch (const std::bad_alloc&) {
    status = kOutOfMemoryStatus;
  } catch (...) {
    std::fprintf(stderr, "%s\n", CurrentError().what());
  }
  // The parent's destructors are not the child's to run.
  _exit(status);
}

void ChildProcess::Reap() {
  int status = 0;
  rusage usage{};
  if (exit_ || wait4(pid_, &status, WNOHANG, &usage) != pid_) return;
  exit_ = {WIFSIGNALED(status) ? WTERMSIG(status) : 0, WEXITSTATUS(status), usage.ru_maxrss * 1024};
}

const std::optional<ChildProcess::Exit>& ChildProcess::Poll() {
  Reap();
  return exit_;
}

bool ChildProcess::IsSuspended() const {
  siginfo_t info{};
  return !exit_ && waitid(P_PID, pid_, &info, WSTOPPED | WNOHANG | WNOWAIT) == 0 &&
         info.si_pid != 0;
}

void ChildProcess::Signal(int signal) const {
  if (!exit_) kill(pid_, signal);
}

ChildProcess::Exit ChildProcess::Kill() {
  Signal(SIGKILL);
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  while (!Poll() && Clock::now() - start < std::chrono::seconds(30))
    std::this_thread::sleep_for(std::chrono::microseconds(100) + (Clock::now() - start) / 8);
  exit_ = exit_.value_or(Exit{.signal = SIGKILL});
  return *exit_;
}

std::string ChildProcess::Exit::Describe() const {
  return signal != 0 ? "died of " + DescribeSignal(signal)
                     : fmt::format("exited with status {}", status);
}

int64_t ResidentBytes() {
  std::array<char, 128> text{};
  const Descriptor file(open("/proc/self/statm", O_RDONLY | O_CLOEXEC));
  if (read(file.number(), text.data(), text.size() - 1) <= 0) return 0;
  return std::strtoll(std::strchr(text.data(), ' '), nullptr, 10) * sysconf(_SC_PAGESIZE);
}

std::string DescribeSignal(int signal) {
  const char* const name = sigabbrev_np(signal);
  if (name == nullptr) return fmt::format("signal {}", signal);
  return fmt::format("SIG{} ({})", name, sigdescr_np(signal));
}

}  // namespace shakedown
