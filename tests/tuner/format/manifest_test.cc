#include "tuner/format/manifest.h"

#include "tests/support/assertions.h"

namespace shakedown {
namespace {

class Manifests : public testing::Test {
 protected:
  fs::path Path(const fs::path& name) const { return folder_.path() / name; }
  Manifest Open() const { return Manifest(folder_.path()); }

 private:
  ScratchFolder folder_;
};

TEST_F(Manifests, OnlyOurFilesAreReplacedOrRemoved) {
  const std::string odd = "a/b/\"odd\\\n\xff name ";
  Open().Write("a/ours", "1");
  Open().Write(odd, "1");
  Open().Write("ab", "1");
  WriteFileAtomically(Path("a/theirs"), "mine");
  Open().Write("./a/ours", "2");
  EXPECT_EQ(ReadFile(Path("a/ours")), "2");
  EXPECT_ERROR(kAlreadyExists, "a/theirs", Open().Write("a/theirs", "2"));
  EXPECT_ERROR(kAlreadyExists, "a/theirs", Open().ClaimAll({"new", "a/theirs/below"}));
  Open().Remove("a");
  EXPECT_FALSE(fs::exists(Path("a/ours")) || fs::exists(Path("a/b")));
  EXPECT_EQ(ReadFile(Path("a/theirs")), "mine");
  EXPECT_EQ(Open().names(), std::set<std::string>{"ab"});
}

TEST_F(Manifests, ANameIsOnRecordBeforeItsFileIsWritten) {
  const fs::path file = Open().Claim("a/half");
  WriteFileAtomically(file, "cut sh");
  EXPECT_TRUE(Open().Owns("a/half"));
}

TEST_F(Manifests, OnlyFilesThatExistAreAdopted) {
  WriteFileAtomically(Path("old"), "1");
  EXPECT_FALSE(Open().exists());
  Open().Adopt({"old", "later"});
  WriteFileAtomically(Path("later"), "mine");
  EXPECT_TRUE(Open().exists());
  EXPECT_EQ(Open().names(), std::set<std::string>{"old"});
}

TEST_F(Manifests, NothingIsReachedThroughALink) {
  Open().Write("data/x", "1");
  Open().Write("y", "1");
  fs::rename(Path("data"), Path("moved"));
  fs::create_directory_symlink("moved", Path("data"));
  fs::remove(Path("y"));
  fs::create_symlink("moved/x", Path("y"));
  EXPECT_ERROR(kAlreadyExists, "data", Open().Write("data/x", "2"));
  Open().Write("y", "2");
  Open().Remove("data");
  EXPECT_EQ(ReadFile(Path("moved/x")), "1");
  EXPECT_ERROR(kInvalidArgument, "inside", Open().Remove("../x"));
}

}  // namespace
}  // namespace shakedown
