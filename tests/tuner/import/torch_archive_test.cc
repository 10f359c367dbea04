#include <cstring>
#include <nlohmann/json.hpp>

#include "tests/fuzz/zip_bytes.h"
#include "tests/support/json_command.h"
#include "tests/support/runner.h"
#include "tests/support/token_files.h"
#include "tuner/import/torch/import_archive.h"
#include "tuner/import/torch/shape_guards.h"

namespace shakedown {
namespace {

fs::path ArchiveFile(const std::string& name, const std::string& ending = "pt2") {
  return RecordFile("archives") / (name + "." + ending);
}

class PyTorchArchives : public JsonCommandTest {
 protected:
  static Json RecordOf(const std::string& name) {
    return Json::parse(ReadFile(ArchiveFile(name, "json")));
  }

  static std::string RecordedRun(const std::string& name) {
    std::string flags =
        "--optimizer sgd --learning_rate 0.01 --model " + ArchiveFile(name).string();
    const Json record = RecordOf(name);
    for (const std::string input : record["inputs"])
      flags += fmt::format(" --feed {}={}", input, ArchiveFile(name, input + ".npy").string());
    return flags;
  }

  void ExpectPyTorchsAnswers(const std::string& name, const Strings& strategies,
                             const std::string& run_flags = "") const {
    const Json record = RecordOf(name);
    for (const std::string& strategy : strategies) {
      Pack("trial", fmt::format("{} --overwrite --strategy {}", RecordedRun(name), strategy));
      const TrialResult result =
          Replay(fmt::format("trial --digest --profile_start_step 0 --profile_end_step {} {}",
                             record["losses"].size(), run_flags));
      ASSERT_TRUE(Succeeded(result)) << strategy;
      EXPECT_TRUE(Close(result.losses, record["losses"], 1e-4, 0)) << strategy;
      std::map<std::string, double> expected = record["gradient_norms"];
      for (const auto& entry : result.digest) expected.try_emplace(entry.first, 0);
      for (const auto& [parameter, norm] : expected) {
        const double actual =
            result.digest.contains(parameter) ? result.digest.at(parameter).norm : 0;
        EXPECT_TRUE(Close({actual}, {norm}, 1e-4, 0.05)) << parameter << " under " << strategy;
      }
    }
  }

  static Program Imported(const std::string& name, const ArchiveSizes& sizes = {}) {
    return ImportArchive(ArchiveFile(name), sizes, Ops()).forward;
  }

  static std::vector<OpView> OpsNamed(const Program& program, const std::string& name) {
    std::vector<OpView> found;
    for (const Op& op : program.ops) {
      if (op.def->name == name) found.emplace_back(program, op);
    }
    return found;
  }

  // Imports batch_norm.pt2 after a change to the text of one entry.
  ImportedArchive ImportChanged(const std::string& entry, const std::string& from,
                                const std::string& to) const {
    ZipEntries entries = ReadZip(ArchiveFile("batch_norm"));
    std::string& text = entries.at("batch_norm/" + entry);
    text.replace(text.find(from), from.size(), to);
    WriteZip(Path("changed.pt2"), entries);
    return ImportArchive(Path("changed.pt2"), {}, Ops());
  }

