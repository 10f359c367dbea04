#include "base/file_lock.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/process_identity.h"
#include "tests/support/assertions.h"
#include "tests/support/failing_flock.h"

namespace shakedown {
namespace {

// Of a host that is not this one.
constexpr const char* kForeignProcess = "0123456789ab.4194000.77";

void ExpectLocksExclude() {
  const ScratchFolder folder;
  const fs::path file = folder.path() / "log";
  {
    const FileLock lock = FileLock::Acquire(file, "");
    EXPECT_TRUE(FileLock::IsHeld(file));
    EXPECT_ERROR(kAlreadyExists, "it is in use", FileLock::Acquire(file, "it is in use"));
  }
  EXPECT_FALSE(FileLock::IsHeld(file));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);

  const pid_t holder = fork();
  if (holder == 0) {
    const FileLock lock = FileLock::Acquire(file, "");
    raise(SIGSTOP);
    _exit(0);
  }
  siginfo_t info{};
  waitid(P_PID, holder, &info, WSTOPPED);
  EXPECT_FALSE(FileLock::Try(file).has_value());
  // Its parent need not have reaped it.
  kill(holder, SIGKILL);
  waitid(P_PID, holder, &info, WEXITED | WNOWAIT);
  EXPECT_FALSE(FileLock::IsHeld(file));
  EXPECT_TRUE(FileLock::Try(file).has_value());
  waitpid(holder, nullptr, 0);
}

TEST(FileLocks, ExcludeOthersUntilTheHolderEndsWithOrWithoutFlock) {
  ExpectLocksExclude();
  for (const int code : {ENOSYS, ENOLCK, EOPNOTSUPP}) WithFailingFlock(code, ExpectLocksExclude);
}

TEST(FileLocks, WithoutFlockAnotherHostsStandsAndIsExplained) {
  WithFailingFlock(ENOSYS, [] {
    const ScratchFolder folder;
    const fs::path file = folder.path() / "log";
    fs::create_symlink(kForeignProcess, FileLock::LinkOf(file));
    EXPECT_ERROR(kAlreadyExists, "remove " + FileLock::LinkOf(file).string(),
                 FileLock::Acquire(file, "it is in use"));
  });
}

TEST(FileLocks, AnotherFailureIsNotCalledUse) {
  WithFailingFlock(EIO, [] {
    const ScratchFolder folder;
    EXPECT_ERROR(kExternal, "cannot lock", FileLock::Acquire(folder.path() / "log", "in use"));
  });
}

TEST(ProcessIdentities, ALaterProcessWithTheSameIdIsAnother) {
  EXPECT_EQ(StateOfProcess(ProcessIdentity()), ProcessState::kRunning);
  EXPECT_EQ(StateOfProcess(ProcessIdentity() + "0"), ProcessState::kEnded);
  for (const char* other : {kForeignProcess, "", "master", "a.-1.c"})
    EXPECT_EQ(StateOfProcess(other), ProcessState::kUnknown);
}

TEST(ScratchFolders, OfALiveJobStayWhereLocksAreLocalToEachHost) {
  WithFailingFlock(0, [] {
    const ScratchFolder parent;
    const ScratchFolder here(parent.path());
    const fs::path elsewhere = parent.path() / fmt::format("shakedown-{}-abcdef", kForeignProcess);
    fs::create_directory(elsewhere, here.path());
    fs::permissions(elsewhere, fs::status(here.path()).permissions());
    const ScratchFolder next(parent.path());
    EXPECT_TRUE(fs::exists(here.path()));
    EXPECT_TRUE(fs::exists(elsewhere));
  });
}

}  // namespace
}  // namespace shakedown
