#pragma once

// What each operation computes, in fp32 on row-major values. Shapes are already checked.

#include <cudnn.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "tests/emulator/cudnn/graph.h"
#include "tests/emulator/cudnn/tensor.h"

namespace emulator::cudnn {

using Inputs = std::vector<const Values*>;

struct Matrix {
  const float* data;
  int64_t row_stride;
  int64_t column_stride;
};

// c[m, n] += a[m, k] b[k, n], where c is packed.
void AddProduct(int64_t m, int64_t n, int64_t k, Matrix a, Matrix b, float* c);

Values Convolve(const Operation& op, const Inputs& inputs);

// Zero for a mode that is not modelled.
size_t PointwiseArity(cudnnPointwiseMode_t mode);
Values Pointwise(const Operation& op, const Inputs& inputs);
// Ones and zeros that follow from the seed and the offset. They are not those of the real library.
Values Draw(const Operation& op, const Inputs& inputs);
Values Reduce(const Operation& op, const Values& x);
Values Reshape(const Operation& op, const Values& x);

Values Matmul(const Operation& op, const Values& a, const Values& b);
// The output, and the logarithm of each row's sum of exponentials.
std::vector<Values> Attend(const Operation& op, const Inputs& inputs);

// Where the element at `index` of a tensor of size `many` falls in a packed one of size `few`,
// which has one element for each run of many[axis] / few[axis].
inline int64_t SharedOffset(const Dims& index, const Dims& many, const Dims& few) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < few.size(); ++axis) {
    offset = offset * few[axis] + index[axis] / (many[axis] / few[axis]);
  }
  return offset;
}

}  // namespace emulator::cudnn
