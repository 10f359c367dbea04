// Paddle 3's programs and pickled weights through the commands, and the real programs that need
// control flow, detection ops or fused convolutions.

#include <nlohmann/json.hpp>

#include "dataloader/npy.h"
#include "tests/support/emulated_gpu.h"
#include "tests/support/runner.h"
#include "tuner/import/paddle/import.h"
#include "tuner/import/paddle/pickled_weights.h"
#include "tuner/import/paddle/pir_file.h"
#include "tuner/import/paddle/weight_file.h"

namespace shakedown {
namespace {

using nlohmann::json;

class PirPrograms : public EmulatedGpuTest {
 protected:
  void SetUp() override { fs::create_directory_symlink(RecordFile("pir_training"), Path("saved")); }

  static std::string FlagsOf(const std::string& model) {
    return fmt::format(
        "--main saved/{0}/main_program.json --params saved/{0}/main_program.pdparams "
        "--feed x=saved/{0}/x.npy --feed label=saved/{0}/label.npy",
        model);
  }

  static json WhileProgram() { return json::parse(ReadFile(TestFile("data/pir/while.json"))); }
  static json& OpsOf(json& file) { return file["program"]["regions"][0]["blocks"][0]["ops"]; }
};

TEST_F(PirPrograms, ForTrainingGivePaddlesLosses) {
  for (const char* model : {"resnet", "transformer"}) {
    Pack(model, FlagsOf(model));
    const TrialResult result =
        Replay(fmt::format("{} --digest --profile_start_step 0 --profile_end_step 4", model));
    const json record = json::parse(ReadFile(Path("saved") / model / "record.json"));
    EXPECT_TRUE(Close(result.losses, record["losses"], 1e-4, 0)) << model;
    EXPECT_TRUE(result.digest.contains("linear_0.w_0") && !result.synthetic_weights) << model;
  }
}

TEST_F(PirPrograms, ForTrainingAreTuned) {
  for (const char* model : {"resnet", "transformer"}) {
    Pack(model, FlagsOf(model));
    const Command::Ending tuned = Run(fmt::format(
        "shakedown tune --model {0} --devices 2 --max_trials 4 --out {0}.search --json", model));
    ASSERT_EQ(tuned.status, 0) << tuned.err;
    const json ranking = json::parse(tuned.out);
    EXPECT_TRUE(ranking["best"].is_object() || ranking["best"].is_string()) << tuned.out;
    for (const json& candidate : ranking["candidates"])
      EXPECT_NE(candidate["status"], "wrong") << candidate;
  }
}

TEST_F(PirPrograms, StartFromTheirStartupProgram) {
  Pack("trial",
       "--main saved/resnet/main_program.json --startup saved/resnet/startup_program.json "
       "--batch_size 8");
  const TrialResult result = Replay("trial" + std::string(kFewSteps));
  ASSERT_TRUE(Succeeded(result));
  EXPECT_FALSE(result.synthetic_weights);
  EXPECT_NEAR(result.losses[0], std::log(11), 1);
}

TEST_F(PirPrograms, AreFoundByCheckWithTheirStartupAndWeights) {
  const Command::Ending checked = Run("shakedown check saved/resnet saved/transformer --json");
  EXPECT_EQ(checked.status, 0) << checked.out << checked.err;
  EXPECT_FALSE(Contains(checked.out, "synthetic"));
  EXPECT_FALSE(Contains(checked.out, "startup_program"));
}

// The carried values swap places, and the body has a conditional.
TEST_F(PirPrograms, WithALoopGiveOneAnswerHoweverTheyRun) {
  std::vector<double> x(60);
  for (size_t i = 0; i < x.size(); ++i) x[i] = static_cast<double>(i % 7) / 4;
  json file = WhileProgram();
  const Shape shape = OpsOf(file)[0]["O"][0]["TT"]["D"][1];
  x.resize(Elements(shape), 1);
  SaveNpy("x.npy", Floats(shape, x));
  // A loss is read without an observer, so this compares the fused and the captured step too.
  json total = {{"#", "1.mean_all"},
                {"I", json::array({OpsOf(file).back()["I"][0]})},
                {"O", OpsOf(file).back()["O"]}};
  total["O"][0]["%"] = 9999;
  OpsOf(file).push_back(total);
  WriteFileAtomically(Path("loop.json"), file.dump());
  Pack("trial", "--main loop.json --feed input0=x.npy --feed input1=x.npy --loss mean_all_9999");
  const std::vector<double> watched =
      Replay("trial --check_numerics" + std::string(kFewSteps)).losses;
  EXPECT_GT(watched.at(0), 5);
  EXPECT_TRUE(Close(Replay("trial" + std::string(kFewSteps)).losses, watched, 1e-6));
  UseEmulator();
  if (IsSkipped()) return;
  EXPECT_TRUE(Close(Replay("trial --device cuda" + std::string(kFewSteps)).losses, watched, 1e-6));
}

TEST_F(PirPrograms, WithALoopThatNeverEndsTimeOut) {
  json file = WhileProgram();
  SaveNpy("x.npy", HostTensor({DType::kFloat32, OpsOf(file)[0]["O"][0]["TT"]["D"][1]}));
  json& loop = *std::ranges::find(OpsOf(file), "1.while", [](const json& op) { return op["#"]; });
  // It yields the condition that it started with.
  loop["regions"][0]["blocks"][0]["ops"].back()["I"][0] = loop["I"][0];
  WriteFileAtomically(Path("loop.json"), file.dump());
  Pack("trial", "--main loop.json --feed input0=x.npy --feed input1=x.npy");
  EXPECT_EQ(Replay("trial --timeout 1").error_type, ErrorType::kExecutionTimeout);
}

TEST_F(PirPrograms, ThatAreDamagedOrUnknownAreRefusedWithTheCause) {
  const std::string text = WhileProgram().dump();
  EXPECT_ERROR(kInvalidArgument, "the PIR program is damaged",
               ParseProgramDesc(text.substr(0, 900)));
  EXPECT_ERROR(kInvalidArgument, "it is JSON, but not a Paddle program",
               ParseProgramDesc(R"({"a": 1})"));
  EXPECT_ERROR(kInvalidArgument, "nests deeper than the limit",
               ParseProgramDesc("{\"a\":" + std::string(200, '[')));
  EXPECT_ERROR(kInvalidArgument, "larger than the limit",
               ParseProgramDesc("{\"" + std::string(kMaxPirBytes, 'a')));
  json file = WhileProgram();
  file["base_code"]["version"] = 5;
  EXPECT_ERROR(kUnimplemented, "PIR version 5, and only 1 to 4", ParseProgramDesc(file.dump()));
  file = WhileProgram();
  OpsOf(file).erase(0);
  EXPECT_ERROR(kInvalidArgument, "which nothing defines", ParseProgramDesc(file.dump()));
  file = WhileProgram();
  OpsOf(file)[3]["#"] = "1.mean_of_nothing";
  EXPECT_EQ(UnsupportedOps(ParseProgramDesc(file.dump()), Ops()), Strings{"pd_op.mean_of_nothing"});
  // As an editor on Windows saves it.
  EXPECT_EQ(ParseProgramDesc("\xEF\xBB\xBF\r\n" + WhileProgram().dump(2)).blocks.size(),
            ParseProgramDesc(text).blocks.size());
}

TEST_F(PirPrograms, ThatUseALongListOverAndOverAreRefused) {
  json file = WhileProgram();
  const json input = OpsOf(file)[0];
  json list = {{"#", "0.combine"}, {"A", json::array()}, {"O", input["O"]}};
  list["O"][0]["%"] = 9999;
  list["I"] = json(20'000, {{"%", input["O"][0]["%"]}});
  json use = list;
  use["#"] = "1.unknown";
  use["I"] = json(20'000, {{"%", 9999}});
  OpsOf(file) = {input, list, use};
  EXPECT_ERROR(kInvalidArgument, "operands are past the limit", ParseProgramDesc(file.dump()));
}

TEST(PickledWeights, AreReadUnderEachProtocolAndOrder) {
  for (const char* name : {"protocol2", "protocol4", "protocol5"}) {
    const std::string bytes = ReadFile(TestFile(fmt::format("data/pir/{}.pdparams", name)));
    std::deque<std::string> copies;
    const std::map<std::string, WeightRecord> records = ParsePickledWeights(bytes, copies);
    // One is in Fortran order. Both are keyed by their attribute paths in the file.
    for (const char* variable : {"linear_0.w_0", "linear_1.w_0"}) {
      HostTensor tensor(records.at(variable).type);
      std::ranges::copy(records.at(variable).data, tensor.bytes.begin());
      EXPECT_EQ(tensor.type, (TensorType{DType::kFloat32, {2, 3}}));
      EXPECT_EQ(Numbers(tensor), (std::vector<double>{-2, -1, 0, 1, 2, 3}))
          << name << " " << variable;
    }
    EXPECT_ERROR(kInvalidArgument, "cut short", ParsePickledWeights(bytes.substr(0, 200), copies));
  }
}

class SharedCases : public CommandTest {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_SHARED_PROGRAMS();
    fs::create_directory_symlink(SharedPrograms().parent_path(), Path("shared"));
  }

  static json Recorded(const std::string& name) {
    return json::parse(ReadFile(RecordFile("shared_cases") / (name + ".json")));
  }

  // As waves() in tools/reference/record_shared_cases.py.
  static HostTensor Waves(const Shape& shape, double pace, double scale = 1) {
    std::vector<double> numbers(Elements(shape));
    for (size_t i = 0; i < numbers.size(); ++i)
      numbers[i] = static_cast<float>(
                       std::cos(pace * static_cast<double>(i) + static_cast<double>(i * i % 7))) *
                   static_cast<float>(scale);
    return Floats(shape, numbers);
  }

  std::vector<double> FirstOutput(const std::string& flags) const {
    Pack("trial", "--overwrite " + flags);
    EXPECT_TRUE(Succeeded(
        Replay(fmt::format("trial {} --fetch {}=out.npy", kFewSteps, FirstOutputOf("trial")))));
    return LoadNpy("out.npy");
  }
};

TEST_F(SharedCases, MtcnnGivesItsExpectedOutput) {
  const Command::Ending checked = Run("shakedown check shared/cases/mtcnn_pnet");
  EXPECT_EQ(checked.status, 0) << checked.out << checked.err;
  EXPECT_TRUE(Contains(checked.out, "it gives expected.npy"));
}

TEST_F(SharedCases, BlazeFaceFindsPaddlesBoxes) {
  SaveNpy("image.npy", Waves({2, 3, 96, 128}, 0.013, 2));
  const std::vector<double> rows = FirstOutput(
      "--main shared/cases/blazeface/__model__ --params shared/cases/blazeface --feed "
      "image=image.npy");
  const json record = Recorded("blazeface");
  // There is room for 750 in each image, and only those that were found are reported.
  ASSERT_EQ(NpyFile(Path("out.npy")).shape(), (Shape{record["rows"], 6}));
  EXPECT_LT(record["rows"], 1500);
  std::vector<double> sums(6);
  for (size_t i = 0; i < rows.size(); ++i) sums[i % 6] += rows[i];
  EXPECT_TRUE(Close(sums, record["sums"], 1e-5, 0));
  EXPECT_TRUE(Close({rows.begin(), rows.begin() + 120}, record["first"], 1e-4, 0.1));
}

TEST_F(SharedCases, MobileNetWithFusedConvolutionsGivesPaddlesOutput) {
  const std::string model = "shared/cases/mobilenet_int8/int8_infer.pdmodel";
  const ProgramDesc desc = ParseProgramDesc(ReadFile(Path(model)));
  std::map<std::string, Shape> variables;
  for (const VarDesc& variable : desc.blocks[0].vars) {
    if (variable.persistable && variable.dtype) variables[variable.name] = variable.dims;
  }
  std::string weights;
  for (const auto& [name, shape] : variables) {
    const int64_t inputs = shape.size() == 4 ? Elements(shape, 1, 4) : shape[0];
    weights += SerializeWeight(Waves(shape, 0.7, 2 / std::sqrt(static_cast<double>(inputs))));
  }
  WriteFileAtomically(Path("weights"), weights);
  SaveNpy("x.npy", Waves({1, 3, 224, 224}, 0.013));
  EXPECT_TRUE(Close(FirstOutput("--params weights --feed x=x.npy --main " + model),
                    Recorded("mobilenet_int8"), 1e-4, 0.2));
}

TEST_F(SharedCases, PirIfElseTakesPaddlesBranches) {
  for (const json& row : Recorded("pir_ifelse")) {
    for (const int i : {0, 1})
      SaveNpy(fmt::format("{}.npy", i),
              Tensor({DType::kInt64, {}}, {row["inputs"][i].get<double>()}));
    const std::vector<double> output =
        FirstOutput("--main shared/programs/pir_ifelse/model.json --feed 0=0.npy --feed 1=1.npy");
    EXPECT_EQ(output, std::vector<double>{row["outputs"][FirstOutputOf("trial")].get<double>()})
        << row;
  }
}

}  // namespace
}  // namespace shakedown
