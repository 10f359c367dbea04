#include "tuner/import/torch/archive.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/json.h"

namespace shakedown {
namespace {

constexpr size_t kMaxGraphBytes = 256 << 20;
constexpr int kSchemaVersion = 8;
// A stored tensor may repeat its storage, as an expanded one does, up to this many elements.
constexpr int64_t kMostRepeated = 1 << 26;

// The schema writes a union as an object with one key.
std::pair<std::string, const SortedJson&> UnionOf(const SortedJson& json) {
  Require(json.is_object() && json.size() == 1, "its graph has a malformed argument");
  return {json.begin().key(), json.begin().value()};
}

Scalar ScalarOf(const SortedJson& json) {
  if (json.is_boolean()) return Scalar::Integer(json.get<bool>() ? 1 : 0);
  if (json.is_number_integer()) return Scalar::Integer(json.get<int64_t>());
  if (json == "Infinity" || json == "-Infinity")
    return Scalar::Float(json == "Infinity" ? INFINITY : -INFINITY);
  return Scalar::Float(json == "NaN" ? NAN : json.get<double>());
}

ArchiveDimension DimensionOf(const SortedJson& json) {
  if (json.contains("as_int")) return {json.at("as_int").get<int64_t>()};
  const SortedJson& expression = json.at("as_expr");
  const SortedJson hint = expression.value("hint", SortedJson());
  return {hint.contains("as_int") ? hint.at("as_int").get<int64_t>() : -1,
          expression.at("expr_str").get<std::string>()};
}

TensorMeta TensorMetaOf(const SortedJson& json) {
  TensorMeta meta{.type = static_cast<TorchDType>(json.at("dtype").get<int>()),
                  .storage_offset = DimensionOf(json.at("storage_offset")).size,
                  .requires_grad = json.at("requires_grad").get<bool>(),
                  .on_meta_device = json.at("device").at("type") == "meta"};
  for (const SortedJson& size : json.at("sizes")) meta.sizes.push_back(DimensionOf(size));
  for (const SortedJson& stride : json.at("strides"))
    meta.strides.push_back(DimensionOf(stride).size);
  Require(meta.strides.size() == meta.sizes.size(), "a tensor has no stride for each size");
  return meta;
}

FxGraph FxGraphOf(const SortedJson& json);

// `kind` is the key of the union that holds it; the items of a list have that of the list.
FxArgument FxArgumentOf(const std::string& kind, const SortedJson& json) {
  using Kind = FxArgument::Kind;
  if (kind == "as_none") return {};
  if (json.is_array()) {
    FxArgument list{.kind = Kind::kList};
    for (const SortedJson& item : json) list.items.push_back(FxArgumentOf(kind, item));
    return list;
  }
  if (kind == "as_name") return {.kind = Kind::kName, .text = json.get<std::string>()};
  if (kind.starts_with("as_tensor")) return FxArgumentOf("as_name", json.at("name"));
  if (kind.starts_with("as_string") && json.is_string())
    return {.kind = Kind::kText, .text = json.get<std::string>()};
  if (kind == "as_graph")
    return {.kind = Kind::kGraph, .graph = std::make_shared<FxGraph>(FxGraphOf(json.at("graph")))};
  if (kind.empty() || kind.starts_with("as_sym_") || kind.starts_with("as_optional_")) {
    const auto [inner_kind, inner] = UnionOf(json);
    return FxArgumentOf(inner_kind, inner);
  }
  if (json.is_object() || kind == "as_operator") return {.kind = Kind::kOther};
  return {.kind = Kind::kScalar, .scalar = ScalarOf(json)};
}

// The `key,path,class` triples of the modules around a node, outermost first.
std::vector<Strings> ModulesOf(const SortedJson& node) {
  std::vector<Strings> modules;
  for (const std::string& triple : Split(node.at("metadata").value("nn_module_stack", ""), ';')) {
    Strings parts = Split(triple, ',');
    if (parts.size() >= 3 && !parts[0].starts_with("_empty_nn_module_stack"))
      modules.push_back(std::move(parts));
  }
  return modules;
}

FxNode FxNodeOf(const SortedJson& json) {
  FxNode node{.op = json.at("target").get<std::string>()};
  if (const std::string_view prefix = "torch.ops."; node.op.starts_with(prefix)) {
    const Strings parts = Split(node.op.substr(prefix.size()), '.');
    Require(parts.size() >= 2, "{} names no op", node.op);
    node.op = parts[0] + "." + parts[1];
    if (parts.size() > 2) node.overload = parts[2];
  }
  for (const SortedJson& input : json.at("inputs"))
    node.inputs.emplace_back(input.at("name").get<std::string>(),
                             FxArgumentOf("", input.at("arg")));
  for (const SortedJson& output : json.at("outputs")) {
    const FxArgument result = FxArgumentOf("", output);
    if (result.kind != FxArgument::Kind::kList) node.outputs.push_back(result.text);
    for (const FxArgument& item : result.items) node.outputs.push_back(item.text);
  }
  if (const std::vector<Strings> modules = ModulesOf(json); !modules.empty())
    node.module = modules.back()[1];
  return node;
}

FxGraph FxGraphOf(const SortedJson& json) {
  FxGraph graph{FxArgumentOf("", json.at("inputs")).items,
                FxArgumentOf("", json.at("outputs")).items};
  for (const SortedJson& node : json.at("nodes")) graph.nodes.push_back(FxNodeOf(node));
  for (const auto& [name, meta] : json.at("tensor_values").items())
    graph.tensors[name] = TensorMetaOf(meta);
  return graph;
}

// The archive's top folder and the name of its one model.
std::pair<std::string, std::string> LocateModel(const ZipFile& zip) {
  std::vector<std::pair<std::string, std::string>> found;
  for (const std::string& name : zip.Names()) {
    const fs::path path = name;
    Require(path.filename() != "serialized_exported_program.json",
            "it was saved by PyTorch 2.7 or earlier, which pickles the weights; export it with "
            "PyTorch 2.9 or later");
    if (path.parent_path().filename() == "models" && path.extension() == ".json" &&
        !path.stem().string().starts_with("._"))
      found.emplace_back(name.substr(0, name.rfind("models/")), path.stem());
  }
  Require(!found.empty(),
          "it holds no exported program, as files from torch.save, TorchScript and AOTInductor do "
          "not; write it with torch.export.save");
  Require(found.size() == 1, "it holds {} exported programs; save one with torch.export.save",
          found.size());
  return found[0];
}

// The elements of its storage that a tensor spans.
int64_t ExtentOf(const TensorMeta& meta) {
  if (Elements(meta.shape()) == 0) return 0;
  int64_t extent = Elements(Shape{meta.storage_offset}) + 1;
  for (size_t i = 0; i < meta.sizes.size(); ++i)
    extent += Elements(Shape{meta.sizes[i].size - 1, meta.strides[i]});
  return extent;
}

// The tensors of one folder, by name.
void ListStored(const ZipFile& zip, const std::string& folder, const std::string& list,
                std::map<std::string, ArchiveInput>& stored) {
  Require(zip.Has(folder + list),
          "it has no {}, as archives from PyTorch 2.8 do not; export it with PyTorch 2.9 or later",
          list);
  const auto json = ParseJson<SortedJson>(zip.Read(folder + list, kMaxIndexBytes), kMaxIndexBytes);
  for (const auto& [name, tensor] : json.at("config").items()) {
    if (tensor.at("use_pickle").get<bool>()) {
      Fail(ErrorType::kUnimplemented,
           "{} is pickled, as tensor subclasses and custom objects are; export a module with plain "
           "tensors",
           name);
    }
    ArchiveInput& input = stored[name];
    input = {.meta = TensorMetaOf(tensor.at("tensor_meta")),
             .entry = folder + tensor.at("path_name").get<std::string>()};
    Within(name, [&] {
      Require(input.meta.sizes.size() <= kMaxRank, "its rank is past the limit of {}", kMaxRank);
      const int64_t bytes = SizeOf(input.meta.dtype());
      const int64_t extent = ExtentOf(input.meta);
      if (input.meta.on_meta_device) return;
      Require(std::cmp_less_equal(extent * bytes, zip.SizeOf(input.entry)),
              "its storage is too short for its sizes and strides");
      Require(Elements(input.meta.shape()) <= std::max(extent, kMostRepeated),
              "it repeats its storage past the limit of {} elements", kMostRepeated);
    });
  }
}

// Empty for an input that is no tensor.
std::optional<ArchiveInput> InputOfSpec(const SortedJson& json, const FxGraph& graph,
                                        const std::map<std::string, ArchiveInput>& stored) {
  using Kind = ArchiveInput::Kind;
  const auto [kind, spec] = UnionOf(json);
  if (kind == "constant_input") return std::nullopt;
  if (kind == "user_input") {
    const FxArgument argument = FxArgumentOf("", spec.at("arg"));
    if (argument.kind != FxArgument::Kind::kName) return std::nullopt;
    Require(graph.tensors.contains(argument.text),
            "its input {} is a dynamic number; export it as a tensor or as a constant",
            argument.text);
    return ArchiveInput{
        .placeholder = argument.text, .name = argument.text, .meta = graph.MetaOf(argument.text)};
  }
  if (kind != "parameter" && kind != "buffer" && kind != "tensor_constant")
    Fail(ErrorType::kUnimplemented, "an input of the kind {} is not supported", kind);
  const auto name = spec.at(kind + "_name").get<std::string>();
  Require(stored.contains(name), "it has no tensor for {}", name);
  ArchiveInput input = stored.at(name);
  input.kind = kind == "parameter" ? Kind::kParameter
               : kind == "buffer"  ? Kind::kBuffer
                                   : Kind::kConstant;
  input.placeholder = spec.at("arg").at("name").get<std::string>();
  input.name = name;
  input.in_state_dict = kind == "parameter" || spec.value("persistent", false);
  return input;
}

std::string ClassNameOf(const SortedJson& graph) {
  for (const SortedJson& node : graph.at("nodes")) {
    const std::vector<Strings> modules = ModulesOf(node);
    if (!modules.empty()) return modules[0][2].substr(modules[0][2].rfind('.') + 1);
  }
  return "a module";
}

}  // namespace

TorchArchive::TorchArchive(const fs::path& path) try : zip_(path) {
  const auto [top, model] = LocateModel(zip_);
  Require(zip_.Read(top + "byteorder", 16) == "little", "its tensors are not little-endian");
  const auto json = ParseJson<SortedJson>(
      zip_.Read(top + "models/" + model + ".json", kMaxGraphBytes), kMaxGraphBytes);
  if (const int version = json.at("schema_version").at("major").get<int>();
      version != kSchemaVersion)
    Fail(ErrorType::kUnimplemented, "its schema has version {}, and this release reads version {}",
         version, kSchemaVersion);
  std::map<std::string, ArchiveInput> stored;
  ListStored(zip_, top + "data/weights/", model + "_weights_config.json", stored);
  ListStored(zip_, top + "data/constants/", model + "_constants_config.json", stored);

  const SortedJson& module = json.at("graph_module");
  graph_ = FxGraphOf(module.at("graph"));
  class_name_ = ClassNameOf(module.at("graph"));
  for (const SortedJson& spec : module.at("signature").at("input_specs")) {
    if (std::optional<ArchiveInput> input = InputOfSpec(spec, graph_, stored))
      inputs_.push_back(*std::move(input));
  }
  for (const SortedJson& output : module.at("signature").at("output_specs")) {
    const auto [kind, spec] = UnionOf(output);
    if (kind == "buffer_mutation" || kind == "parameter_mutation") {
      mutations_[spec.at(kind.substr(0, kind.find('_')) + "_name").get<std::string>()] =
          spec.at("arg").at("name").get<std::string>();
    } else if (kind == "loss_output") {
      Fail(ErrorType::kUnimplemented, "it holds a backward pass; export only the forward pass");
    } else if (kind == "user_output" && result_.empty()) {
      result_ = FxArgumentOf("", spec.at("arg")).text;
    }
  }
  Require(graph_.tensors.contains(result_), "its module returns no tensor");
  guards_ = json.value("guards_code", Strings());
  std::erase_if(guards_, [](const std::string& guard) {
    return guard.find(".size()") == std::string::npos ||
           guard.find(".stride()") != std::string::npos;
  });
  for (const auto& [symbol, range] : json.at("range_constraints").items()) {
    const auto bound = [&json = range](const char* key, int64_t otherwise) {
      return json.at(key).is_number_integer() ? json.at(key).get<int64_t>() : otherwise;
    };
    ranges_[symbol] = {bound("min_val", 0), bound("max_val", INT64_MAX)};
  }
} catch (const SortedJson::exception& error) {
  Fail(ErrorType::kInvalidArgument, "{}: its graph is damaged: {}", path.string(), error.what());
} catch (const Error& error) {
  throw error.In(path.string());
}

bool TorchArchive::ReturnsLoss() const {
  const TensorMeta& meta = graph_.MetaOf(result_);
  return IsFloat(meta.dtype()) &&
         std::ranges::all_of(meta.shape(), [](int64_t size) { return size == 1; });
}

// Export reports a least size of 2 for every dimension, though its graphs run at 1 too.
std::pair<int64_t, int64_t> TorchArchive::RangeOf(const std::string& symbol) const {
  const Strings parts = Split(symbol, '\'');
  if (parts.size() < 2 || parts[0] != "Symbol(" || !ranges_.contains(parts[1]))
    return {1, INT64_MAX};
  const auto [least, most] = ranges_.at(parts[1]);
  return {least > 2 ? least : 1, most};
}

HostTensor TorchArchive::Read(const ArchiveInput& input) const {
  const TensorMeta& meta = input.meta;
  const std::string storage = zip_.Read(input.entry, INT64_MAX);
  HostTensor tensor({meta.dtype(), meta.shape()});
  const int64_t width = SizeOf(tensor.type.dtype);
  const int64_t count = tensor.type.elements();
  const int64_t run = meta.IsContiguous() ? count : 1;
  for (int64_t first = 0; first < count; first += run) {
    int64_t place = meta.storage_offset;
    for (int64_t rest = first, dim = tensor.type.rank() - 1; dim >= 0;
         rest /= tensor.type.shape[dim--])
      place += rest % tensor.type.shape[dim] * meta.strides[dim];
    std::memcpy(tensor.bytes.data() + first * width, storage.data() + place * width, run * width);
  }
  if (tensor.type.dtype == DType::kBool) {
    for (std::byte& flag : tensor.bytes) flag = std::byte{flag != std::byte{}};
  }
  return tensor;
}

}  // namespace shakedown
