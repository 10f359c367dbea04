#include <set>

#include "tests/support/assertions.h"

namespace shakedown {
namespace {

TEST(Files, ErrorsHaveTheirClassAndNameTheFile) {
  const ScratchFolder folder;
  EXPECT_ERROR(kNotFound, "absent", ReadFile(folder.path() / "absent"));
  EXPECT_ERROR(kInvalidArgument, "is a folder", ReadFile(folder.path()));
  EXPECT_ERROR(kNotFound, "no/file", WriteFileAtomically(folder.path() / "no/file", ""));
  EXPECT_ERROR(kResourceExhausted, "/dev/full", WriteFileAtomically("/dev/full", "x"));
}

TEST(Files, AFailedWriteLeavesNothingBehind) {
  const ScratchFolder folder;
  fs::create_directories(folder.path() / "taken/inside");
  EXPECT_ERROR(kInvalidArgument, "taken", WriteFileAtomically(folder.path() / "taken", "x"));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

TEST(Files, SavedPathsStayInsideTheirFolder) {
  EXPECT_EQ(PathInside("trial", "data/../weights"), "trial/weights");
  for (const char* name : {"../x", "a/../../x", "/etc/x", "", "."}) {
    EXPECT_ERROR(kInvalidArgument, "inside trial", PathInside("trial", name));
  }
}

TEST(Errors, TheTwelveClassesReadBackByName) {
  std::set<std::string_view> names;
  for (int i = 0; i <= static_cast<int>(ErrorType::kExternal); ++i) {
    const auto type = static_cast<ErrorType>(i);
    EXPECT_EQ(ErrorTypeNamed(Name(type)), type);
    names.insert(Name(type));
  }
  EXPECT_EQ(names.size(), 12U);
  EXPECT_ERROR(kResourceExhausted, "here: the host is out of memory",
               Within("here", [] { throw std::bad_alloc(); }));
}

}  // namespace
}  // namespace shakedown
