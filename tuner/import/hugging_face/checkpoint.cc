#include "tuner/import/hugging_face/checkpoint.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "base/json.h"
#include "base/strings.h"
#include "graph/half_float.h"
#include "tuner/import/hugging_face/config.h"
#include "tuner/import/hugging_face/safetensors.h"

namespace shakedown {
namespace {

// Where a parameter lies in a checkpoint.
struct Origin {
  std::string name;
  // nn.Linear keeps its weight as [outputs, inputs].
  bool transposed = false;
  // The stored table may have more rows than are used.
  bool first_rows = false;
  // The stored tensor's columns are `parts` equal runs, and this is run `part`.
  int64_t parts = 1;
  int64_t part = 0;
};

bool Replace(std::string& text, std::string_view from, std::string_view to) {
  const size_t at = text.find(from);
  if (at != std::string::npos) text.replace(at, from.size(), to);
  return at != std::string::npos;
}

// GPT-2's Conv1D layers are [inputs, outputs] already, and one holds queries, keys and values.
Origin Gpt2Origin(std::string name) {
  if (name == "wte" || name == "wpe") return {name + ".weight", false, name == "wpe"};
  for (const int part : {0, 1, 2}) {
    if (Replace(name, fmt::format(".attn.{}.", "qkv"[part]), ".attn.c_attn.")) {
      return {.name = name, .parts = 3, .part = part};
    }
  }
  Replace(name, ".proj.", ".c_proj.");
  Replace(name, ".fc.", ".c_fc.");
  return {name, name == "lm_head.weight"};
}

Origin OriginOf(const std::string& model, const std::string& name, const Shape& shape) {
  if (model == "gpt2") return Gpt2Origin(name);
  const bool table = name.starts_with("embeddings.") || name.starts_with("embed_tokens.");
  return {name, shape.size() == 2 && !table,
          name.starts_with("embeddings.position_") || name.starts_with("embeddings.token_type_")};
}

// A model with a head prefixes its base's names, and TensorFlow called a norm's gamma and beta.
StoredTensors ByPlainName(const StoredTensors& stored) {
  StoredTensors tensors;
  for (const auto& [given, tensor] : stored) {
    std::string name = given;
    for (const std::string_view prefix : {"transformer.", "bert.", "albert.", "model."}) {
      if (name.starts_with(prefix)) name.erase(0, prefix.size());
    }
    Replace(name, "LayerNorm.gamma", "LayerNorm.weight");
    Replace(name, "LayerNorm.beta", "LayerNorm.bias");
    Require(tensors.emplace(name, tensor).second, "{} is there under two names", name);
  }
  return tensors;
}

const char* WordsName(const std::string& model) {
  return model == "gpt2" ? "wte.weight" : "embed_tokens.weight";
}

// Of two tied tensors only one is saved, which may be the output layer's.
void RestoreTiedWords(const ModelSpec& spec, StoredTensors& tensors) {
  const auto head = tensors.find("lm_head.weight");
  if (head == tensors.end() || !spec.architecture.tied_head.value_or(false)) return;
  tensors.emplace(WordsName(spec.name), head->second);
}

// A model that was trained for another task has no classifier, and may have no pooler.
bool IsOfAbsentHead(const std::string& name, const StoredTensors& tensors) {
  const std::string layer = name.substr(0, name.rfind('.'));
  return (layer == "classifier" || layer.starts_with("pooler")) &&
         !tensors.contains(layer + ".weight") && !tensors.contains(layer + ".bias");
}

void RequireShape(const StoredTensor& stored, const Origin& origin, Shape shape) {
  if (origin.transposed) std::ranges::reverse(shape);
  shape.back() *= origin.parts;
  Shape used = stored.shape;
  if (origin.first_rows && !used.empty()) used[0] = std::min(used[0], shape[0]);
  Require(used == shape,
          "its shape is {}, but the model needs {}; for other sizes, add --random_weights",
          ToString(stored.shape), ToString(shape));
}

template <typename Element, typename ToFloat>
HostTensor Gather(const StoredTensor& stored, const Origin& origin, const Shape& shape,
                  const ToFloat& to_float) {
  // A transpose goes by strips this wide, so that the lines that it reads stay in the cache.
  constexpr int64_t kStrip = 64;
  HostTensor tensor({DType::kFloat32, shape});
  const std::span<float> out = tensor.As<float>();
  const int64_t columns = shape.back();
  const int64_t rows = Elements(shape) / columns;
  const int64_t row_step = origin.transposed ? 1 : stored.shape.back();
  const int64_t column_step = origin.transposed ? stored.shape.back() : 1;
  const int64_t strip = origin.transposed ? kStrip : columns;
  for (int64_t first = 0; first < columns; first += strip) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = first; column < std::min(first + strip, columns); ++column) {
        const int64_t index = row * row_step + (origin.part * columns + column) * column_step;
        Element element{};
        std::memcpy(&element, stored.bytes.data() + index * sizeof element, sizeof element);
        out[row * columns + column] = to_float(element);
      }
    }
  }
  return tensor;
}

