// Paddle's layers, losses, optimizers, detection ops and control flow, as Paddle 2 and Paddle 3
// saved them. tools/reference/compare_paddle_api.py records one random use of each with Paddle's
// answer.

#include <numeric>

#include "dataloader/npy.h"
#include "ops/backend.h"
#include "tests/support/emulated_gpu.h"
#include "tests/support/paddle_case.h"
#include "tuner/import/paddle/import.h"

namespace shakedown {
namespace {

class PaddleApi : public EmulatedGpuTest {
 protected:
  void SetUp() override {}

  std::vector<fs::path> CasesOf(const std::string& version) const {
    fs::create_directory(Path(version));
    const fs::path archive = RecordFile("paddle_api") / (version + ".tar.xz");
    EXPECT_EQ(Command(Path(version), {"/bin/tar", "xf", archive.string()}).Wait().status, 0);
    std::vector<fs::path> cases(fs::directory_iterator(Path(version)), fs::directory_iterator{});
    std::ranges::sort(cases);
    return cases;
  }

  static testing::AssertionResult GivesPaddlesAnswer(const fs::path& folder,
                                                     const Runner::Options& options, bool fuses) {
    try {
      const Tensors outputs = RunPaddleCase(folder, options, fuses);
      for (size_t i = 0; i < outputs.size(); ++i) {
        const HostTensor expected = NpyFile(folder / fmt::format("expected{}.npy", i)).ReadAll();
        // The reader widens integers.
        if (outputs[i].type.shape != expected.type.shape ||
            IsFloat(outputs[i].type.dtype) != IsFloat(expected.type.dtype))
          return testing::AssertionFailure()
                 << "output " << i << " is " << ToString(outputs[i].type) << ", not "
                 << ToString(expected.type);
        if (expected.bytes.empty()) continue;
        const std::vector<double> right = Numbers(expected);
        const double typical =
            std::sqrt(std::inner_product(right.begin(), right.end(), right.begin(), 0.0) /
                      static_cast<double>(right.size()));
        if (auto same = Close(Numbers(outputs[i]), right, 1e-4, typical + 1e-2); !same)
          return same << " in output " << i;
      }
    } catch (const Error& error) {
      return testing::AssertionFailure() << error.what();
    }
    return testing::AssertionSuccess();
  }

