#pragma once

#include <sys/types.h>

#include <map>

#include "tests/support/assertions.h"
#include "tuner/format/result.h"

namespace shakedown {

// One of our programs, started in a folder, with its output captured.
class Command {
 public:
  struct Ending {
    // Negative for death by a signal.
    int status = 0;
    std::string out;
    std::string err;
  };

  // The first word names a program of this build, or is a full path. With `unprivileged`, file
  // permissions bind even if the tests run as root.
  Command(const fs::path& folder, Strings words, bool unprivileged = false);
  ~Command();

  pid_t pid() const { return pid_; }
  Ending Wait();

 private:
  ScratchFolder capture_;
  pid_t pid_;
};

fs::path BuildFolder();

// Waits until the process has a child, and returns that.
pid_t AwaitChildOf(pid_t parent);
bool IsRunning(pid_t pid);
// Fails the test if the condition does not hold within a generous time.
void Await(const std::function<bool()>& condition);

// Every file under a folder, with its bytes.
std::map<std::string, std::string> Snapshot(const fs::path& folder);

// For tests that work in a fresh folder as a user would. Command lines are split at spaces.
class CommandTest : public testing::Test {
 protected:
  static constexpr const char* kTinyMlp = "--model mlp --layers 2 --dimension 8 --batch_size 4";
  static constexpr const char* kTinyGpt2 =
      "--model gpt2 --layers 2 --dimension 16 --heads 2 --seq_len 9 --vocab_size 37 --batch_size 4";
  static constexpr const char* kFewSteps = " --profile_start_step 1 --profile_end_step 4";

  // Commands see no GPU, and a cache folder of the test's own.
  CommandTest();
  ~CommandTest() override;

  // In the environment, until the test ends.
  void SetVariable(const std::string& name, const std::string& value);
  fs::path Path(const fs::path& name) const { return folder_.path() / name; }
  static Strings Words(const std::string& line);
  Command::Ending Run(const std::string& line) const {
    return Command(Path(""), Words(line)).Wait();
  }
  // Throws if it fails. Also has the independent checker accept the trial's memory plan.
  void Pack(const std::string& out, const std::string& flags) const;
  // Also checks the exit status against the result.
  TrialResult Replay(const std::string& arguments) const;
  TrialResult ResultIn(const fs::path& trial) const {
    return ParseResult(ReadFile(Path(trial) / "result.json"));
  }
  std::string FirstOutputOf(const fs::path& trial) const;
  void SaveNpy(const fs::path& name, const HostTensor& tensor) const;
  std::vector<double> LoadNpy(const fs::path& name) const;

 private:
  ScratchFolder folder_;
  std::map<std::string, std::optional<std::string>> saved_variables_;
};

testing::AssertionResult Succeeded(const TrialResult& result);
testing::AssertionResult Failed(const TrialResult& result, ErrorType type, std::string_view text);

}  // namespace shakedown
