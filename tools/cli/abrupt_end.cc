#include "tools/cli/abrupt_end.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <exception>
#include <iostream>
#include <map>

#include "base/process.h"
#include "tuner/format/summary.h"

namespace shakedown {
namespace {

// Notes whether anything has been printed.
class WatchedOutput : public std::streambuf {
 public:
  bool begun() const { return begun_; }

 private:
  std::streamsize xsputn(const char* text, std::streamsize count) override {
    if (count > 0) begun_ = true;
    const std::streamsize written = target_->sputn(text, count);
    return target_->pubsync() == 0 ? written : 0;
  }
  int overflow(int character) override {
    const char text = traits_type::to_char_type(character);
    return character == traits_type::eof() || xsputn(&text, 1) == 1 ? 0 : traits_type::eof();
  }

  std::streambuf* target_ = std::cout.rdbuf();
  std::atomic<bool> begun_ = false;
};

// A handler may not allocate, so all that it could say is written beforehand.
struct LastWords {
  std::string message;
  std::string json;
};

struct Handlers {
  pid_t process = getpid();
  std::map<int, LastWords> on_signal;
  LastWords on_out_of_memory;
  std::terminate_handler usual_terminate = std::get_terminate();
  WatchedOutput output;
  std::atomic_flag has_spoken;
};

// Never destroyed, since a signal can come while the process exits.
Handlers* handlers = nullptr;

void Say(const LastWords& words) {
  const auto print = [](int descriptor, const std::string& text) {
    [[maybe_unused]] const ssize_t written = write(descriptor, text.data(), text.size());
  };
  // Several threads can run out of memory at once. The first ends the process.
  while (handlers->has_spoken.test_and_set()) pause();
  print(STDERR_FILENO, words.message);
  if (!handlers->output.begun()) print(STDOUT_FILENO, words.json);
}

// A forked child's ending is for its parent to report.
bool IsChild() { return getpid() != handlers->process; }

// The process still dies of the signal, which is what makes a shell leave its loop.
void OnSignal(int signal) {
  if (!IsChild()) Say(handlers->on_signal.find(signal)->second);
  std::signal(signal, SIG_DFL);
  sigset_t only{};
  sigemptyset(&only);
  sigaddset(&only, signal);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  raise(signal);
  // A container's first process is immune to its own signals.
  _exit(128 + signal);
}

bool IsOutOfMemory(const std::exception_ptr& thrown) {
  try {
    if (thrown) std::rethrow_exception(thrown);
  } catch (const std::bad_alloc&) {
    return true;
  } catch (...) {
    return false;
  }
  return false;
}

void OnTerminate() {
  if (!IsOutOfMemory(std::current_exception())) return handlers->usual_terminate();
  if (IsChild()) _exit(ChildProcess::kOutOfMemoryStatus);
  sigset_t all{};
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  Say(handlers->on_out_of_memory);
  _exit(1);
}

}  // namespace

void ReportAbruptEnds(const std::string& program, bool json) {
  const auto words_for = [&](const Error& error) {
    return LastWords{fmt::format("{}: {}: {}\n", program, Name(error.type()), error.what()),
                     json ? ErrorJson(error) : ""};
  };
  handlers = new Handlers;
  if (json) std::cout.rdbuf(&handlers->output);
  handlers->on_out_of_memory = words_for(OutOfHostMemory());
  std::set_terminate(OnTerminate);

  struct sigaction action {};
  action.sa_handler = OnSignal;
  sigfillset(&action.sa_mask);
  for (const int signal : kStopSignals) {
    handlers->on_signal[signal] =
        words_for({ErrorType::kFatal, "stopped by " + DescribeSignal(signal)});
  }
  for (const int signal : kStopSignals) {
    struct sigaction before {};
    sigaction(signal, nullptr, &before);
    if (before.sa_handler != SIG_IGN) sigaction(signal, &action, nullptr);
  }
}

}  // namespace shakedown