HostTensor Converted(const StoredTensor& stored, DType dtype, const Origin& origin,
                     const Shape& shape) {
  if (!IsHalfPrecision(dtype)) return Gather<float>(stored, origin, shape, std::identity());
  std::vector<float> upcast(1 << 16);
  for (size_t bits = 0; bits < upcast.size(); ++bits) upcast[bits] = ToFloat(bits, dtype);
  return Gather<uint16_t>(stored, origin, shape, [&](uint16_t bits) { return upcast[bits]; });
}

Checkpoint Match(const ModelSpec& spec, const Program& main, const StoredTensors& stored) {
  StoredTensors tensors = ByPlainName(stored);
  RestoreTiedWords(spec, tensors);
  Checkpoint checkpoint;
  Strings absent;
  for (const State& state : main.state) {
    if (!state.is_parameter) continue;
    if (IsOfAbsentHead(state.name, tensors)) {
      absent.push_back(state.name);
      continue;
    }
    const Shape& shape = main.type(state.in).shape;
    const Origin origin = OriginOf(spec.name, state.name, shape);
    if (!tensors.contains(origin.name)) {
      Fail(ErrorType::kNotFound, "there is no tensor {}, which the model needs", origin.name);
    }
    const StoredTensor& tensor = tensors.at(origin.name);
    const DType dtype = Within(origin.name, [&] { return tensor.CheckedFloatType(); });
    Within(origin.name, [&] { RequireShape(tensor, origin, shape); });
    checkpoint.parameters[state.name] = [=] { return Converted(tensor, dtype, origin, shape); };
  }
  if (!absent.empty()) {
    checkpoint.notes.push_back(
        fmt::format("the checkpoint has no {}, so those keep their random start", Join(absent)));
  }
  return checkpoint;
}

// Empty if there are none, or if they are not wanted.
fs::path WeightsBeside(const ModelSpec& spec) {
  if (!IsModelPath(spec.name) || spec.random_weights) return {};
  const fs::path config = ConfigFile(spec.name);
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    // A link whose target is gone is an error, not a model without weights.
    if (fs::exists(fs::symlink_status(FolderOf(config) / name))) return FolderOf(config) / name;
  }
  return {};
}

// Only a configuration that has no weights at all stands for a model to train from scratch.
void RefuseUnreadableWeights(const fs::path& folder) {
  const std::set<fs::path> extensions = {".ckpt", ".gguf",     ".h5", ".msgpack",
                                         ".onnx", ".pdparams", ".pt", ".pth"};
  std::set<fs::path> safetensors;
  std::set<fs::path> others;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name.starts_with('.')) continue;
    if (name.find(".safetensors") != std::string::npos) safetensors.insert(entry);
    if (name.starts_with("pytorch_model") || name == "model.bin" ||
        extensions.contains(entry.path().extension()))
      others.insert(entry);
  }
  if (!safetensors.empty()) {
    Fail(ErrorType::kNotFound,
         "{} is not read without a model.safetensors.index.json that lists it; download the index, "
         "name a single file model.safetensors, or add --random_weights to train from scratch",
         safetensors.begin()->string());
  }
  if (!others.empty()) {
    Fail(ErrorType::kUnimplemented,
         "{} cannot be read; download model.safetensors or write it with transformers' "
         "save_pretrained, or add --random_weights to train from scratch",
         others.begin()->string());
  }
}

