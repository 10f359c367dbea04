#include "tuner/import/paddle/pickled_weights.h"

#include <algorithm>
#include <optional>

#include "tuner/import/paddle/pickle.h"

namespace shakedown {
namespace {

using PickledKind = PickleValue::Kind;

// Paddle stores bf16 as uint16.
DType PickledDataType(const PickleValue& dtype) {
  static const std::map<std::string_view, DType> types = {
      {"b1", DType::kBool},    {"i1", DType::kInt8},    {"u1", DType::kUint8},
      {"i2", DType::kInt16},   {"i4", DType::kInt32},   {"i8", DType::kInt64},
      {"f2", DType::kFloat16}, {"f4", DType::kFloat32}, {"f8", DType::kFloat64},
      {"u2", DType::kBFloat16}};
  const std::span<const PickleValue> parts = dtype.Construction();
  Require(parts.size() == 2 && !parts[0].Elements().empty() && parts[1].Elements().size() > 1,
          "its data type is damaged");
  const std::string_view name = parts[0].Elements()[0].Text();
  if (!types.contains(name) || parts[1].Elements()[1].Text() == ">")
    Fail(ErrorType::kUnimplemented, "its NumPy type {}{} is not supported",
         parts[1].Elements()[1].Text(), name);
  return types.at(name);
}

class PickledArrays {
 public:
  PickledArrays(size_t file_bytes, std::deque<std::string>& copies)
      : budget_(2 * file_bytes), copies_(copies) {}

  // Empty for anything that is no array. An array's state is (version, shape, dtype, is in Fortran
  // order, data), or under protocol 5 its arguments are (data, dtype, shape, order).
  std::optional<WeightRecord> Read(const PickleValue& value) {
    if (value.kind != PickledKind::kObject ||
        value.Construction().back().kind != PickledKind::kTuple)
      return std::nullopt;
    const std::span<const PickleValue> parts = value.Construction().back().Elements();
    const bool has_state = value.Construction().size() > 1;
    if (parts.size() != (has_state ? 5 : 4)) return std::nullopt;
    TensorType type{PickledDataType(parts[has_state ? 2 : 1])};
    Require(parts[has_state ? 1 : 2].Elements().size() <= kMaxRank,
            "its rank is past the limit of {}", kMaxRank);
    for (const PickleValue& size : parts[has_state ? 1 : 2].Elements())
      type.shape.push_back(size.Integer());
    const size_t copies = copies_.size();
    std::string_view data = BytesOf(parts[has_state ? 4 : 0]);
    Require(std::ssize(data) == type.bytes(), "{} bytes do not fill {}", data.size(),
            ToString(type));
    Require(type.dtype != DType::kBool ||
                data.find_first_not_of("\0\1", 0, 2) == std::string_view::npos,
            "a bool in it is neither 0 nor 1");
    if (has_state ? parts[3].Integer() != 0 : parts[3].Text() == "F")
      data = InRowMajorOrder(data, type);
    return WeightRecord{type, std::as_bytes(std::span(data)), copies_.size() > copies};
  }

 private:
  // Many arrays can refer to the same bytes, so the copies need a limit.
  std::string& NewCopy(size_t bytes) {
    Require(bytes <= budget_, "its arrays repeat the same data too often");
    budget_ -= bytes;
    std::string& copy = copies_.emplace_back();
    copy.reserve(bytes);
    return copy;
  }

  // Protocol 2 has no bytes, and writes them as the text with those code points.
  std::string_view BytesOf(const PickleValue& data) {
    if (data.kind != PickledKind::kObject) return data.Bytes();
    const std::span<const PickleValue> arguments = data.Construction()[0].Elements();
    const std::string_view text = arguments.empty() ? "" : arguments[0].Text();
    std::string& bytes = NewCopy(text.size());
    for (size_t i = 0; i < text.size(); ++i) {
      const auto lead = static_cast<uint8_t>(text[i]);
      Require(lead < 0x80 || ((lead & 0xFE) == 0xC2 && ++i < text.size()), "its data is damaged");
      bytes += static_cast<char>(lead < 0x80 ? lead : (lead << 6) | (text[i] & 0x3F));
    }
    return bytes;
  }

  std::string_view InRowMajorOrder(std::string_view data, const TensorType& type) {
    std::string& bytes = NewCopy(data.size());
    for (int64_t i = 0, count = type.elements(); i < count; ++i) {
      int64_t from = 0;
      for (int64_t rest = i, dim = type.rank() - 1; dim >= 0; rest /= type.shape[dim--])
        from = from * type.shape[dim] + rest % type.shape[dim];
      bytes += data.substr(from * SizeOf(type.dtype), SizeOf(type.dtype));
    }
    return bytes;
  }

  size_t budget_;
  std::deque<std::string>& copies_;
};

}  // namespace

std::map<std::string, WeightRecord> ParsePickledWeights(std::string_view bytes,
                                                        std::deque<std::string>& copies) {
  const Pickle pickle(bytes);
  Require(pickle.root().kind == PickledKind::kDict,
          "it is a Python pickle, but not a dict of arrays as paddle.save writes it");
  if (pickle.root().Find("UnpackBigParamInfor@@"))
    Fail(ErrorType::kUnimplemented, "it has an array in several pieces; save it with protocol=4");
  // A layer's state_dict is keyed by attribute paths, and this entry gives their variables.
  std::map<std::string_view, std::string_view> variables;
  if (const std::optional<PickleValue> table = pickle.root().Find("StructuredToParameterName@@")) {
    for (size_t i = 0; i < table->Entries().size(); i += 2)
      variables[table->Entries()[i].Text()] = table->Entries()[i + 1].Text();
  }
  PickledArrays arrays(bytes.size(), copies);
  std::map<std::string, WeightRecord> records;
  const std::span<const PickleValue> entries = pickle.root().Entries();
  for (size_t i = 0; i < entries.size(); i += 2) {
    std::string_view name = entries[i].Text();
    if (variables.contains(name)) name = variables.at(name);
    PickleValue value = entries[i + 1];
    // A tensor may be saved as its name and its array.
    if (value.kind == PickledKind::kTuple && value.Elements().size() == 2 &&
        value.Elements()[0].kind == PickledKind::kText) {
      name = value.Elements()[0].Text();
      value = PickleValue(value.Elements()[1]);
    }
    if (const auto record = Within(name, [&] { return arrays.Read(value); }))
      records[std::string(name)] = *record;
  }
  return records;
}

}  // namespace shakedown
