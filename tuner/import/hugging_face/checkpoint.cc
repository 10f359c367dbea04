#include "tuner/import/hugging_face/checkpoint.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "base/strings.h"
#include "graph/half_float.h"
#include "tuner/import/hugging_face/config.h"
#include "tuner/import/hugging_face/safetensors.h"
#include "tuner/import/hugging_face/weight_names.h"

namespace shakedown {
namespace {

const char* WordsName(const std::string& model) {
  return model == "gpt2"   ? "wte.weight"
         : model == "bert" ? "embeddings.word_embeddings.weight"
                           : "embed_tokens.weight";
}

const char* HeadName(const std::string& model) {
  return model == "bert" ? "cls.predictions.decoder.weight" : "lm_head.weight";
}

// Of two tied tensors only one is saved, which may be the output layer's.
void RestoreTiedWords(const ModelSpec& spec, StoredTensors& tensors) {
  const auto head = tensors.find(HeadName(spec.name));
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
  shape = origin.StoredShape(shape);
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
        const int64_t index = row * row_step + (origin.first_column + column) * column_step;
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

std::function<HostTensor()> Converter(const StoredTensors& tensors, const Origin& origin,
                                      const Shape& shape, DType& stored_type) {
  if (!tensors.contains(origin.name))
    Fail(ErrorType::kNotFound, "there is no tensor {}, which the model needs", origin.name);
  const StoredTensor& tensor = tensors.at(origin.name);
  stored_type = Within(origin.name, [&] { return tensor.CheckedFloatType(); });
  Within(origin.name, [&] { RequireShape(tensor, origin, shape); });
  return [=, dtype = stored_type] { return Converted(tensor, dtype, origin, shape); };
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
    const Origin origin = OriginOf(spec, state.name, shape);
    DType& stored_type = checkpoint.stored_types[state.name];
    if (shape.size() < 3) {
      checkpoint.parameters[state.name] = Converter(tensors, origin, shape, stored_type);
      continue;
    }
    std::vector<std::function<HostTensor()>> experts;
    for (int64_t expert = 0; expert < shape[0]; ++expert) {
      DType own_type{};
      experts.push_back(
          Converter(tensors, origin.OfExpert(expert), {shape[1], shape[2]}, own_type));
      stored_type = expert == 0 || own_type == stored_type ? own_type : DType::kFloat32;
    }
    checkpoint.parameters[state.name] = [=] {
      HostTensor stack({DType::kFloat32, shape});
      auto end = stack.bytes.begin();
      for (const auto& convert : experts) end = std::ranges::copy(convert().bytes, end).out;
      return stack;
    };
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
    if ((name.starts_with("pytorch_model") && name.find(".bin") != std::string::npos) ||
        name == "model.bin" || extensions.contains(entry.path().extension()))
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
    const int64_t column = origin.first_column + i % columns;
    out[origin.transposed ? column * width + i / columns : i / columns * width + column] = in[i];
  }
}

// The stack is made once, and kept until each of its experts has been asked for.
std::vector<PendingTensor> EachExpertOf(const PendingTensor& stack) {
  const auto kept = std::make_shared<std::pair<HostTensor, int64_t>>();
  const TensorType type{DType::kFloat32, {stack.shape[1], stack.shape[2]}};
  std::vector<PendingTensor> experts;
  for (int64_t expert = 0; expert < stack.shape[0]; ++expert) {
    experts.push_back({type.shape, [=] {
                         auto& [all, left] = *kept;
                         if (left == 0) *kept = {stack.make(), stack.shape[0]};
                         HostTensor own(type);
                         std::copy_n(all.bytes.begin() + expert * type.bytes(), type.bytes(),
                                     own.bytes.begin());
                         if (--left == 0) all = {};
                         return own;
                       }});
  }
  return experts;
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
    const auto head = tensors.find(HeadName(model.name));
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
  const ModelSpec model = WithConfig(spec);
  const fs::path file = WeightsBeside(spec);
  const StoredTensors before = file.empty() ? StoredTensors() : ByPlainName(OpenSafetensors(file));
  PendingTensors published;
  for (const auto& [name, parameter] : parameters) {
    const Origin origin = OriginOf(model, name, parameter.shape);
    if (parameter.shape.size() == 3) {
      for (int64_t expert = 0; const PendingTensor& own : EachExpertOf(parameter))
        published[PublishedName(model.name, origin.OfExpert(expert++).name)] = own;
      continue;
    }
    PendingTensor& tensor = published[PublishedName(model.name, origin.name)];
    if (origin.first_rows && before.contains(origin.name)) {
      const StoredTensor& table = before.at(origin.name);
      const Shape& trained = parameter.shape;
      Within(file.string() + ": " + origin.name, [&] { RequireShape(table, origin, trained); });
      tensor = {table.shape,
                [=] { return Converted(table, table.CheckedFloatType(), {}, table.shape); }};
    } else if (!tensor.make) {
      tensor.shape = origin.StoredShape(parameter.shape);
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

}  // namespace shakedown
