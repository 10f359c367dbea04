#include <cstring>
#include <nlohmann/json.hpp>

#include "base/strings.h"
#include "tests/support/command.h"
#include "tests/support/runner.h"
#include "tuner/import/hugging_face/checkpoint.h"
#include "tuner/import/hugging_face/config.h"
#include "tuner/import/paddle/weight_file.h"
#include "tuner/pack/model_packer.h"
#include "tuner/trial/loaded_trial.h"

namespace shakedown {
namespace {

using Json = nlohmann::json;

// The records have 2 layers, 4 heads (llama: 2 for keys and values) and batches of 4.
constexpr std::array kStrategies = {"dp=1", "dp=2,zero=3", "tp=2,pp=2,micro_batch=2", "tp=4",
                                    "tp=4,tp_mode=2d"};

class HuggingFace : public CommandTest {
 protected:
  // Puts a recorded checkpoint, with its data, in the test's folder.
  void Use(const std::string& name) const {
    fs::remove(Path("model.safetensors"));
    fs::copy(RecordFile("transformers") / name, Path(""),
             fs::copy_options::overwrite_existing | fs::copy_options::recursive);
  }

  void Configure(const Json& changes) const {
    Json config = Json::parse(ReadFile(Path("config.json")));
    config.merge_patch(changes);
    WriteFileAtomically(Path("config.json"), config.dump());
  }

  void EditHeader(const std::function<void(Json&)>& edit) const {
    const std::string file = ReadFile(Path("model.safetensors"));
    uint64_t size = 0;
    std::memcpy(&size, file.data(), sizeof size);
    Json header = Json::parse(file.substr(sizeof size, size));
    edit(header);
    const std::string data = file.substr(sizeof size + size);
    size = header.dump().size();
    WriteFileAtomically(
        Path("model.safetensors"),
        std::string(reinterpret_cast<const char*>(&size), sizeof size) + header.dump() + data);
  }

  void Rename(const std::string& from, const std::string& to) const {
    EditHeader([&](Json& header) {
      Json renamed;
      for (const auto& [key, entry] : header.items()) {
        std::string name = key;
        const size_t at = name.find(from);
        renamed[at == std::string::npos ? name : name.replace(at, from.size(), to)] = entry;
      }
      EXPECT_NE(renamed, header);
      header = renamed;
    });
  }

  Checkpoint Open(ModelSpec spec = {}) const {
    spec.name = Path("");
    return OpenCheckpoint(spec, BuildModel(spec, Ops()).forward);
  }

  // What `train` would save beside its weights.
  Json SavedConfig(ModelSpec spec = {}) const {
    spec.name = Path("");
    return Json::parse(ModelPacker({.spec = spec}, {}, Ops()).PublishedConfig());
  }

  std::vector<double> Losses(const std::string& flags) const {
    Pack("trial", "--overwrite " + flags);
    return Replay("trial --profile_start_step 0 --profile_end_step 3").losses;
  }

  testing::AssertionResult MatchesRecord(const std::string& flags) const {
    const Json record = Json::parse(ReadFile(Path("record.json")));
    return Close(Losses(Join(record["flags"], " ") + " " + flags), record["losses"], 1e-4, 0);
  }

