#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "graph/tensor_type.h"
#include "ops/op_table.h"
#include "tests/support/command.h"

namespace shakedown {
namespace {

class SavedModels : public CommandTest {
 protected:
  // The values of these variables in the first step.
  std::vector<std::vector<double>> Fetched(const std::string& flags, const Strings& names) const {
    Pack("trial", "--overwrite " + flags);
    std::string arguments = "trial --profile_start_step 0 --profile_end_step 1";
    for (size_t i = 0; i < names.size(); ++i)
      arguments += fmt::format(" --fetch {}={}.npy", names[i], i);
    EXPECT_TRUE(Succeeded(Replay(arguments)));
    std::vector<std::vector<double>> values(names.size());
    for (size_t i = 0; i < names.size(); ++i) values[i] = LoadNpy(fmt::format("{}.npy", i));
    return values;
  }

  static double Typical(const std::vector<double>& numbers) {
    const double squares = std::inner_product(numbers.begin(), numbers.end(), numbers.begin(), 0.0);
    return std::sqrt(squares / static_cast<double>(numbers.size()));
  }

  // As waves() in tools/reference/record_shared_programs.py.
  static HostTensor Waves(const Shape& shape) {
    std::vector<double> numbers(Elements(shape));
    for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = std::cos(0.7 * static_cast<double>(i));
    return Tensor({DType::kFloat32, shape}, numbers);
  }
};

// tools/reference/record_saved_models.py exports them.
TEST_F(SavedModels, OfEachFamilyGivePaddlesOutputs) {
  fs::create_directory_symlink(RecordFile("saved_models"), Path("models"));
  int count = 0;
  for (const fs::path& folder : fs::directory_iterator(Path("models"))) {
    const std::string model = "models/" + folder.filename().string();
    SCOPED_TRACE(model);
    const auto record = nlohmann::json::parse(ReadFile(folder / "record.json"));
    std::string flags = fmt::format("--main {0}/model.pdmodel --params {0}/model.pdiparams", model);
    for (const std::string& feed : record["feeds"].get<Strings>()) {
      flags += fmt::format(" --feed {0}={1}/{0}.npy", feed, model);
    }
    const Strings names = record["expected"];
    const auto values = Fetched(flags, names);
    const double tolerance = std::max(1e-4, 10 * record["drift"].get<double>());
    for (size_t i = 0; i < names.size(); ++i) {
      const std::vector<double> expected = LoadNpy(fmt::format("{}/expected{}.npy", model, i));
      EXPECT_TRUE(Close(values[i], expected, tolerance, Typical(expected))) << names[i];
    }
    ++count;
  }
  EXPECT_GE(count, 6);
}

TEST_F(SavedModels, ThatAreTransformersRunFusedAttentionAndNorms) {
  fs::create_directory_symlink(RecordFile("saved_models"), Path("models"));
  for (const char* name : {"gpt", "ernie"}) {
    Pack(name, fmt::format("--main models/{0}/model.pdmodel --feed ids=models/{0}/ids.npy{1}", name,
                           *name == 'e' ? " --feed places=models/ernie/places.npy" : ""));
    const std::string step = Run(fmt::format("shakedown inspect {} --fused", name)).out;
    EXPECT_TRUE(Contains(step, "scaled_dot_product_attention("));
    EXPECT_TRUE(Contains(step, "\"layer_norm\""));
    for (const char* gone : {" softmax(", " transpose2(", " layer_norm("})
      EXPECT_FALSE(Contains(step, gone)) << step;
  }
}

TEST_F(SavedModels, ThatOthersMadeGivePaddlesOutputs) {
  SKIP_WITHOUT_SHARED_PROGRAMS();
  fs::create_directory_symlink(SharedPrograms(), Path("programs"));
  const auto record = nlohmann::json::parse(ReadFile(RecordFile("shared_program_outputs.json")));
  ASSERT_GE(record["programs"].size(), 7U);
  for (const auto& [name, program] : record["programs"].items()) {
    SCOPED_TRACE(name);
    const fs::path model = fs::path("programs") / name;
    const fs::path weights = model.has_extension() ? fs::path(model).replace_extension("pdiparams")
                                                   : model.parent_path();
    std::string flags = fmt::format("--main {} --params {}", model.string(), weights.string());
    for (const auto& [feed, shape] : program["feeds"].items()) {
      SaveNpy(feed + ".npy", Waves(shape.get<Shape>()));
      flags += fmt::format(" --feed {0}={0}.npy", feed);
    }
    Strings names;
    for (const auto& output : program["outputs"].items()) names.push_back(output.key());
    const auto outputs = Fetched(flags, names);
    for (size_t output = 0; output < names.size(); ++output) {
      const std::vector<double>& values = outputs[output];
      const nlohmann::json& expected = program["outputs"][names[output]];
      ASSERT_EQ(values.size(), expected["size"].get<size_t>());
      const std::vector<double> right = expected["samples"];
      std::vector<double> samples(right.size());
      for (size_t i = 0; i < samples.size(); ++i)
        samples[i] = values[i * 1'000'003 % values.size()];
      EXPECT_TRUE(Close(samples, right, 1e-4, Typical(right) / 10)) << names[output];
    }
  }
}

}  // namespace
}  // namespace shakedown
