#include "dataloader/npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/strings.h"
#include "graph/half_float.h"

namespace shakedown {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";

struct Half {
  uint16_t bits;

  explicit operator double() const { return Float16::ToFloat(bits); }
};

// Calls `visit` with a zero of the stored type, and says whether there is one.
template <typename Visit>
bool VisitStored(char kind, int64_t bytes, const Visit& visit) {
  const auto attempt = [&](char letter, auto zero) {
    const bool matches = kind == letter && bytes == sizeof zero;
    if (matches) visit(zero);
    return matches;
  };
  return attempt('f', float{}) || attempt('i', int64_t{}) || attempt('f', double{}) ||
         attempt('i', int32_t{}) || attempt('i', int16_t{}) || attempt('i', int8_t{}) ||
         attempt('u', uint64_t{}) || attempt('u', uint32_t{}) || attempt('u', uint16_t{}) ||
         attempt('u', uint8_t{}) || attempt('b', uint8_t{}) || attempt('f', Half{});
}

// The header is a Python dictionary. Returns the text that follows a key's colon.
std::string_view AfterKey(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  const size_t start = header.find_first_not_of(": ", colon);
  Require(start != std::string_view::npos, "its header has no '{}'", key);
  return header.substr(start);
}

Shape ParseShape(std::string_view text) {
  Require(text.starts_with('(') && text.find(')') != std::string_view::npos,
          "its shape is damaged");
  // NumPy allows 64 dimensions.
  Require(text.find(')') <= 4096, "its shape is damaged");
  Shape shape;
  for (std::string part : Split(text.substr(1, text.find(')') - 1), ',')) {
    if (part.ends_with('L')) part.pop_back();  // as Python 2 wrote them
    if (part.empty()) continue;
    const std::optional<int64_t> size = ParseInt(part);
    Require(size.has_value(), "its shape is damaged");
    shape.push_back(*size);
  }
  return shape;
}

}  // namespace

NpyFile::NpyFile(const fs::path& path) : path_(path), mapping_(Mapping::OfFile(path)) {
  Within(path.string(), [&] { ParseHeader(); });
}

void NpyFile::ParseHeader() {
  std::string_view rest = mapping_.text();
  Require(!rest.starts_with("PK"), "this is an .npz archive; save the one array with numpy.save");
  Require(rest.starts_with(kMagic) && rest.size() >= 12, "not a .npy file");
  const size_t length_bytes = rest[kMagic.size()] == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, &rest[8], length_bytes);
  rest.remove_prefix(8 + length_bytes);
  Require(length <= rest.size(), "the file is cut short inside its header");
  const std::string_view header = rest.substr(0, length);
  rest.remove_prefix(length);

  // Such as '<f4'.
  const std::string_view quoted = AfterKey(header, "descr");
  const std::string_view descr = quoted.substr(1, quoted.find(quoted.front(), 1) - 1);
  if (descr.size() >= 3) {
    swapped_ = descr[0] == '>';
    kind_ = descr[1];
    element_bytes_ = ParseInt(descr.substr(2)).value_or(0);
  }
  Require(VisitStored(kind_, element_bytes_, [](auto /*zero*/) {}),
          "its elements ({}) are not plain numbers", descr.substr(0, 16));
  column_major_ = AfterKey(header, "fortran_order").starts_with("True");
  shape_ = ParseShape(AfterKey(header, "shape"));
  Require(Elements(shape_) * element_bytes_ <= std::ssize(rest),
          "the file is cut short: shape {} needs {} bytes, and it has {}", ToString(shape_),
          Elements(shape_) * element_bytes_, rest.size());
  data_ = reinterpret_cast<const std::byte*>(rest.data());
}

void NpyFile::RequireReadableAs(DType dtype) const {
  Require(kind_ != 'f' || IsFloat(dtype),
          "{} holds floating-point numbers, but the program wants {}", path_.string(), Name(dtype));
  VisitDType(dtype, [](auto /*zero*/) {});
}

int64_t NpyFile::StoredIndex(int64_t index) const {
  if (!column_major_) return index;
  int64_t stored = 0;
  for (auto size = shape_.rbegin(); size != shape_.rend(); ++size) {
    stored = stored * *size + index % *size;
    index /= *size;
  }
  return stored;
}

template <typename Stored, typename Wanted>
void NpyFile::Convert(int64_t first, int64_t count, Wanted* out) const {
  if (std::is_same_v<Stored, Wanted> && !swapped_ && !column_major_) {
    std::memcpy(out, data_ + first * sizeof(Stored), count * sizeof(Stored));
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    std::array<std::byte, sizeof(Stored)> raw{};
    std::memcpy(raw.data(), data_ + StoredIndex(first + i) * sizeof(Stored), sizeof(Stored));
    if (swapped_) std::ranges::reverse(raw);
    const auto stored = std::bit_cast<Stored>(raw);
    if constexpr (std::is_integral_v<Stored> && std::is_integral_v<Wanted>) {
      out[i] = static_cast<Wanted>(stored);  // NOLINT(bugprone-signed-char-misuse)
      if (std::cmp_not_equal(+out[i], +stored)) {
        Fail(ErrorType::kOutOfRange, "{}: element {} is {}, which the program's type cannot hold",
             path_.string(), first + i, +stored);
      }
    } else {
      out[i] = static_cast<Wanted>(static_cast<double>(stored));
    }
  }
}

void NpyFile::Read(int64_t first, int64_t count, DType dtype, std::byte* out) const {
  VisitStored(kind_, element_bytes_, [&](auto stored) {
    VisitDType(dtype, [&](auto wanted) {
      Convert<decltype(stored)>(first, count, reinterpret_cast<decltype(wanted)*>(out));
    });
  });
}

HostTensor NpyFile::ReadAll() const {
  const DType floats = element_bytes_ == 8 ? DType::kFloat64 : DType::kFloat32;
  HostTensor tensor({kind_ == 'f' ? floats : DType::kInt64, shape_});
  if (!tensor.bytes.empty()) Read(0, Elements(shape_), tensor.type.dtype, tensor.bytes.data());
  return tensor;
}

std::string SerializeNpy(const HostTensor& tensor) {
  const DType dtype = tensor.type.dtype;
  if (dtype == DType::kBFloat16) Fail(ErrorType::kUnimplemented, "NumPy has no type for bf16");
  const char kind = IsFloat(dtype)           ? 'f'
                    : dtype == DType::kBool  ? 'b'
                    : dtype == DType::kUint8 ? 'u'
                                             : 'i';
  std::string shape;
  for (const int64_t size : tensor.type.shape) shape += fmt::format("{},", size);
  std::string header = fmt::format("{{'descr': '{}{}{}', 'fortran_order': False, 'shape': ({}), }}",
                                   SizeOf(dtype) == 1 ? '|' : '<', kind, SizeOf(dtype), shape);
  // The data starts at a multiple of 64, after 10 bytes of magic, version and length.
  header.resize(RoundUp(std::ssize(header) + 11, 64) - 11, ' ');
  header += '\n';

  std::string bytes(kMagic);
  bytes += {1, 0, static_cast<char>(header.size() & 255), static_cast<char>(header.size() >> 8)};
  bytes += header;
  bytes.append(reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size());
  return bytes;
}

}  // namespace shakedown