  void ExpectRecordedLosses(const std::string& name,
                            const Strings& strategies = {kStrategies.begin(),
                                                         kStrategies.end()}) const {
    Use(name);
    for (const std::string& strategy : strategies) {
      EXPECT_TRUE(MatchesRecord("--model . --strategy " + strategy)) << name << " " << strategy;
    }
  }
};

TEST_F(HuggingFace, Gpt2MatchesTransformers) { ExpectRecordedLosses("gpt2"); }
TEST_F(HuggingFace, BertMatchesTransformers) { ExpectRecordedLosses("bert"); }
TEST_F(HuggingFace, AlbertInFp16MatchesTransformers) { ExpectRecordedLosses("albert"); }
TEST_F(HuggingFace, ShardedLlamaInBf16MatchesTransformers) { ExpectRecordedLosses("llama"); }
TEST_F(HuggingFace, TiedLlamaMatchesTransformers) { ExpectRecordedLosses("llama_tied"); }

TEST_F(HuggingFace, TheDecoderFamiliesMatchTransformers) {
  for (const char* name : {"qwen2", "qwen3", "gemma2", "gemma3_text", "phi3"})
    ExpectRecordedLosses(name, {"dp=1", "tp=2,pp=2,micro_batch=2"});
}

TEST_F(HuggingFace, ExpertsAndTheirBalancingLossMatchTransformers) {
  for (const char* name : {"mixtral", "qwen3_moe"})
    ExpectRecordedLosses(name, {"dp=1", "dp=2,zero=3,recompute=full", "tp=2,pp=2,micro_batch=2"});
}

TEST_F(HuggingFace, PaddingAndPackedDocumentsMatchTransformers) {
  for (const char* name :
       {"llama_biases", "bert_masked_lm", "albert_padded", "mistral", "gpt2_documents"})
    ExpectRecordedLosses(name, {"dp=1", "dp=2,tp=2,micro_batch=1"});
}

TEST_F(HuggingFace, EveryRecordedModelCanBePlanned) {
  for (const fs::directory_entry& folder : fs::directory_iterator(RecordFile("transformers"))) {
    const Command::Ending ending =
        Run("shakedown plan --hardware h100-80gb --strategy dp=2,precision=bf16 --model " +
            folder.path().string());
    EXPECT_EQ(ending.status, 0) << folder << ending.out;
  }
}

// The counts are those that transformers gives for the published configurations.
TEST_F(HuggingFace, PublishedSizesHaveThePublishedParameterCounts) {
  const Json common = {{"hidden_size", 4096},
                       {"intermediate_size", 14336},
                       {"num_hidden_layers", 32},
                       {"num_attention_heads", 32},
                       {"num_key_value_heads", 8}};
  const std::map<int64_t, const char*> models = {
      {8'030'261'248,
       R"({"model_type": "llama", "vocab_size": 128256, "rope_theta": 500000.0, "max_position_embeddings": 131072,
          "rope_scaling": {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192, "rope_type": "llama3"}})"},
      {7'615'616'512,
       R"({"model_type": "qwen2", "vocab_size": 152064, "hidden_size": 3584, "intermediate_size": 18944, "num_hidden_layers": 28,
          "num_attention_heads": 28, "num_key_value_heads": 4, "sliding_window": 131072, "use_sliding_window": false, "use_mrope": false})"},
      {46'702'792'704,
       R"({"model_type": "mixtral", "vocab_size": 32000, "num_local_experts": 8, "num_experts_per_tok": 2, "router_aux_loss_coef": 0.02})"}};
  for (const auto& [count, settings] : models) {
    WriteFileAtomically(Path("config.json"), common.dump());
    Configure(Json::parse(settings));
    EXPECT_EQ(ParameterCount(BuildModel({.name = Path("")}, Ops()).forward), count);
  }
}

TEST_F(HuggingFace, OlderSpellingsGiveTheSameModel) {
  Use("gpt2");
  Rename("transformer.", "");
  EXPECT_TRUE(MatchesRecord("--model config.json"));
  Use("bert");
  Rename("LayerNorm.weight", "LayerNorm.gamma");
  Rename("LayerNorm.bias", "LayerNorm.beta");
  EXPECT_TRUE(MatchesRecord("--model config.json"));
  Use("llama_tied");
  Rename("model.embed_tokens", "lm_head");
  Configure({{"rope_parameters", nullptr}, {"rope_theta", 50}, {"head_dim", nullptr}});
  // As an editor on Windows saves it.
  WriteFileAtomically(Path("config.json"), "\xEF\xBB\xBF" + ReadFile(Path("config.json")) + "\r\n");
  EXPECT_TRUE(MatchesRecord("--model config.json"));
}

TEST_F(HuggingFace, EachDropoutRateCountsUnlessTheFlagIsGiven) {
  const std::map<std::string, Strings> rates = {
      {"gpt2", {"embd_pdrop", "attn_pdrop", "resid_pdrop"}},
      {"bert", {"hidden_dropout_prob", "attention_probs_dropout_prob", "classifier_dropout"}},
      {"albert",
       {"hidden_dropout_prob", "attention_probs_dropout_prob", "classifier_dropout_prob"}},
      {"llama", {"attention_dropout"}}};
  for (const auto& [model, keys] : rates) {
    Use(model);
    for (const std::string& key : keys) Configure({{key, 0}});
    const std::vector<double> plain = Losses("--model .");
    for (const std::string& key : keys) {
      Configure({{key, 0.5}});
      EXPECT_NE(Losses("--model ."), plain) << key;
      EXPECT_EQ(Losses("--model . --dropout 0"), plain) << key;
      Configure({{key, 0}});
    }
  }
}

