#include <boost/property_tree/xml_parser.hpp>
#include <csignal>

#include "tests/support/edit_program.h"
#include "tests/support/json_command.h"
#include "tests/support/runner.h"
#include "tuner/format/context.h"
#include "tuner/import/load_context.h"
#include "tuner/import/paddle/export.h"
#include "tuner/import/paddle/weight_file.h"

namespace shakedown {
namespace {

constexpr const char* kRecord = "shakedown-record.json";
constexpr const char* kLayer = R"(feed %x: f32[2,3]  param %w: f32[3,4]
    matmul_v2(X=%x, Y=%w) -> (Out=%h)  )";
constexpr const char* kSquash = "tanh(X=%h) -> (Out=%y)  output %y";

class CheckTest : public JsonCommandTest {
 protected:
  void Write(const fs::path& file, const std::string& bytes) const {
    fs::create_directories(Path(file).parent_path());
    WriteFileAtomically(Path(file), bytes);
  }

  // A Paddle model whose input `x` is declared with these dimensions.
  void SaveModel(const fs::path& file, const std::string& rest = kSquash,
                 const Shape& dims = {-1, 3}) const {
    const Program program = Parse(kLayer + rest);
    ProgramDesc desc = Export(program);
    std::ranges::find(desc.blocks[0].vars, "x", &VarDesc::name)->dims = dims;
    desc.blocks[0].ops.push_back({"fetch", {{"X", {program.name(program.outputs[0])}}}});
    Write(file, Serialize(desc));
  }

  void SaveWeights(const fs::path& file, float change = 0) const {
    HostTensor weights = RandomTensor({DType::kFloat32, {3, 4}}, 1);
    weights.As<float>()[5] += change;
    Write(file, SerializeWeight(weights));
  }

  void EditRecord(const std::string& pointer, const Json& value) const {
    Json record = Json::parse(ReadFile(Path(kRecord)));
    record.at(Json::json_pointer(pointer)) = value;
    Write(kRecord, record.dump());
  }

  // Returns what it printed.
  std::string Check(const std::string& arguments, int status = 0) const {
    const Command::Ending ending = Run("shakedown check --threads 1 " + arguments);
    EXPECT_EQ(ending.status, status) << arguments << "\n" << ending.out << ending.err;
    return ending.out + ending.err;
  }

