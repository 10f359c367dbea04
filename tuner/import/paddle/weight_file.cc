#include "tuner/import/paddle/weight_file.h"

#include <climits>
#include <cstring>

#include "tuner/import/paddle/program_desc.pb.h"

namespace shakedown {
namespace {

constexpr const char* kNotWeights = "not a Paddle weight file, or a damaged one";

std::string_view TakeBytes(std::string_view& bytes, uint64_t count) {
  Require(count <= bytes.size(), "the file is cut short: a tensor needs {} more bytes",
          count - bytes.size());
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

template <typename Number>
Number TakeNumber(std::string_view& bytes) {
  Number number{};
  std::memcpy(&number, TakeBytes(bytes, sizeof number).data(), sizeof number);
  return number;
}

template <typename Number>
void AppendNumber(std::string& bytes, Number number) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
}

WeightRecord TakeRecord(std::string_view& bytes) {
  Require(TakeNumber<uint32_t>(bytes) == 0, kNotWeights);
  for (auto lod_levels = TakeNumber<uint64_t>(bytes); lod_levels > 0; --lod_levels) {
    TakeBytes(bytes, TakeNumber<uint64_t>(bytes));
  }
  Require(TakeNumber<uint32_t>(bytes) == 0, kNotWeights);
  const std::string_view header = TakeBytes(bytes, TakeNumber<uint32_t>(bytes));
  wire::TensorDesc desc;
  Require(header.size() <= INT_MAX &&
              desc.ParsePartialFromArray(header.data(), static_cast<int>(header.size())) &&
              desc.IsInitialized(),
          kNotWeights);
  TensorType type{DTypeOfCode(desc.data_type()), Shape(desc.dims().begin(), desc.dims().end())};
  const std::string_view data = TakeBytes(bytes, type.bytes());
  Require(
      type.dtype != DType::kBool || data.find_first_not_of("\0\1", 0, 2) == std::string_view::npos,
      "a bool in it is neither 0 nor 1");
  return {std::move(type), std::as_bytes(std::span(data))};
}

}  // namespace

std::vector<WeightRecord> ParseWeights(std::string_view bytes) {
  std::vector<WeightRecord> records;
  while (!bytes.empty()) records.push_back(TakeRecord(bytes));
  return records;
}

std::string SerializeWeight(const HostTensor& tensor) {
  wire::TensorDesc desc;
  desc.set_data_type(static_cast<int>(Code(tensor.type.dtype)));
  desc.mutable_dims()->Add(tensor.type.shape.begin(), tensor.type.shape.end());
  const std::string header = desc.SerializeAsString();

  std::string bytes;
  AppendNumber<uint32_t>(bytes, 0);  // version
  AppendNumber<uint64_t>(bytes, 0);  // LoD levels
  AppendNumber<uint32_t>(bytes, 0);  // version
  AppendNumber<uint32_t>(bytes, header.size());
  bytes += header;
  bytes.append(reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size());
  return bytes;
}

}  // namespace shakedown