TEST_F(HuggingFace, FlagsOverrideSizesAsFarAsTheWeightsAllow) {
  Use("gpt2");
  EXPECT_FALSE(Open({.layers = 1}).parameters.contains("h.1.ln_1.weight"));
  EXPECT_ERROR(kNotFound, "no tensor h.2.ln_1.weight", Open({.layers = 3}));
  EXPECT_ERROR(kInvalidArgument, "wpe.weight: its shape is [9,16]", Open({.seq_len = 10}));
  EXPECT_ERROR(kInvalidArgument, "wte.weight: its shape", Open({.dimension = 32}));
  fs::remove(Path("model.safetensors"));
  const Command::Ending ending = Run("shakedown pack --out trial --model . --dimension 32");
  EXPECT_TRUE(Contains(ending.out, "gpt2: 2 layer(s), dimension 32, 4 heads, sequence 9"));
  EXPECT_TRUE(Contains(ending.err, "the weights are random"));
}

TEST_F(HuggingFace, TheHeadsOfACheckpointCannotChange) {
  Use("gpt2");
  EXPECT_ERROR(kInvalidArgument, "trained with 4", Open({.heads = 2}));
  EXPECT_FALSE(Open({.heads = 4}).parameters.empty());
  EXPECT_TRUE(Open({.heads = 2, .random_weights = true}).parameters.empty());
}

TEST_F(HuggingFace, AStoredHeadIsTiedOnlyIfItEqualsTheEmbeddings) {
  Use("llama");
  Configure({{"tie_word_embeddings", true}});
  EXPECT_TRUE(MatchesRecord("--model ."));
  EXPECT_EQ(SavedConfig()["tie_word_embeddings"], false);

  Use("llama_tied");
  EditHeader([](Json& header) { header["lm_head.weight"] = header["model.embed_tokens.weight"]; });
  EXPECT_TRUE(MatchesRecord("--model ."));
  EXPECT_EQ(SavedConfig()["tie_word_embeddings"], true);
}

TEST_F(HuggingFace, TheSavedConfigurationDescribesTheSavedWeights) {
  Use("bert");
  Configure({{"architectures", {"BertForMaskedLM"}},
             {"dtype", nullptr},
             {"torch_dtype", "float16"},
             {"num_labels", 2}});
  Json config = SavedConfig({.architecture = {.masked_lm = false}});
  EXPECT_EQ(config["architectures"], Json({"BertForSequenceClassification"}));
  EXPECT_EQ(config["torch_dtype"], "float32");
  EXPECT_EQ(config["num_labels"], 3);

  Use("llama_tied");
  Configure({{"dtype", "bfloat16"}, {"num_key_value_heads", 4}, {"pad_token_id", 30}});
  config = SavedConfig({.dimension = 24, .heads = 2, .vocab_size = 20, .random_weights = true});
  EXPECT_EQ(config["dtype"], "float32");
  EXPECT_EQ(config["num_key_value_heads"], 2);
  EXPECT_EQ(config["head_dim"], 12);
  EXPECT_TRUE(config["pad_token_id"].is_null());
}

TEST_F(HuggingFace, WeightsThatCannotBeReadAreNotReplacedUnasked) {
  const auto expect_refusal = [&](const std::string& name) {
    const Command::Ending ending = Run("shakedown pack --out trial --model .");
    EXPECT_EQ(ending.status, 1);
    EXPECT_TRUE(Contains(ending.err, name));
    EXPECT_EQ(Run("shakedown pack --out trial --overwrite --model . --random_weights").status, 0);
    EXPECT_NO_THROW(ModelPacker({.spec = {.name = Path("")}, .only_planned = true}, {}, Ops()));
    fs::remove_all(Path("trial"));
  };
  Use("gpt2");
  fs::rename(Path("model.safetensors"), Path("pytorch_model.bin"));
  expect_refusal("pytorch_model.bin cannot be read");
  fs::remove(Path("pytorch_model.bin"));
  Use("llama");
  fs::remove(Path("model.safetensors.index.json"));
  expect_refusal("model-00001-of-00002.safetensors is not read");
}

TEST_F(HuggingFace, ParametersThatParamsLeavesOutKeepThePublishedWeights) {
  Use("gpt2");
  fs::create_directory(Path("some"));
  WriteFileAtomically(Path("some/ln_f.bias"), SerializeWeight(Open().parameters.at("ln_f.bias")()));
  EXPECT_TRUE(MatchesRecord("--model . --params some"));
}

