#include "tuner/import/hugging_face/config.h"

#include <algorithm>

#include "base/json.h"
#include "base/strings.h"
#include "tuner/import/hugging_face/config_keys.h"

// The keys, and the values that absent ones stand for, are those of transformers' configuration
// classes.

namespace shakedown {
namespace {

void ReadGpt2(const Keys& keys, ModelSpec& spec) {
  keys.Only("scale_attn_weights", true);
  keys.Only("scale_attn_by_inverse_layer_idx", false);
  keys.Only("is_causal", true);
  // The common names are aliases of GPT-2's own.
  FillSizes(ReadSizes(keys, {keys.Size("n_layer").value_or(12), keys.Size("n_embd").value_or(768),
                             keys.Size("n_head").value_or(12),
                             keys.Size("n_positions").value_or(1024), 50257}),
            spec);
  Architecture& details = spec.architecture;
  details.inner_dimension = keys.Size("n_inner");
  details.activation = ActivationOf(keys, "activation_function", "gelu_new");
  details.norm_epsilon = keys.Real("layer_norm_epsilon", 1e-5);
  details.tied_head = details.tied_head.value_or(keys.Switch("tie_word_embeddings", true));
  details.embedding_dropout = keys.Rate("embd_pdrop", 0.1);
  details.attention_dropout = keys.Rate("attn_pdrop", 0.1);
  details.residual_dropout = keys.Rate("resid_pdrop", 0.1);
}

// What BERT and ALBERT have in common.
void ReadClassifier(const Keys& keys, double usual_dropout, Architecture& details) {
  keys.Only("position_embedding_type", "absolute");
  keys.Only("problem_type", "single_label_classification");
  keys.Only("is_decoder", false);
  keys.Only("is_causal", false);
  details.classes = keys.Size("num_labels").value_or(2);
  if (const SortedJson* labels = keys.Find("id2label")) {
    Require(labels->is_object() && !labels->empty(), "id2label must be an object with labels");
    details.classes = std::ssize(*labels);
  }
  if (details.classes == 1) {
    Fail(ErrorType::kUnimplemented,
         "one label (num_labels or id2label) means regression, which is not supported");
  }
  details.token_types = keys.Size("type_vocab_size").value_or(2);
  details.pad_token = keys.Token("pad_token_id", 0);
  details.norm_epsilon = keys.Real("layer_norm_eps", 1e-12);
  details.attention_dropout = keys.Rate("attention_probs_dropout_prob", usual_dropout);
  details.residual_dropout = keys.Rate("hidden_dropout_prob", usual_dropout);
  details.embedding_dropout = details.residual_dropout;
}

void ReadBert(const Keys& keys, ModelSpec& spec) {
  FillSizes(ReadSizes(keys, {12, 768, 12, 512, 30522}), spec);
  Architecture& details = spec.architecture;
  ReadClassifier(keys, 0.1, details);
  details.inner_dimension = keys.Size("intermediate_size").value_or(3072);
  details.activation = ActivationOf(keys, "hidden_act", "gelu");
  details.classifier_dropout = keys.Rate("classifier_dropout", details.residual_dropout);
  if (!details.masked_lm)
    details.masked_lm = keys.List("architectures") == SortedJson::array({"BertForMaskedLM"});
  if (*details.masked_lm)
    details.tied_head = details.tied_head.value_or(keys.Switch("tie_word_embeddings", true));
}

void ReadAlbert(const Keys& keys, ModelSpec& spec) {
  keys.Only("num_hidden_groups", 1);
  keys.Only("inner_group_num", 1);
  FillSizes(ReadSizes(keys, {12, 4096, 64, 512, 30000}), spec);
  Architecture& details = spec.architecture;
  ReadClassifier(keys, 0, details);
  details.embedding_dimension = keys.Size("embedding_size").value_or(128);
  details.inner_dimension = keys.Size("intermediate_size").value_or(16384);
  details.activation = ActivationOf(keys, "hidden_act", "gelu_new");
  details.classifier_dropout = keys.Rate("classifier_dropout_prob", 0.1);
}

[[noreturn]] void RefuseModelType(const std::string& type) {
  Fail(ErrorType::kUnimplemented,
       "model_type {} is not built in, as are albert, bert, gpt2, {}; export it from PyTorch and "
       "give "
       "--model model.pt2:\n"
       "  model = transformers.AutoModelForCausalLM.from_pretrained(FOLDER).train()\n"
       "  ids = torch.zeros(8, 1024, dtype=torch.long)\n"
       "  inputs = dict(input_ids=ids, labels=ids.clone(), use_cache=False)\n"
       "  torch.export.save(torch.export.export(model, (), inputs), \"model.pt2\")",
       JsonLine(SortedJson(type)), Join({kDecoderTypes.begin(), kDecoderTypes.end()}));
}

void ReadConfig(std::string_view text, ModelSpec& spec) {
  SortedJson json;
  try {
    json = ParseJson<SortedJson>(text, kMaxSettingsBytes);
  } catch (const SortedJson::exception& error) {
    Fail(ErrorType::kInvalidArgument, "not a Hugging Face config.json: {}", error.what());
  }
  const Keys keys(json);
  Require(keys.Find("model_type") != nullptr, "not a Hugging Face config.json: no model_type");
  const std::map<std::string, void (*)(const Keys&, ModelSpec&)> readers = {
      {"albert", ReadAlbert}, {"bert", ReadBert}, {"gpt2", ReadGpt2}};
  Require(json["model_type"].is_string(), "model_type must be a string, not {}",
          Shown(json["model_type"]));
  spec.name = json["model_type"];
  if (IsDecoderType(spec.name)) {
    ReadDecoder(keys, spec.name, spec);
  } else if (readers.contains(spec.name)) {
    readers.at(spec.name)(keys, spec);
  } else {
    RefuseModelType(spec.name);
  }
  if (spec.architecture.decoder.experts.experts == 0) {
    for (const char* key : {"num_local_experts", "num_experts", "n_routed_experts"}) {
      if (keys.Find(key) != nullptr && *keys.Find(key) != 0 && *keys.Find(key) != 1)
        Fail(ErrorType::kUnimplemented, "{} is set, but {} has no experts", key, spec.name);
    }
  }
  for (const char* key : {"torch_dtype", "dtype"}) {
    if (json.value(key, SortedJson()) == "bfloat16")
      spec.architecture.stored_type = DType::kBFloat16;
    if (json.value(key, SortedJson()) == "float16") spec.architecture.stored_type = DType::kFloat16;
  }
  keys.Only("add_cross_attention", false);
  keys.Only("pruned_heads", SortedJson::object());
  keys.Only("quantization_config", nullptr);
  // It names code of the publisher's own to run in place of transformers'. Phi-3's configurations
  // still name the code that transformers took over.
  if (spec.name != "phi3") keys.Only("auto_map", nullptr);
  spec.architecture.deviation = keys.Real("initializer_range", 0.02);
}

}  // namespace

fs::path ConfigFile(const fs::path& path) {
  if (!fs::exists(path)) {
    const bool may_be_on_hub = path.is_relative() && std::distance(path.begin(), path.end()) == 2 &&
                               !fs::exists(path.parent_path());
    Fail(ErrorType::kNotFound, "there is no file or folder {}{}", path.string(),
         may_be_on_hub ? "; a model on the Hugging Face Hub must be downloaded first" : "");
  }
  if (fs::is_directory(path) && fs::exists(path / "config.json")) return path / "config.json";
  Require(path.extension() != ".pt" && path.extension() != ".pth",
          "{} is named like a file of torch.save, which has no graph; shakedown.export or "
          "torch.export.save writes a .pt2",
          path.string());
  Require(path.extension() != ".safetensors", "{} holds only weights; give its folder",
          path.string());
  const bool is_paddles = path.filename() == "__model__" || path.extension() == ".pdmodel" ||
                          path.extension() == ".desc";
  if (is_paddles || fs::is_directory(path)) {
    Fail(ErrorType::kNotFound,
         "there is no config.json or saved trial in {}; `shakedown pack --main` makes a saved "
         "trial of a Paddle program",
         path.string());
  }
  return path;
}

ModelSpec WithConfig(ModelSpec spec) {
  if (!IsModelPath(spec.name)) return spec;
  const fs::path file = ConfigFile(spec.name);
  const Mapping text = Mapping::OfFile(file);
  Within(file.string(), [&] { ReadConfig(text.text(), spec); });
  return spec;
}

}  // namespace shakedown
