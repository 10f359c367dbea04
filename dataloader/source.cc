#include "dataloader/source.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include "dataloader/npy.h"
#include "dataloader/token_file.h"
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

// Reads the files' items, which are rows or tokens, as one sequence.
template <typename File>
class Concatenation {
 public:
  void Add(File file, int64_t items) {
    files_.push_back(std::move(file));
    starts_.push_back(size() + items);
  }
  int64_t size() const { return starts_.back(); }

  // Calls `read(file, first in the file, count, items read so far)` for each file that is touched.
  template <typename Read>
  void ForEachRun(int64_t first, int64_t count, const Read& read) const {
    for (int64_t done = 0; done < count;) {
      const auto end = std::ranges::upper_bound(starts_, first + done);
      const int64_t run = std::min(count - done, *end - first - done);
      read(files_[end - starts_.begin() - 1], first + done - end[-1], run, done);
      done += run;
    }
  }

 private:
  std::vector<File> files_;
  // And the end of the last.
  std::vector<int64_t> starts_ = {0};
};

Source OpenNpy(const FieldSpec& field, const std::vector<fs::path>& paths) {
  // Dimensions of one carry no data: labels [N] fit [N,1], and one sample needs no batch dimension.
  const auto row_of = [](const Shape& shape) {
    return WithoutOnes({shape.begin() + (shape.empty() ? 0 : 1), shape.end()});
  };
  const Shape row = row_of(field.type.shape);
  const int64_t elements = field.row_elements();
  const DType dtype = field.type.dtype;
  const auto rows = std::make_shared<Concatenation<NpyFile>>();
  for (const fs::path& path : paths) {
    NpyFile file(path);
    file.RequireReadableAs(dtype);
    Require(row_of(file.shape()) == row || WithoutOnes(file.shape()) == row,
            "{} has shape {}, which does not fit batches of shape {}", path.string(),
            ToString(file.shape()), ToString(field.type.shape));
    const int64_t count = Elements(file.shape()) / elements;
    rows->Add(std::move(file), count);
  }
  return {rows->size(), [=](int64_t first, int64_t count, std::byte* out) {
            rows->ForEachRun(first, count,
                             [&](const NpyFile& file, int64_t start, int64_t run, int64_t done) {
                               file.Read(start * elements, run * elements, dtype,
                                         out + done * elements * SizeOf(dtype));
                             });
          }};
}

Source OpenTokens(const FieldSpec& field, const std::vector<fs::path>& paths) {
  Require(field.type.dtype == DType::kInt64, "tokens are read as i64, not as {}",
          Name(field.type.dtype));
  const auto tokens = std::make_shared<Concatenation<TokenFile>>();
  const std::vector<DataFile> files = field.Files();
  for (size_t i = 0; i < files.size(); ++i) {
    TokenFile file(paths.at(i), files[i].source);
    const int64_t count = file.size();
    tokens->Add(std::move(file), count);
  }
  const int64_t row = field.row_elements();
  // Inputs and next-token labels must have the same number of rows.
  const int64_t held_back = field.uses_last_token && field.shift == 0 ? 0 : 1;
  return {std::max<int64_t>(tokens->size() - held_back, 0) / row,
          [=, shift = field.shift](int64_t first, int64_t count, std::byte* out) {
            tokens->ForEachRun(
                first * row + shift, count * row,
                [&](const TokenFile& file, int64_t start, int64_t run, int64_t done) {
                  file.Read(start, run, reinterpret_cast<int64_t*>(out) + done);
                });
          }};
}

}  // namespace

Source OpenSource(const FieldSpec& field, const std::vector<fs::path>& paths, uint64_t seed) {
  Require(field.shift == 0 || (field.shift == 1 && field.source != SourceKind::kNpy),
          "a shift of {} is not possible", field.shift);
  if (field.source == SourceKind::kSynthetic) return OpenSynthetic(field, seed);
  return field.source == SourceKind::kNpy ? OpenNpy(field, paths) : OpenTokens(field, paths);
}

}  // namespace shakedown
