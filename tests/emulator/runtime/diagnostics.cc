// Violations, the call log and injected failures.

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <vector>

#include "tests/emulator/runtime/api.h"

namespace emulator {
namespace {

std::string Setting(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// Both classes follow changes to their variable, so that one process can run several tests.
class Log {
 public:
  void Add(const char* function, const std::string& detail) {
    if (const std::string path = Setting("EMULATOR_LOG"); path != path_) Open(path);
    if (file_ < 0) return;
    const std::string line = function + (detail.empty() ? "" : " " + detail) + "\n";
    if (write(file_, line.data(), line.size()) < 0) Violation("cannot write to " + path_);
  }

 private:
  void Open(const std::string& path) {
    if (file_ >= 0) close(file_);
    path_ = path;
    file_ = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    if (file_ < 0 && !path.empty()) Violation("cannot open " + path);
  }

  std::string path_;
  int file_ = -1;
};

class Failures {
 public:
  std::optional<int> Next(const char* function) {
    if (const std::string text = Setting("EMULATOR_FAIL"); text != text_) Parse(text);
    std::optional<int> status;
    for (Rule& rule : rules_) {
      if (rule.function != function) continue;
      if (++rule.calls == rule.nth || rule.nth == 0) status = rule.status;
    }
    return status;
  }

 private:
  struct Rule {
    std::string function;
    int status = 0;
    int64_t nth = 0;  // Counted from 1; 0 fails every call.
    int64_t calls = 0;
  };

  void Parse(const std::string& text) {
    text_ = text;
    rules_.clear();
    std::istringstream items(text);
    for (std::string item; std::getline(items, item, ',');) {
      std::istringstream fields(item);
      Rule rule;
      std::getline(fields, rule.function, '=');
      fields >> rule.status;
      if (!fields.eof() && fields.peek() == '@') fields.ignore() >> rule.nth;
      if (fields.fail() || !fields.eof()) {
        Violation("EMULATOR_FAIL wants function=status[@nth call], not " + item);
      }
      rules_.push_back(rule);
    }
  }

  std::string text_;
  std::vector<Rule> rules_;
};

}  // namespace

std::recursive_mutex& runtime::Mutex() { return Global<std::recursive_mutex>(); }

void Violation(const std::string& what) {
  std::fputs(("emulator: " + what + "\n").c_str(), stderr);
  std::abort();
}

std::optional<int> Enter(const char* function, const std::string& detail) {
  const std::lock_guard lock(runtime::Mutex());
  runtime::Global<Log>().Add(function, detail);
  return runtime::Global<Failures>().Next(function);
}

}  // namespace emulator