  std::map<std::string, std::string> Statuses(const std::string& arguments, int status) const {
    std::map<std::string, std::string> statuses;
    const Json report = Ask("check " + arguments, status);
    for (const Json& program : report["programs"]) {
      const Json& error = program["ErrorType"];
      statuses[program["path"]] = error.is_null() ? program["status"] : error;
    }
    return statuses;
  }
};

TEST_F(CheckTest, FindsEveryLayoutAndGoesOnPastBadPrograms) {
  Pack("all/deep/trial", kTinyMlp + std::string(" --strategy dp=2"));
  for (const char* file : {"a.pdmodel", "b.pdmodel", "old/__model__", "lite/model",
                           ".git/__model__", "train/main_program", "bad/__model__"})
    SaveModel(fs::path("all") / file);
  for (const char* file : {"a.pdiparams", "old/w", "lite/params"})
    SaveWeights(fs::path("all") / file);
  Write("all/train/startup_program",
        Serialize(Export(Parse("fill_constant() {shape=[3,4]} -> (Out=%w)  store %w"))));
  Write("all/bad/w", "junk");
  Write("all/cut.pdmodel", ReadFile(Path("all/a.pdmodel")).substr(0, 40));
  Write("all/pir/model.json", R"({"base_code": {"magic": "pir"}})");
  Write("all/notes/config.json", "{}");
  fs::create_directory_symlink("..", Path("all/deep/loop"));

  const std::map<std::string, std::string> expected = {
      {"all/a.pdmodel", "unrecorded"},
      {"all/b.pdmodel", "unrecorded"},
      {"all/cut.pdmodel", "InvalidArgumentError"},
      {"all/bad/__model__", "InvalidArgumentError"},
      {"all/deep/trial", "unrecorded"},
      {"all/lite/model", "unrecorded"},
      {"all/old/__model__", "unrecorded"},
      {"all/pir/model.json", "InvalidArgumentError"},
      {"all/train/main_program", "unrecorded"}};
  EXPECT_EQ(Statuses("all ./all/old/ all/deep/trial/profile_ctx.1", 1), expected);
  EXPECT_TRUE(Contains(Check("all/b.pdmodel"), "synthetic weights"));
  EXPECT_FALSE(Contains(Check("all/a.pdmodel all/old all/lite all/train"), "synthetic weights"));
}

TEST_F(CheckTest, CleanRerunsPassAndChangeNothing) {
  SaveNpy("x.npy", RandomTensor({DType::kFloat32, {12, 8}}, 0));
  Pack("all/trial", kTinyMlp + std::string(" --data x.npy --strategy pp=2,micro_batch=2"));
  SaveModel("all/model/m.pdmodel");
  SaveWeights("all/model/m.pdiparams");
  const auto before = Snapshot(Path("all"));
  EXPECT_TRUE(Contains(Check("all"), "2 unrecorded. There is no shakedown-record.json"));
  EXPECT_TRUE(Contains(Check("all --require_record", 1), "it is not on record"));
  EXPECT_TRUE(Contains(Check("all --record" + std::string(kFewSteps)), "2 recorded"));
  const std::string record = ReadFile(Path(kRecord));
  for (int rerun = 0; rerun < 20; ++rerun) EXPECT_TRUE(Contains(Check("all --rtol 0"), "2 passed"));
  EXPECT_TRUE(Contains(Check("all --profile_end_step 12", 1), "the record is of 4 steps, not 12"));
  EXPECT_TRUE(Snapshot(Path("all")) == before);
  EXPECT_EQ(ReadFile(Path(kRecord)), record);

  // The record moves with the programs, and serves from any folder.
  fs::create_directory(Path("moved"));
  for (const char* name : {"all", kRecord}) fs::rename(Path(name), Path("moved") / name);
  EXPECT_TRUE(Contains(Check("moved --record_file moved/shakedown-record.json"), "2 passed"));
}

TEST_F(CheckTest, CatchesAChangedWeight) {
  SaveModel("model/__model__");
  SaveWeights("model/w");
  Check("model --record");
  SaveWeights("model/w", 0.01F);
  const std::string said = Check("model", 1);
  EXPECT_TRUE(Contains(said, "element 1 of output y was"));
  EXPECT_TRUE(Contains(said, "changed since the record: weights"));
  EXPECT_TRUE(Contains(Check("model --rtol 0.1"), "1 passed"));
  fs::remove(Path("model/w"));
  EXPECT_TRUE(Contains(Check("model", 1), "synthetic weights"));
  EXPECT_TRUE(Contains(Check("model --static", 1), "weights, which are gone"));
}

TEST_F(CheckTest, CatchesARemovedOp) {
  SaveModel("all/m.pdmodel", "relu(X=%h) -> (Out=%r)  tanh(X=%r) -> (Out=%y)  output %y");
  Pack("all/trial", kTinyMlp + std::string(" --optimizer sgd --learning_rate 0.1"));
  Check("all --record");
  SaveModel("all/m.pdmodel");
  EditProgram(Path("all/trial/profile_ctx.0"), [](Program& program) {
    const auto update = std::ranges::find(program.ops, &Ops().Get("sgd"), &Op::def);
    std::ranges::find(program.state, update->outputs[0][0], &State::out)->out = kNoValue;
    program.ops.erase(update);
  });
  const std::string said = Check("all", 1);
  EXPECT_TRUE(Contains(said, "of output y was 0 and is now -"));
  EXPECT_TRUE(Contains(said, "all/trial: the loss of step"));
  EXPECT_TRUE(Contains(said, "2 failed"));
}

// No machine takes a step of this model in two microseconds, or needs an hour for one.
TEST_F(CheckTest, CatchesASlowdownOnTheSameMachineOnly) {
  Pack("trial", kTinyGpt2);
  Check("trial --record");
  EditRecord("/programs/trial/run/step_seconds", 3600);
  Check("trial --max_slowdown 0");
  EditRecord("/programs/trial/run/step_seconds", 1e-9);
  EXPECT_TRUE(Contains(Check("trial --max_slowdown 50%", 1), "at best in 5 runs"));
  Check("trial");
  EditRecord("/programs/trial/run/machine", "an abacus");
  EXPECT_TRUE(Contains(Check("trial --max_slowdown 0.5"), "as it was recorded on an abacus"));
}

TEST_F(CheckTest, StaticNeedsNoDeviceAndSeesGrowth) {
  const std::string huge = "--model mlp --layers 2 --device cuda --overwrite --dimension 1000000 ";
  Pack("trial", huge + "--batch_size 8 --strategy dp=2,zero=1");
  EXPECT_TRUE(Contains(Check("trial --static --record"), "2 ranks"));
  EXPECT_TRUE(Contains(Check("trial --static"), "1 passed"));
  EXPECT_TRUE(Contains(Check("trial --static --memory_limit 80GB", 1), "ResourceExhaustedError"));
  const std::string skipped = Check("trial", 1);
  EXPECT_TRUE(Contains(skipped, "skipped    trial: it was made for a GPU"));
  EXPECT_TRUE(Contains(skipped, "nothing was checked"));

  Pack("trial", huge + "--batch_size 16 --strategy dp=2,zero=1");
  EXPECT_TRUE(Contains(Check("trial --static", 1), "FLOPs grew"));
  Pack("trial", huge + "--batch_size 8 --strategy dp=2");
  EXPECT_TRUE(Contains(Check("trial --static", 1), "planned memory grew"));
  Pack("trial", huge + "--batch_size 8 --strategy dp=4,zero=1");
  EXPECT_TRUE(Contains(Check("trial --static", 1), "collective traffic grew"));
}

TEST_F(CheckTest, RanksWhoseCollectivesDifferAreRefusedBeforeStep0) {
  Pack("trial", kTinyMlp + std::string(" --strategy dp=4"));
  EditProgram(Path("trial/profile_ctx.2"), [](Program& program) {
    Op& op = *std::ranges::find(program.ops, &Ops().Get("c_allreduce_sum"), &Op::def);
    op.def = &Ops().Get("c_allreduce_max");
    op.attributes.erase("once");
  });
  EXPECT_TRUE(Contains(Check("trial --static", 1), "but rank 2 runs c_allreduce_max"));
  const TrialResult result = Replay("trial");
  EXPECT_TRUE(Failed(result, ErrorType::kInvalidArgument, "but rank 2 runs c_allreduce_max"));
  EXPECT_FALSE(result.error_step.has_value());
  fs::remove(Path("trial/profile_ctx.2"));
  EXPECT_TRUE(Contains(Check("trial --static", 1), "cannot open trial/profile_ctx.2"));
}

TEST_F(CheckTest, TheRecordFollowsProgramsThatComeAndGo) {
  for (const char* file : {"all/a.pdmodel", "all/b.pdmodel", "other/c.pdmodel"}) SaveModel(file);
  Check("all other --record --static");
  EXPECT_TRUE(Contains(Check("other"), "only its plan is on record"));
  Check("all other --record");
  const std::string record = ReadFile(Path(kRecord));
  Check("all --record --static");
  Write("all/a.pdmodel", "junk");
  Check("all --record --static", 1);
  EXPECT_EQ(ReadFile(Path(kRecord)), record);

  fs::rename(Path("all/b.pdmodel"), Path("all/new.pdmodel"));
  const std::map<std::string, std::string> expected = {{"all/a.pdmodel", "skipped"},
                                                       {"all/b.pdmodel", "NotFoundError"},
                                                       {"all/new.pdmodel", "unrecorded"}};
  EXPECT_EQ(Statuses("all --skip a.*", 1), expected);
  SaveModel("v[1]/m.pdmodel");
  EXPECT_TRUE(Contains(Check("v[1] other --skip v[1]"), "1 passed, 1 skipped"));
  Check("all --skip a.* --record");
  EXPECT_TRUE(Contains(Check("all other --skip all/a.pdmodel"), "2 passed, 1 skipped"));
}

TEST_F(CheckTest, TakesDataAndTheExpectedOutputFromBesideTheProgram) {
  SaveModel("model/m.pdmodel", "output %h", {-1, -1});
  Write("model/m.pdiparams", SerializeWeight(Floats({3, 4}, {1, 2, 3, 4, 0, 0, 0, 0, 1, 1, 1, 1})));
  EXPECT_TRUE(Contains(Check("model", 1), "save its data as x.npy beside the program"));
  EXPECT_TRUE(Contains(Check("model --shape x=5,3"), "synthetic inputs"));
  SaveNpy("model/x.npy", Floats({1, 3}, {2, 7, 1}));
  SaveNpy("model/expected.npy", Floats({4}, {3, 5, 7, 9}));
  EXPECT_TRUE(Contains(Check("model"), "it gives expected.npy"));
  SaveModel("model/other.pdmodel");
  EXPECT_TRUE(Contains(Check("model", 1), "could belong to any"));
  fs::remove(Path("model/other.pdmodel"));
  SaveNpy("model/expected.npy", Floats({2, 2}, {3, 5, 7, 9}));
  EXPECT_TRUE(Contains(Check("model", 1), "but expected.npy is f32[2,2]"));
  SaveNpy("model/expected.npy", Floats({4}, {3, 5, 8, 9}));
  EXPECT_TRUE(Contains(Check("model --record", 1), "element 2 of output h is 7, but expected.npy"));
  EXPECT_FALSE(fs::exists(Path(kRecord)));
  SaveNpy("model/x.npy", Floats({1, 3}, {2, 7, std::nan("")}));
  EXPECT_TRUE(Contains(Check("model", 1), "output h is nan"));
}

TEST_F(CheckTest, TheDeadlineAndASignalLeaveNothingBehind) {
  fs::create_directory(Path("tmp"));
  Pack("trial", kTinyGpt2 + std::string(" --strategy dp=2 --learning_rate 0"));
  Write("z.pdmodel", "junk");
  const std::string endless = " --profile_end_step 10000000";
  const std::string check =
      fmt::format("/usr/bin/env TMPDIR={} {} check trial z.pdmodel", Path("tmp").string(),
                  (BuildFolder() / "bin/shakedown").string());
  const std::string said = Run(check + " --deadline 0.5" + endless).out;
  EXPECT_TRUE(Contains(said, "trial: ExecutionTimeoutError: it did not end within 0.5 s"));
  EXPECT_TRUE(Contains(said, "z.pdmodel: "));

  Command stopped(Path(""), Words(check + " --record" + endless));
  const pid_t worker = AwaitChildOf(AwaitChildOf(AwaitChildOf(stopped.pid())));
  kill(stopped.pid(), SIGINT);
  EXPECT_TRUE(Contains(stopped.Wait().err, "stopped by SIGINT"));
  EXPECT_FALSE(IsRunning(worker));
  EXPECT_FALSE(fs::exists(Path(kRecord)));
  EXPECT_TRUE(fs::is_empty(Path("tmp")));
}

TEST_F(CheckTest, ACrashFailsOnlyItsProgram) {
  Pack("trial", kTinyMlp + std::string(" --learning_rate 0"));
  Write("z.pdmodel", "junk");
  Command check(Path(""), Words("shakedown check trial z.pdmodel --profile_end_step 10000000"));
  kill(AwaitChildOf(check.pid()), SIGKILL);
  const std::string said = check.Wait().out;
  EXPECT_TRUE(Contains(said, "trial: FatalError: the process that checks it died of SIGKILL"));
  EXPECT_TRUE(Contains(said, "z.pdmodel: InvalidArgumentError"));
}

TEST_F(CheckTest, JUnitHasACaseForEachAndKeepsNamesAsText) {
  SaveModel("all/a<b>&\"c\"\x1b\xff.pdmodel");
  SaveModel("all/skipped.pdmodel");
  Check("all --record");
  Write("all/]]>.pdmodel", "junk");
  Check("all --skip skipped.pdmodel --junit report.xml", 1);
  boost::property_tree::ptree report;
  boost::property_tree::read_xml(Path("report.xml"), report);
  const auto& suite = report.get_child("testsuites.testsuite");
  EXPECT_EQ(suite.get<int>("<xmlattr>.tests"), 3);
  EXPECT_EQ(suite.get<int>("<xmlattr>.failures"), 1);
  EXPECT_EQ(suite.get<int>("<xmlattr>.skipped"), 1);
  std::map<std::string, std::string> endings;
  for (const auto& [tag, test] : suite) {
    if (tag == "testcase") endings[test.get<std::string>("<xmlattr>.name")] = test.back().first;
  }
  const std::map<std::string, std::string> expected = {
      {R"(all/a<b>&"c"\x1b\xff.pdmodel)", "system-out"},
      {"all/]]>.pdmodel", "failure"},
      {"all/skipped.pdmodel", "skipped"}};
  EXPECT_EQ(endings, expected);
  EXPECT_TRUE(Contains(ReadFile(Path("report.xml")), "<system-out>passed: "));
}

TEST_F(CheckTest, RefusesWhatWouldPassVacuouslyOrDoHarm) {
  Pack("trial", kTinyMlp);
  SaveModel("model/__model__");
  SaveWeights("model/w");
  Write("empty/readme", "");
  Write("newer.json", R"({"record_version": 2})");
  Write("torn.json", R"({"record_version": 1, "programs": {"trial": {"hashes": {}}}})");
  const auto before = Snapshot(Path(""));
  const std::map<std::string, std::string> refusals = {
      {"trial empty", "empty: NotFoundError: it holds no saved trial or Paddle program"},
      {"typo --record", "cannot open typo"},
      {"trial --record_file typo.json", "cannot open typo.json"},
      {"trial --record_file newer.json", "UnimplementedError"},
      {"trial --record_file torn.json", "torn.json: trial: the entry is damaged"},
      {"model --record --record_file model/w", "not a record"},
      {"model --junit model/w", "will not be replaced"},
      {"trial --record --record_file trial/record.json", "inside the saved trial"},
      {"trial --junit trial/report.xml", "inside the saved trial"},
      {"trial --junit nowhere/report.xml", "cannot write nowhere/report.xml"},
      {"trial --record --junit shakedown-record.json", "is the record"}};
  for (const auto& [arguments, message] : refusals)
    EXPECT_TRUE(Contains(Check(arguments, 1), message));
  for (const char* arguments :
       {"", "trial --rtol nan", "trial --max_growth 5", "trial --static --max_slowdown 1"})
    Check(arguments, 2);
  EXPECT_TRUE(Snapshot(Path("")) == before);
}

TEST_F(CheckTest, TheFirstRecordFormatIsStillRead) {
  const fs::path folder = TestFile("data/v2");
  const Command::Ending ending =
      Command(Path(""), {"shakedown", "check", folder / "trial", folder / "pipeline",
                         "--record_file", folder / kRecord})
          .Wait();
  EXPECT_TRUE(Contains(ending.out, "2 passed")) << ending.err;
}

TEST_F(CheckTest, ARecordFromTheCpuHoldsOnAGpu) {
  Pack("trial", kTinyMlp + std::string(" --device cuda"));
  Check("trial --record --device cpu" + std::string(kFewSteps));
  UseEmulatedGpus();
  if (IsSkipped()) return;
  const Json program = Ask("check trial --max_slowdown 0")["programs"][0];
  EXPECT_EQ(program["status"], "passed");
  EXPECT_TRUE(program["observed"]["run"]["machine"].get<std::string>().starts_with("cuda: "));
}

TEST_F(CheckTest, RunsTheRealProgramsButTheOneWithSequences) {
  SKIP_WITHOUT_SHARED_PROGRAMS();
  fs::create_directory_symlink(SharedPrograms(), Path("programs"));
  const std::string said = Check("programs --profile_start_step 0 --profile_end_step 1", 1);
  EXPECT_TRUE(Contains(said, "10 unrecorded, 1 failed"));
  EXPECT_TRUE(Contains(said, "lac_gru/__model__: UnimplementedError"));
  for (const char* name : {"uci_housing", "mnist_conv"})
    EXPECT_TRUE(Contains(Check(fmt::format("programs/{}", name)), "it gives expected.npy"));
}

TEST_F(CheckTest, RecordsMadeAtOnceAllStay) {
  const Strings names = {"a", "b", "c", "d"};
  for (const std::string& name : names) SaveModel(name + "/m.pdmodel");
  std::vector<std::unique_ptr<Command>> checks(names.size());
  for (size_t i = 0; i < names.size(); ++i)
    checks[i] = std::make_unique<Command>(
        Path(""), Words("shakedown check --record --threads 1 " + names[i]));
  for (const auto& check : checks) EXPECT_EQ(check->Wait().status, 0);
  EXPECT_EQ(Json::parse(ReadFile(Path(kRecord)))["programs"].size(), names.size());
  EXPECT_EQ(std::distance(fs::directory_iterator(Path("")), {}), std::ssize(names) + 1);
}

}  // namespace
}  // namespace shakedown
