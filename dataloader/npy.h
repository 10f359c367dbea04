// Reads and writes NumPy's .npy format. The reader memory-maps the file, and accepts any format
// version, byte order and memory order.

#pragma once

#include <string>

#include "base/files.h"
#include "graph/host_tensor.h"

namespace shakedown {

class NpyFile {
 public:
  explicit NpyFile(const fs::path& path);

  const Shape& shape() const { return shape_; }
  bool holds_integers() const { return kind_ == 'i' || kind_ == 'u'; }
  // Refuses a type that the elements cannot become, such as integers from floats.
  void RequireReadableAs(DType dtype) const;
  // Converts elements [first, first + count), counted in row-major order.
  void Read(int64_t first, int64_t count, DType dtype, std::byte* out) const;
  // The whole array, in the type nearest its own.
  HostTensor ReadAll() const;

 private:
  void ParseHeader();
  int64_t StoredIndex(int64_t index) const;
  template <typename Stored, typename Wanted>
  void Convert(int64_t first, int64_t count, Wanted* out) const;

  fs::path path_;
  Mapping mapping_;
  const std::byte* data_ = nullptr;
  Shape shape_;
  // NumPy's letter: b, i, u or f.
  char kind_ = 0;
  int64_t element_bytes_ = 0;
  bool swapped_ = false;
  bool column_major_ = false;
};

std::string SerializeNpy(const HostTensor& tensor);

}  // namespace shakedown