  // Imports the case with one attribute of each op of a type replaced.
  static void ImportWith(const fs::path& folder, const std::string& type, const std::string& name,
                         const Attribute& value) {
    ProgramDesc desc = ParseProgramDesc(ReadFile(folder / "program"));
    for (OpDesc& op : desc.blocks[0].ops) {
      if (op.type == type || op.type == type + "_grad") op.attributes[name] = value;
    }
    Import(desc, Ops());
  }
};

TEST_F(PaddleApi, ProgramDescsGivePaddlesAnswers) {
  const std::vector<fs::path> cases = CasesOf("paddle");
  EXPECT_GT(cases.size(), 230U);
  for (const fs::path& folder : cases)
    EXPECT_TRUE(GivesPaddlesAnswer(folder, {}, true)) << folder.filename();
}

TEST_F(PaddleApi, PirProgramsGivePaddlesAnswers) {
  const std::vector<fs::path> cases = CasesOf("paddle3");
  EXPECT_GT(cases.size(), 230U);
  for (const fs::path& folder : cases) {
    for (const bool fuses : {false, true})
      EXPECT_TRUE(GivesPaddlesAnswer(folder, {}, fuses)) << folder.filename();
  }
}

TEST_F(PaddleApi, TheEmulatedGpuGivesThemToo) {
  UseEmulator();
  if (IsSkipped()) return;
  const Backend gpu = CudaBackend({});
  const bool takes_all = std::getenv("SHAKEDOWN_SLOW_TESTS") != nullptr;
  for (const fs::path& folder : CasesOf("paddle3")) {
    const std::string name = folder.filename();
    if (!takes_all && (name.starts_with("nn.") || name.starts_with("optimizer."))) continue;
    EXPECT_TRUE(
        GivesPaddlesAnswer(folder, {.kernels = &gpu.kernels, .device = gpu.device.get()}, false))
        << name;
  }
}

TEST_F(PaddleApi, EveryLoweredOpIsInACase) {
  // Paddle's CPU executor cannot give these. SharedCases has the fused convolution, and OpImport
  // `var`.
  std::set<std::string> seen = {"fused_conv2d", "var",       "empty",
                                "tuple_push",   "tuple_pop", "has_elements"};
  for (const char* version : {"paddle", "paddle3"}) {
    for (const fs::path& folder : CasesOf(version)) {
      const ProgramDesc desc = ParseProgramDesc(ReadFile(folder / "program"));
      for (const OpDesc* const op : ReachableOps(desc)) seen.insert(op->type);
    }
  }
  for (const std::string& type : LoweredOps()) {
    // An op with a definition is compared in the op table too.
    EXPECT_TRUE(seen.contains(type) || Ops().Find(type) != nullptr) << type;
  }
}

TEST_F(PaddleApi, BadAttributesAreRefusedByName) {
  CasesOf("paddle3");
  struct Bad {
    const char* use;
    const char* op;
    const char* attribute;
    Attribute value;
    const char* message;
  };
  for (const Bad& bad : std::vector<Bad>{
           {"prior_box", "prior_box", "min_sizes", Reals{-1},
            "min_sizes must have up to 256 positive numbers"},
           {"box_coder", "box_coder", "code_type", "corners", "there is no code_type 'corners'"},
           {"yolo_box", "yolo_box", "class_num", 77, "does not have the channels"},
           {"multiclass_nms3", "multiclass_nms3", "nms_threshold", -1.0,
            "the IoU threshold cannot be -1"},
           {"matrix_nms", "matrix_nms", "keep_top_k", "all",
            "attribute keep_top_k takes a value like"},
           {"proposals", "distribute_fpn_proposals", "max_level", 1,
            "max_level must have 1 size(s) from 2"},
           {"roi_align", "roi_align", "pooled_height", 0, "a pooled size must be from 1"},
           {"deform_conv_v2", "deformable_conv", "paddings", Ints{9, 9},
            "places where the output has"},
           {"grid_sample", "grid_sampler", "padding_mode", "wrap",
            "there is no padding_mode 'wrap'"},
           {"temporal_shift", "temporal_shift", "shift_ratio", 0.9, "shift_ratio must be above 0"},
           {"nn.PReLU", "prelu", "mode", "rows", "there is no mode 'rows'"},
           {"nn.GroupNorm", "group_norm", "groups", 7, "do not make 7 groups"},
           {"nn.Conv3D", "conv3d", "strides", Ints{0, 1, 1}, "strides must have 3 size(s) from 1"},
           {"nn.LSTM", "rnn", "mode", "QRNN", "there is no mode 'QRNN'"},
           {"nn.CTCLoss", "warpctc", "blank", 99, "blank must be one of the classes"},
           {"optimizer.RMSProp", "rmsprop", "decay", 2.0, "decay must be from 0 to 1"}}) {
    EXPECT_ERROR(kInvalidArgument, bad.message,
                 ImportWith(Path("paddle3") / (bad.use + std::string(".0")), bad.op, bad.attribute,
                            bad.value));
  }
}

TEST_F(PaddleApi, ExtremeAttributesOfLoweredOpsAreRefusedOrTaken) {
  const Strings lowered = LoweredOps();
  std::set<std::pair<std::string, std::string>> tried;
  for (const char* version : {"paddle3", "paddle"}) {
    for (const fs::path& folder : CasesOf(version)) {
      const ProgramDesc desc = ParseProgramDesc(ReadFile(folder / "program"));
      for (const OpDesc& op : desc.blocks[0].ops) {
        if (!std::ranges::binary_search(lowered, op.type)) continue;
        for (const auto& [name, own] : op.attributes) {
          if (name.starts_with("op_") || name == "with_quant_attr" ||
              !tried.emplace(op.type, name).second)
            continue;
          for (const Attribute& value :
               std::vector<Attribute>{0, -7, INT64_MAX, INT64_MIN, std::nan(""), Ints(),
                                      Ints{0, 0, 0}, Ints{INT64_MAX, -1}, Reals{-1e300}, "?"}) {
            if (value.index() != own.index() &&
                !(std::holds_alternative<double>(own) && Convert(value, own)))
              continue;
            try {
              ImportWith(folder, op.type, name, value);
            } catch (const Error& error) {
              EXPECT_NE(error.type(), ErrorType::kFatal)
                  << name << "=" << ToString(value) << ": " << error.what();
            }
          }
        }
      }
    }
  }
  EXPECT_GT(tried.size(), 300U);
}

}  // namespace
}  // namespace shakedown
