#include "tuner/import/hugging_face/safetensors.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "base/json.h"

namespace shakedown {
namespace {

constexpr const char* kDamaged = "not a safetensors file, or a damaged one";

bool ListsSizes(const SortedJson& entry, const char* key) {
  return entry.contains(key) && entry[key].is_array() &&
         std::ranges::all_of(entry[key], [](const SortedJson& size) {
           return size.is_number_unsigned() && size.get<uint64_t>() <= INT64_MAX;
         });
}

// The file is the header's length in 8 bytes, the header in JSON, and the data.
StoredTensors Parse(const std::shared_ptr<const Mapping>& file) {
  std::string_view bytes = file->text();
  Require(!bytes.starts_with("version https://git-lfs"),
          "this is a Git LFS pointer, not the weights; fetch them with `git lfs pull`");
  uint64_t header_size = 0;
  Require(bytes.size() >= sizeof header_size, kDamaged);
  std::memcpy(&header_size, bytes.data(), sizeof header_size);
  bytes.remove_prefix(sizeof header_size);
  Require(header_size <= bytes.size(), kDamaged);
  const auto header = TryParseJson<SortedJson>(bytes.substr(0, header_size), kMaxIndexBytes);
  Require(header.is_object(), kDamaged);
  bytes.remove_prefix(header_size);

  StoredTensors tensors;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    Require(ListsSizes(entry, "shape") && ListsSizes(entry, "data_offsets") &&
                entry["data_offsets"].size() == 2 && entry.contains("dtype") &&
                entry["dtype"].is_string(),
            "the header's entry for {} is damaged", name);
    const uint64_t begin = entry["data_offsets"][0];
    const uint64_t end = entry["data_offsets"][1];
    Require(begin <= end, "the header's entry for {} is damaged", name);
    Require(end <= bytes.size(), "the file is cut short: {} needs {} more bytes", name,
            end - bytes.size());
    tensors[name] = {file, entry["dtype"], entry["shape"], bytes.substr(begin, end - begin)};
  }
  return tensors;
}

StoredTensors OpenFile(const fs::path& path) {
  const auto file = std::make_shared<const Mapping>(Mapping::OfFile(path));
  return Within(path.string(), [&] { return Parse(file); });
}

std::set<fs::path> Shards(const fs::path& path) {
  const Mapping file = Mapping::OfFile(path);
  const SortedJson index =
      Within(path.string(), [&] { return TryParseJson<SortedJson>(file.text(), kMaxIndexBytes); });
  Require(index.contains("weight_map") && index["weight_map"].is_object() &&
              std::ranges::all_of(index["weight_map"], &SortedJson::is_string),
          "{} is damaged: it needs a weight_map from tensors to file names", path.string());
  std::set<fs::path> shards;
  for (const SortedJson& name : index["weight_map"]) {
    shards.insert(PathInside(FolderOf(path), name.get<std::string>()));
  }
  return shards;
}

}  // namespace

DType StoredTensor::CheckedFloatType() const {
  const std::map<std::string, DType> known = {
      {"F32", DType::kFloat32}, {"F16", DType::kFloat16}, {"BF16", DType::kBFloat16}};
  if (!known.contains(dtype)) {
    Fail(ErrorType::kUnimplemented, "its type is {}; only F32, F16 and BF16 are supported", dtype);
  }
  const TensorType type{known.at(dtype), shape};
  Require(type.bytes() == std::ssize(bytes), "it is damaged: {} takes {} bytes, but it has {}",
          ToString(type), type.bytes(), bytes.size());
  return type.dtype;
}

StoredTensors OpenSafetensors(const fs::path& path) {
  if (path.extension() != ".json") return OpenFile(path);
  StoredTensors tensors;
  for (const fs::path& shard : Shards(path)) {
    for (auto& [name, tensor] : OpenFile(shard)) {
      Require(tensors.emplace(name, std::move(tensor)).second, "{} repeats {} from another shard",
              shard.string(), name);
    }
  }
  return tensors;
}

void WriteSafetensors(const fs::path& path, const PendingTensors& tensors) {
  SortedJson header = {{"__metadata__", {{"format", "pt"}, {"shakedown_version", "1"}}}};
  const std::map<DType, const char*> spellings = {{DType::kFloat32, "F32"},
                                                  {DType::kInt64, "I64"},
                                                  {DType::kInt32, "I32"},
                                                  {DType::kUint8, "U8"},
                                                  {DType::kBool, "BOOL"}};
  // The widest elements come first, so that every tensor is aligned.
  std::vector<std::pair<std::string, PendingTensor>> ordered(tensors.begin(), tensors.end());
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const auto& entry) { return SizeOf(entry.second.dtype); });
  int64_t offset = 0;
  for (const auto& [name, tensor] : ordered) {
    const int64_t end = offset + TensorType{tensor.dtype, tensor.shape}.bytes();
    header[name] = {{"dtype", spellings.at(tensor.dtype)},
                    {"shape", tensor.shape},
                    {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = JsonLine(header);
  text.resize(RoundUp(std::ssize(text), 8), ' ');
  const uint64_t length = text.size();
  const Descriptor out = Descriptor::Open(path, O_WRONLY | O_CREAT | O_TRUNC);
  out.Write(std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + text, path);
  for (const auto& [name, pending] : ordered) {
    const HostTensor tensor = pending.make();
    out.Write({reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size()}, path);
  }
  if (fsync(out.number()) != 0) throw SystemError(errno, "cannot write " + path.string());
}

}  // namespace shakedown
