// Forks and supervises child processes, and receives signals synchronously. A child is killed when
// its ChildProcess is destroyed, and is signalled if its parent dies. Callers must create the
// SignalGate before they start any thread.

#pragma once

#include <sys/types.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace shakedown {

// The signals that ask a process to stop.
inline constexpr std::array<int, 8> kStopSignals = {SIGTERM, SIGINT,  SIGHUP,  SIGQUIT,
                                                    SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU};

// Holds back SIGCHLD and the signals that ask a process to stop, so that they are taken only at
// Wait. Make it before any thread starts.
class SignalGate {
 public:
  SignalGate();
  SignalGate(const SignalGate&) = delete;
  SignalGate& operator=(const SignalGate&) = delete;
  ~SignalGate();

  // Sleeps until a child ends, a signal comes or the time passes. Returns the signal if it is one
  // that asks to stop, else 0.
  int Wait(double seconds) const;
  // Lets the signals through again, as a forked child must.
  void Open() const;

 private:
  sigset_t held_{};
  sigset_t before_{};
};

// A forked process, which stays in its parent's process group and does not outlive its parent.
class ChildProcess {
 public:
  // The exit status of a child that ran out of memory where it could not report that.
  static constexpr int kOutOfMemoryStatus = ENOMEM;

  struct Exit {
    // The signal that ended it, or 0 if it exited with `status`.
    int signal = 0;
    int status = 0;
    int64_t peak_bytes = 0;

    bool RanOutOfMemory() const { return signal == 0 && status == kOutOfMemoryStatus; }
    // Such as "exited with status 1".
    std::string Describe() const;
  };

  // Runs `body` in the child, whose exit status is what that returns. If the parent dies, the
  // child gets `orphan_signal`.
  ChildProcess(const SignalGate& gate, int orphan_signal, const std::function<int()>& body);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess() { Kill(); }

  pid_t pid() const { return pid_; }
  // How it ended; nothing while it runs.
  const std::optional<Exit>& Poll();
  // Stopped by a signal or a debugger.
  bool IsSuspended() const;
  void Signal(int signal) const;
  // Ends it, if it has not ended, and waits for that. One that is stuck in a driver or a file
  // system cannot die, and is given up after half a minute.
  Exit Kill();

 private:
  void Reap();

  pid_t pid_;
  std::optional<Exit> exit_;
};

// The current resident set size of this process. The call allocates nothing.
int64_t ResidentBytes();

// Such as "SIGSEGV (Segmentation fault)".
std::string DescribeSignal(int signal);

}  // namespace shakedown