// Another number of heads leaves every shape as it is, and makes the weights meaningless.
void RequirePublishedHeads(const ModelSpec& spec) {
  const int64_t published = WithConfig({.name = spec.name}).heads.value_or(0);
  Require(spec.heads.value_or(published) == published,
          "--heads is {}, but the checkpoint was trained with {}; for another number, add "
          "--random_weights",
          spec.heads.value_or(0), published);
}

bool HaveEqualValues(const StoredTensor& a, const StoredTensor& b) {
  if (a.shape != b.shape) return false;
  if (a.dtype == b.dtype || a.shape.size() != 2 || Elements(a.shape) == 0)
    return a.bytes == b.bytes;
  return Converted(a, a.CheckedFloatType(), {}, a.shape).bytes ==
         Converted(b, b.CheckedFloatType(), {}, b.shape).bytes;
}

void Scatter(const HostTensor& parameter, const Origin& origin, HostTensor& stored) {
  const int64_t columns = parameter.type.shape.back();
  const int64_t width = stored.type.shape.back();
  const std::span<const float> in = parameter.As<float>();
  const std::span<float> out = stored.As<float>();
  for (int64_t i = 0; i < std::ssize(in); ++i) {
    const int64_t column = origin.part * columns + i % columns;
    out[origin.transposed ? column * width + i / columns : i / columns * width + column] = in[i];
  }
}

std::string WithBasePrefix(const std::string& model, const std::string& name) {
  if (name.starts_with("lm_head.") || name.starts_with("classifier.")) return name;
  return (model == "gpt2" ? "transformer" : model == "llama" ? "model" : model) + "." + name;
}

// `sized` is `spec` with its configuration applied.
void DescribeSizes(const ModelSpec& spec, const ModelSpec& sized, Json& config) {
  const auto set = [&](const char* key, const char* gpt2_key, std::optional<int64_t> size) {
    if (size) config[sized.name == "gpt2" && !config.contains(key) ? gpt2_key : key] = *size;
  };
  set("num_hidden_layers", "n_layer", spec.layers);
  set("hidden_size", "n_embd", spec.dimension);
  set("num_attention_heads", "n_head", spec.heads);
  set("vocab_size", "vocab_size", spec.vocab_size);
  if (sized.name == "llama" && (spec.heads || spec.dimension)) {
    const int64_t heads = sized.heads.value_or(1);
    const Architecture& details = sized.architecture;
    config["num_key_value_heads"] = details.key_value_heads.value_or(heads);
    config["head_dim"] = details.head_dimension.value_or(sized.dimension.value_or(0) / heads);
  }
  // PyTorch refuses an embedding whose padding row lies past its end.
  if (spec.vocab_size && config.value("pad_token_id", Json()) >= *spec.vocab_size)
    config["pad_token_id"] = nullptr;
  // With no checkpoint to fill them from, tables have only the rows that were trained.
  if (!HasReadableWeights(spec) && sized.name != "llama") {
    set("max_position_embeddings", "n_positions", sized.seq_len);
    if (sized.name != "gpt2") config["type_vocab_size"] = 1;
  }
}