  double SavedNumber(const std::string& name) const {
    const StoredTensor tensor = OpenSafetensors(Path("run/model.safetensors")).at(name);
    HostTensor copy({tensor.dtype == "I64" ? DType::kInt64 : DType::kFloat32, tensor.shape});
    std::memcpy(copy.bytes.data(), tensor.bytes.data(), copy.bytes.size());
    return copy.At(0);
  }
};

TEST_F(PyTorchArchives, EveryOpMatches) { ExpectPyTorchsAnswers("ops", {"dp=1"}); }

TEST_F(PyTorchArchives, ATiedLlamaMatches) {
  ExpectPyTorchsAnswers("llama",
                        {"dp=1", "dp=2,zero=1,recompute=full", "tp=2", "pp=2,micro_batch=1"});
}

TEST_F(PyTorchArchives, APaddedMixtralMatches) {
  ExpectPyTorchsAnswers("mixtral", {"dp=1", "dp=2,zero=3,micro_batch=1", "tp=2"});
}

TEST_F(PyTorchArchives, AnEncoderWithItsBatchSecondMatches) {
  ExpectPyTorchsAnswers("transformer_encoder", {"dp=2,micro_batch=1", "tp=2"});
}

TEST_F(PyTorchArchives, MatchOnTheEmulatedGpu) {
  UseEmulatedGpus();
  if (IsSkipped()) return;
  for (const char* name : {"mixtral", "batch_norm"})
    ExpectPyTorchsAnswers(name, {"dp=1"}, "--device cuda");
}

TEST_F(PyTorchArchives, EveryOpMatchesOnTheEmulatedGpu) {
  UseEmulatedGpus();
  if (IsSkipped()) return;
  ExpectPyTorchsAnswers("ops", {"dp=1"}, "--device cuda --no_fusion");
}

TEST_F(PyTorchArchives, TransformersFormsBecomeTheFusedOps) {
  const Program mixtral = Imported("mixtral");
  const OpView attention = OpsNamed(mixtral, "scaled_dot_product_attention").at(0);
  EXPECT_TRUE(attention.Bool("causal") && attention.Has("EndQuery") && !attention.Has("Mask"));
  EXPECT_EQ(attention.Int("window"), 5);
  EXPECT_EQ(attention.Dims("K")[2], 2);
  EXPECT_EQ(*attention.op().scope, "model.model.layers.0.self_attn");
  const std::map<std::string, size_t> counts = {{"rotary_embedding", 2},
                                                {"rms_norm", 3},
                                                {"gated_activation", 1},
                                                {"expert_matmul", 2},
                                                {"argsort", 0}};
  for (const auto& [name, count] : counts) EXPECT_EQ(OpsNamed(mixtral, name).size(), count) << name;
}

TEST_F(PyTorchArchives, ALlamaOnTheMetaDevicePlansLikeTheBuiltInOne) {
  WriteFileAtomically(Path("config.json"),
                      R"({"model_type": "llama", "hidden_size": 1024, "intermediate_size": 2048,
      "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 96})");
  for (const char* strategy : {"dp=2,zero=3,precision=bf16", "tp=2"}) {
    const auto planned = [&](const std::string& model) {
      return Ask(
          fmt::format("plan --model {} -b 4 --seq_len 32768 --hardware h100-80gb --strategy {}",
                      model, strategy))["candidates"][0];
    };
    const Json built_in = planned("config.json");
    const Json exported = planned(ArchiveFile("llama_meta"));
    for (const char* figure : {"peak_bytes", "memory_bound_bytes"})
      EXPECT_TRUE(Close({exported.at(figure)}, {built_in.at(figure)}, 0.1, 0))
          << figure << " under " << strategy;
  }
  Pack("trial", "-b 1 --seq_len 3 --model " + ArchiveFile("llama_meta").string());
  EXPECT_TRUE(Succeeded(Replay("trial --profile_start_step 0 --profile_end_step 1")));
}

TEST_F(PyTorchArchives, InHalfPrecisionTheAnglesStayInFp32AndTheProjectionsArePacked) {
  Pack("trial", "--seq_len 301 --strategy precision=bf16 --model " + ArchiveFile("llama").string());
  const std::string listing = Run("shakedown inspect --fused trial").out;
  EXPECT_TRUE(Contains(listing, "f32[1,2,301]"));
  EXPECT_FALSE(Contains(listing, "bf16[1,2,301]"));
  EXPECT_TRUE(Contains(listing, "packed_key_heads=2"));
  EXPECT_EQ(Ask("plan --hardware h100-80gb --strategy dp=1 --model " +
                ArchiveFile("llama").string())["parameter_count"],
            4688);
}

TEST_F(PyTorchArchives, TuneNamesAVerifiedWinner) {
  EXPECT_EQ(Ask("tune --devices 1 --out search --model " + ArchiveFile("mixtral").string() +
                kFewSteps)["best"]["status"],
            "ok");
}

TEST_F(PyTorchArchives, DynamicSizesFollowTheFlags) {
  const auto shapes = [](const ArchiveSizes& sizes) {
    const Program program = Imported("llama", sizes);
    return std::vector{program.type(program.feeds[0]).shape, program.type(program.feeds[1]).shape};
  };
  EXPECT_EQ(shapes({.batch_size = 1, .seq_len = 7}), std::vector(2, Shape{1, 7}));
  EXPECT_EQ(shapes({.shapes = {{"input_ids", {4, 30}}}}), std::vector(2, Shape{4, 30}));
  EXPECT_ERROR(kInvalidArgument, "does not hold", shapes({.shapes = {{"input_ids", {2, 30}}}}));
  EXPECT_ERROR(kInvalidArgument, "to 4096", shapes({.seq_len = 5000}));
  EXPECT_ERROR(kInvalidArgument, "input_ids, labels", shapes({.shapes = {{"ids", {4, 30}}}}));
  EXPECT_ERROR(kInvalidArgument, "must equal",
               shapes({.seq_len = 5, .shapes = {{"labels", {4, 30}}}}));
  EXPECT_ERROR(kInvalidArgument, "dynamic_shapes", Imported("mixtral", {.batch_size = 8}));
}

TEST(ShapeGuards, FollowPython) {
  const std::map<std::string, Shape> shapes = {{"x", {6, 10}}, {"batch_ids", {3}}};
  const std::map<std::string, std::optional<bool>> guards = {
      {"(L['x'].size()[1] % 4) == 0", false},
      {"2*L['batch']['IDs'].size()[0] == L['x'].size()[0] and not L['x'].size()[1] < 10", true},
      {"2 <= max(1, (-1) + L['x'].size()[1] // 3, -5) < 2 ** 2 - 1", true},
      {"1 < L['x'].size()[0] < 6 or math.ceil(L['x'].size()[1] / 4) != 3", false},
      {"L['y'].size()[0] == 6", std::nullopt},
      {"L['x'].size()[2] == 6", std::nullopt},
      {"L['x'].size()[0] if True else 0", std::nullopt}};
  for (const auto& [guard, holds] : guards) EXPECT_EQ(GuardHolds(guard, shapes), holds) << guard;
}

TEST_F(PyTorchArchives, RandomWeightsKeepTheBuffersThatNeverChange) {
  Pack("trial", "--random_weights --model " + ArchiveFile("noisy").string());
  EXPECT_TRUE(fs::exists(Path("trial/weights/table")));
  EXPECT_FALSE(fs::exists(Path("trial/weights/weight")) || fs::exists(Path("trial/weights/coins")));
}

TEST_F(PyTorchArchives, ValidationNeedsItsOwnExportWhereTheModuleDrawsNumbers) {
  SaveNpy("x.npy", Floats({2}, {1, 2}));
  const std::string noisy = ArchiveFile("noisy");
  const std::string run =
      "train --steps 1 --learning_rate 0 --feed x=x.npy --validation_feed x=x.npy --out run "
      "--model " +
      noisy;
  EXPECT_TRUE(Contains(Ask(run, 1)["error_message"].get<std::string>(), "--validation_model"));
  EXPECT_EQ(Ask(run + " --validation_model " + noisy)["validation_losses"], Json({2}));
}

TEST_F(PyTorchArchives, AdaptersGoWherePeftRunsThemAndKeepRunningStatistics) {
  Ask("train --steps 1 --out run --lora_rank 2 --lora_targets 4 " + RecordedRun("batch_norm"));
  EXPECT_TRUE(OpenSafetensors(Path("run/adapter_model.safetensors"))
                  .contains("base_model.model.model.1.running_mean"));
  EXPECT_EQ(Json::parse(ReadFile(Path("run/adapter_config.json")))["modules_to_save"],
            Json({"model.1"}));
  EXPECT_TRUE(Contains(Ask("train --steps 1 --lora_rank 2 --lora_targets out_proj " +
                               RecordedRun("transformer_encoder"),
                           1)["error_message"]
                           .get<std::string>(),
                       "end in head, linear1, linear2"));
}

TEST_F(PyTorchArchives, TokenFilesFeedACausalModel) {
  const TokenIds ids = {5, 9, 11, 3, 40, 7, 8, 60};
  WriteFileAtomically(Path("tokens.bin"), FlatTokens<uint16_t>(ids) + "\1" + std::string(1, '\0'));
  SaveNpy("ids.npy", Tensor({DType::kInt64, {2, 4}}, {ids.begin(), ids.end()}));
  const std::string run =
      "train -b 2 --seq_len 4 --steps 1 --no_save --model " + ArchiveFile("llama").string();
  EXPECT_EQ(Ask(run + " --data tokens.bin")["losses"],
            Ask(run + " --feed input_ids=ids.npy --feed labels=ids.npy")["losses"]);
}

TEST_F(PyTorchArchives, TrainSavesTheWholeStateDict) {
  ExpectPyTorchsAnswers("batch_norm", {"dp=1"});
  Ask("train --steps 2 --out run " + RecordedRun("batch_norm"));
  Ask("train --steps 3 --out run " + RecordedRun("batch_norm"));
  const ImportedArchive archive = ImportArchive(ArchiveFile("batch_norm"), {}, Ops());
  const auto exported = [&](const char* name) {
    return archive.state_dict.at(name).tensor.make().At(0);
  };
  EXPECT_EQ(OpenSafetensors(Path("run/model.safetensors")).size(), 9);
  EXPECT_EQ(SavedNumber("model.1.num_batches_tracked"), 3);
  EXPECT_NE(SavedNumber("model.1.running_mean"), exported("model.1.running_mean"));
  EXPECT_EQ(SavedNumber("model.0.bias"), exported("model.0.bias"));

  fs::remove_all(Path("run"));
  Ask("train --steps 1 --out run " + RecordedRun("llama"));
  EXPECT_EQ(SavedNumber("model.lm_head.weight"), SavedNumber("model.model.embed_tokens.weight"));
}

TEST_F(PyTorchArchives, RandomOpsHaveTheirDistributions) {
  Ask("train --steps 1 --allow_synthetic --out run --model " + ArchiveFile("noisy").string());
  const std::map<std::string, double> expected = {{"uniform", 3.5},  {"normal", 10},
                                                  {"integers", 3.5}, {"coins", 0.75},
                                                  {"waits", 0.5},    {"alpha", 1}};
  for (const auto& [name, mean] : expected)
    EXPECT_TRUE(Close({SavedNumber(name)}, {mean}, 0.04, 0)) << name;
  EXPECT_EQ(SavedNumber("order"), 328350);
  EXPECT_EQ(SavedNumber("channels"), 0);
}

TEST_F(PyTorchArchives, CheckFindsThemWithOrWithoutALoss) {
  fs::create_directory(Path("models"));
  for (const char* name : {"batch_norm", "no_loss"}) fs::copy(ArchiveFile(name), Path("models"));
  const Command::Ending ending = Run("shakedown check models");
  EXPECT_EQ(ending.status, 0) << ending.out << ending.err;
  EXPECT_TRUE(Contains(ending.out, "batch_norm.pt2") && Contains(ending.out, "no_loss.pt2"));
  EXPECT_TRUE(Contains(Run("shakedown pack --out trial --model models/no_loss.pt2").err,
                       "returns its loss first"));
}

TEST_F(PyTorchArchives, UnsupportedOpsAreRefusedTogetherByNameAndModule) {
  for (const char* text :
       {"aten.lgamma in 0", "aten.nonzero (its result's size depends on the data) in 0",
        "aten.fft_rfft (it gives a complex"})
    EXPECT_ERROR(kUnimplemented, text, Imported("unsupported"));
  EXPECT_ERROR(kUnimplemented, "aten.linear in model.4: the argument offset is not supported",
               ImportChanged("models/model.json",
                             R"({"name": "bias", "arg": {"as_tensor": {"name": "p_model_4)",
                             R"({"name": "offset", "arg": {"as_tensor": {"name": "p_model_4)"));
}

TEST_F(PyTorchArchives, OtherAndDamagedFilesAreNamed) {
  const auto open = [&] { ImportArchive(Path("changed.pt2"), {}, Ops()); };
  const std::string whole = ReadFile(ArchiveFile("batch_norm"));
  for (const size_t size : {size_t{0}, size_t{3}, whole.size() / 2, whole.size() - 30}) {
    WriteFileAtomically(Path("changed.pt2"), whole.substr(0, size));
    EXPECT_ERROR(kInvalidArgument, "cut short", open());
  }
  WriteFileAtomically(Path("changed.pt2"), "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_ERROR(kInvalidArgument, "git lfs pull", open());
  WriteZip(Path("changed.pt2"), {{"model/data.pkl", "."}});
  EXPECT_ERROR(kInvalidArgument, "torch.export.save", open());
  WriteZip(Path("changed.pt2"), {{"serialized_exported_program.json", "{}"}});
  EXPECT_ERROR(kInvalidArgument, "PyTorch 2.9 or later", open());

  const std::string weights = "data/weights/model_weights_config.json";
  EXPECT_ERROR(kUnimplemented, "is pickled",
               ImportChanged(weights, R"("use_pickle": false)", R"("use_pickle": true)"));
  EXPECT_ERROR(kInvalidArgument, "storage is too short",
               ImportChanged(weights, R"("storage_offset": {"as_int": 0})",
                             R"("storage_offset": {"as_int": 1})"));
  EXPECT_ERROR(kUnimplemented, "version 9",
               ImportChanged("models/model.json", R"("major": 8)", R"("major": 9)"));
  EXPECT_ERROR(kInvalidArgument, "its graph is damaged",
               ImportChanged("models/model.json", R"("nodes")", R"("knots")"));

  const ImportedArchive intact = ImportChanged("data/weights/weight_0", "", "MARK");
  std::string bytes = ReadFile(Path("changed.pt2"));
  WriteFileAtomically(Path("changed.pt2"), bytes.replace(bytes.find("MARK"), 4, "DARK"));
  EXPECT_ERROR(kInvalidArgument, "weight_0 of", intact.weights.at("model.0.weight").make());
}

}  // namespace
}  // namespace shakedown