TEST_F(HuggingFace, OnlyAWholeClassifierMayBeAbsent) {
  Use("bert");
  Rename("classifier.bias", "unused.bias");
  EXPECT_ERROR(kNotFound, "no tensor classifier.bias", Open());
  Rename("classifier.weight", "unused.weight");
  EXPECT_TRUE(Contains(Run("shakedown pack --out trial --model .").err, "no classifier.weight"));
  EXPECT_TRUE(Succeeded(Replay("trial" + std::string(kFewSteps))));
}

TEST_F(HuggingFace, SettingsThatAreNotFollowedAreRefusedByName) {
  const std::map<std::string, Json> refused = {
      {"gpt2",
       {{"model_type", "t5"},
        {"activation_function", "quick_gelu"},
        {"scale_attn_weights", false},
        {"scale_attn_by_inverse_layer_idx", true},
        {"add_cross_attention", true}}},
      {"bert",
       {{"position_embedding_type", "relative_key"},
        {"problem_type", "regression"},
        {"is_decoder", true},
        {"pruned_heads", {{"0", Json::array({1})}}}}},
      {"albert", {{"num_hidden_groups", 2}, {"inner_group_num", 2}, {"num_labels", 1}}},
      {"llama",
       {{"rope_scaling", {{"type", "mrope"}}},
        {"num_local_experts", 8},
        {"sliding_window", 4},
        {"final_logit_softcapping", 30},
        {"partial_rotary_factor", 0.5},
        {"quantization_config", {{"bits", 4}}}}}};
  for (const auto& [model, settings] : refused) {
    for (const auto& setting : settings.items()) {
      Use(model);
      Configure({{setting.key(), setting.value()}});
      EXPECT_ERROR(kUnimplemented, setting.key(), WithConfig({Path("")}));
    }
  }
}

TEST_F(HuggingFace, ADamagedConfigurationIsNamed) {
  EXPECT_ERROR(kNotFound, "downloaded first", WithConfig({"someone/model"}));
  EXPECT_ERROR(kNotFound, "config.json", Open());
  const Json bad = {{"n_layer", "2"}, {"n_head", 0}, {"attn_pdrop", 1}, {"model_type", nullptr}};
  for (const auto& setting : bad.items()) {
    Use("gpt2");
    Configure({{setting.key(), setting.value()}});
    EXPECT_ERROR(kInvalidArgument, setting.key(), Open());
  }
  for (const char* text : {"", "[]", R"({"model_type": "gpt2",)", "1e999"}) {
    WriteFileAtomically(Path("config.json"), text);
    EXPECT_ERROR(kInvalidArgument, "config.json", Open()) << text;
  }
}

TEST_F(HuggingFace, DamagedWeightsAreNamed) {
  Use("gpt2");
  const std::string whole = ReadFile(Path("model.safetensors"));
  for (const size_t size : {size_t{0}, size_t{7}, size_t{100}, whole.size() - 1}) {
    WriteFileAtomically(Path("model.safetensors"), whole.substr(0, size));
    EXPECT_ERROR(kInvalidArgument, "model.safetensors", Open()) << size;
  }
  WriteFileAtomically(Path("model.safetensors"), "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_ERROR(kInvalidArgument, "git lfs pull", Open());

  const auto open_with = [&](const Json& entry) {
    Use("gpt2");
    EditHeader([&](Json& header) { header["transformer.ln_f.bias"].merge_patch(entry); });
    Open();
  };
  for (const char* entry :
       {"3", R"({"dtype": "F16"})", R"({"shape": [-16]})", R"({"shape": [4, 4]})",
        R"({"data_offsets": [64, 0]})", R"({"data_offsets": [0]})"}) {
    EXPECT_ERROR(kInvalidArgument, "ln_f.bias", open_with(Json::parse(entry))) << entry;
  }
  EXPECT_ERROR(kUnimplemented, "I32", open_with({{"dtype", "I32"}}));

  Use("llama");
  fs::remove(Path("model-00002-of-00002.safetensors"));
  EXPECT_ERROR(kNotFound, "model-00002-of-00002", Open());
  WriteFileAtomically(Path("model.safetensors.index.json"), R"({"weight_map": {"a": "../b"}})");
  EXPECT_ERROR(kInvalidArgument, "inside", Open());
  WriteFileAtomically(Path("model.safetensors.index.json"), "{");
  EXPECT_ERROR(kInvalidArgument, "weight_map", Open());
}

}  // namespace
}  // namespace shakedown