void DescribeHead(const ModelSpec& spec, const ModelSpec& sized, Json& config) {
  const std::map<std::string, std::string> classes = {{"albert", "AlbertForSequenceClassification"},
                                                      {"bert", "BertForSequenceClassification"},
                                                      {"gpt2", "GPT2LMHeadModel"},
                                                      {"llama", "LlamaForCausalLM"}};
  config["architectures"] = Json::array({classes.at(sized.name)});
  if (spec.architecture.tied_head) config["tie_word_embeddings"] = *spec.architecture.tied_head;
  // It may disagree with id2label, by which the classifier was sized.
  const bool classifies = sized.name == "bert" || sized.name == "albert";
  if (classifies && config.contains("num_labels"))
    config["num_labels"] = sized.architecture.classes;
}

}  // namespace

bool HasReadableWeights(const ModelSpec& spec) { return !WeightsBeside(spec).empty(); }

bool StoresUntiedHead(const ModelSpec& spec) {
  const fs::path file = WeightsBeside(spec);
  if (file.empty()) return false;
  const ModelSpec model = WithConfig(spec);
  if (!model.architecture.tied_head.value_or(false)) return false;
  const StoredTensors stored = OpenSafetensors(file);
  return Within(file.string(), [&] {
    const StoredTensors tensors = ByPlainName(stored);
    const auto head = tensors.find("lm_head.weight");
    const auto words = tensors.find(WordsName(model.name));
    return head != tensors.end() && words != tensors.end() &&
           !HaveEqualValues(head->second, words->second);
  });
}

Checkpoint OpenCheckpoint(const ModelSpec& spec, const Program& main) {
  if (!IsModelPath(spec.name) || spec.random_weights) return {};
  const fs::path file = WeightsBeside(spec);
  if (file.empty()) {
    const fs::path config = ConfigFile(spec.name);
    RefuseUnreadableWeights(FolderOf(config));
    return {
        .notes = {fmt::format("there is no model.safetensors beside {}, so the weights are random",
                              config.string())}};
  }
  RequirePublishedHeads(spec);
  const ModelSpec model = WithConfig(spec);
  const StoredTensors stored = OpenSafetensors(file);
  return Within(file.string(), [&] { return Match(model, main, stored); });
}

PendingTensors AsPublished(const ModelSpec& spec, const PendingTensors& parameters) {
  const std::string model = WithConfig(spec).name;
  const fs::path file = WeightsBeside(spec);
  const StoredTensors before = file.empty() ? StoredTensors() : ByPlainName(OpenSafetensors(file));
  PendingTensors published;
  for (const auto& [name, parameter] : parameters) {
    const Origin origin = OriginOf(model, name, parameter.shape);
    PendingTensor& tensor = published[WithBasePrefix(model, origin.name)];
    if (origin.first_rows && before.contains(origin.name)) {
      const StoredTensor& table = before.at(origin.name);
      const Shape& trained = parameter.shape;
      Within(file.string() + ": " + origin.name, [&] { RequireShape(table, origin, trained); });
      tensor = {table.shape,
                [=] { return Converted(table, table.CheckedFloatType(), {}, table.shape); }};
    } else if (!tensor.make) {
      tensor.shape = parameter.shape;
      if (origin.transposed) std::ranges::reverse(tensor.shape);
      tensor.shape.back() *= origin.parts;
      tensor.make = [shape = tensor.shape] { return HostTensor({DType::kFloat32, shape}); };
    }
    tensor.make = [so_far = tensor.make, own = parameter.make, origin] {
      HostTensor whole = so_far();
      Scatter(own(), origin, whole);
      return whole;
    };
  }
  return published;
}

std::string PublishedConfig(const ModelSpec& spec) {
  const ModelSpec sized = WithConfig(spec);
  const std::string text = ReadFile(ConfigFile(spec.name));
  const Json given = Json::parse(text);
  Json config = given;
  DescribeSizes(spec, sized, config);
  DescribeHead(spec, sized, config);
  // transformers converts the weights to this type as it loads them. The second is its older name.
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (config.contains(key)) config[key] = "float32";
  }
  // transformers does not accept a byte order mark.
  return config == given && text.starts_with('{') ? text : JsonText(config);
}

}  // namespace shakedown
