#include "tests/support/json_command.h"
#include "tuner/format/manifest.h"

namespace shakedown {
namespace {

class SearchFiles : public JsonCommandTest {
 protected:
  static std::string Tune(const std::string& more = "--space dp=2,zero=0,recompute=none") {
    return fmt::format("tune -m mlp -l 2 -d 4 -b 2 {} --out search {}", kFewSteps, more);
  }

  void Put(const fs::path& name, const std::string& text = "mine") const {
    fs::create_directories(FolderOf(Path("search") / name));
    WriteFileAtomically(Path("search") / name, text);
  }

  void ExpectRefusal(const char* named) const {
    const auto before = Snapshot(Path("search"));
    const Json refusal = Ask(Tune(), 1);
    EXPECT_EQ(refusal["ErrorType"], "AlreadyExistsError");
    EXPECT_TRUE(Contains(refusal.value("error_message", ""), named));
    EXPECT_EQ(Snapshot(Path("search")), before);
  }
};

// As after `tune --out . | tee tune.log`.
TEST_F(SearchFiles, ALogDoesNotMakeAFolderASearchs) {
  Put("tune.log", "");
  ExpectRefusal("tune.log");
  for (const char* name : {"report.html", "deepspeed_config.json", "trials/notes.txt"}) Put(name);
  Put("settings.json", R"({"schema_version": 1, "Command": "make"})");
  ExpectRefusal("no search wrote");
}

TEST_F(SearchFiles, TheUsersFilesInASearchsFolderStay) {
  EXPECT_TRUE(
      Contains(Run("shakedown " + Tune("--space dp=2,zero=3,recompute=none")).out,
               "paddle_strategy.json is not written, as it would not reproduce the winner"));
  EXPECT_FALSE(fs::exists(Path("search/paddle_strategy.json")));
  Put("notes.txt");
  Put("paddle_strategy.json");
  ExpectRefusal("paddle_strategy.json");

  fs::remove(Path("search/paddle_strategy.json"));
  fs::remove_all(Path("search/trials"));
  Put("trials/notes.txt");
  ExpectRefusal("trials");

  fs::remove_all(Path("search/trials"));
  EXPECT_GT(Ask(Tune())["trials_run"], 0);
  EXPECT_TRUE(fs::exists(Path("search/paddle_strategy.json")));
  EXPECT_EQ(ReadFile(Path("search/notes.txt")), "mine");
}

TEST_F(SearchFiles, MegatronGetsTheLayersOfEachStage) {
  Ask(
      fmt::format("tune {} -l 3 {} --out search --target megatron --space "
                  "pp=2,micro_batch=2,recompute=none:2",
                  "-m gpt2 -d 16 --heads 2 -s 9 --vocab_size 37 -b 4", kFewSteps));
  EXPECT_TRUE(Contains(ReadFile(Path("search/megatron_flags.txt")),
                       "--decoder-first-pipeline-num-layers 2"));
  EXPECT_EQ(Row(Json::parse(ReadFile(Path("search/ranking.json"))),
                "dp=1,pp=2,micro_batch=2,recompute=2")["status"],
            "invalid");
}

TEST_F(SearchFiles, AFolderOfTheReleaseResumes) {
  const Json first = Ask(Tune());
  fs::remove(Path("search") / Manifest::kFileName);
  fs::remove(Path("search/trials/.shakedown-trials"));
  Put("settings.json", ReadFile(TestFile("data/v2/search/settings.json")));
  const Json second = Ask(Tune());
  EXPECT_EQ(second["trials_run"], 0);
  EXPECT_EQ(second["best"], first["best"]);
  EXPECT_TRUE(Manifest(Path("search")).Owns("winner.txt"));

  fs::remove_all(Path("search"));
  fs::copy(TestFile("data/v2/search"), Path("search"));
  EXPECT_EQ(Ask(Tune())["best"]["strategy"], "dp=2");
}

}  // namespace
}  // namespace shakedown
