#include "dataloader/source.h"

#include <algorithm>
#include <cmath>
#include <memory>

#include "dataloader/npy.h"
#include "runtime/cpu/random_fill.h"

namespace shakedown {
namespace {

template <typename T>
void FillSynthetic(const FieldSpec& field, RandomKey key, int64_t first, std::span<T> out) {
  if constexpr (std::is_same_v<T, float>) {
    FillUniform(key, first, static_cast<float>(field.low), static_cast<float>(field.high), out);
  } else if constexpr (std::is_same_v<T, double>) {
    for (T& element : out) {
      const float unit = UnitDraw(key, first++);
      element = field.low + (field.high - field.low) * unit;
    }
  } else {
    const auto low = static_cast<int64_t>(field.low);
    const int64_t choices = static_cast<int64_t>(field.high) - low;
    for (T& element : out) element = static_cast<T>(low + RandomIndex(key, first++, choices));
  }
}

Source OpenSynthetic(const FieldSpec& field, uint64_t seed) {
  const bool whole = std::trunc(field.low) == field.low && std::trunc(field.high) == field.high;
  Require(field.low < field.high && std::abs(field.low) < 0x1p53 && std::abs(field.high) < 0x1p53 &&
              (whole || IsFloat(field.type.dtype)),
          "[{}, {}) is not a range of {} values", field.low, field.high, Name(field.type.dtype));
  const RandomKey key = MakeRandomKey(seed, field.stream, kDataStep);
  return VisitDType(field.type.dtype, [&](auto zero) {
    return Source{
        .read = [=, row = field.row_elements()](int64_t first, int64_t count, std::byte* out) {
          FillSynthetic(field, key, first * row + field.shift,
                        std::span(reinterpret_cast<decltype(zero)*>(out), count * row));
        }};
  });
}

Shape WithoutOnes(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

Source OpenNpy(const FieldSpec& field, const fs::path& path) {
  const auto file = std::make_shared<NpyFile>(path);
  file->RequireReadableAs(field.type.dtype);
  // Dimensions of one carry no data: labels [N] fit [N,1], and one sample needs no batch dimension.
  const auto row_of = [](const Shape& shape) {
    return WithoutOnes({shape.begin() + (shape.empty() ? 0 : 1), shape.end()});
  };
  const Shape row = row_of(field.type.shape);
  Require(row_of(file->shape()) == row || WithoutOnes(file->shape()) == row,
          "{} has shape {}, which does not fit batches of shape {}", path.string(),
          ToString(file->shape()), ToString(field.type.shape));
  const int64_t elements = field.row_elements();
  return {Elements(file->shape()) / elements,
          [=, dtype = field.type.dtype](int64_t first, int64_t count, std::byte* out) {
            file->Read(first * elements, count * elements, dtype, out);
          }};
}

template <typename Token>
Source OpenTokens(const FieldSpec& field, const fs::path& path) {
  const auto file = std::make_shared<Mapping>(Mapping::OfFile(path));
  Require(!file->text().starts_with("\x93NUMPY"),
          "{} is a .npy file, not a flat token file; write the tokens with array.tofile(path)",
          path.string());
  Require(file->text().size() % sizeof(Token) == 0,
          "{} is not a whole number of {}-bit tokens: it has {} bytes", path.string(),
          8 * sizeof(Token), file->text().size());
  Require(field.type.dtype == DType::kInt64, "tokens are read as i64, not as {}",
          Name(field.type.dtype));
  const auto tokens = static_cast<int64_t>(file->text().size() / sizeof(Token));
  const int64_t row = field.row_elements();
  // One token is held back, so that inputs and next-token labels have the same number of rows.
  return {std::max<int64_t>(tokens - 1, 0) / row,
          [=, shift = field.shift](int64_t first, int64_t count, std::byte* out) {
            std::copy_n(reinterpret_cast<const Token*>(file->data()) + first * row + shift,
                        count * row, reinterpret_cast<int64_t*>(out));
          }};
}

}  // namespace

Source OpenSource(const FieldSpec& field, const std::vector<fs::path>& paths, uint64_t seed) {
  const fs::path file = paths.empty() ? fs::path() : paths.front();
  Require(field.shift == 0 || (field.shift == 1 && field.source != SourceKind::kNpy),
          "a shift of {} is not possible", field.shift);
  switch (field.source) {
    case SourceKind::kNpy:
      return OpenNpy(field, file);
    case SourceKind::kTokens16:
      return OpenTokens<uint16_t>(field, file);
    case SourceKind::kTokens32:
      return OpenTokens<uint32_t>(field, file);
    default:
      return OpenSynthetic(field, seed);
  }
}

}  // namespace shakedown
