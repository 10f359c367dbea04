// Converts arrays between fp32 and half precision with vector instructions, on the calling thread.
// The results are those of the scalar conversions in graph/half_float.h.

#pragma once

#include "graph/tensor_type.h"

namespace shakedown {

// `dtype` must be fp16 or bf16.
void UpcastRange(DType dtype, const uint16_t* from, float* to, int64_t count);
void DowncastRange(DType dtype, const float* from, uint16_t* to, int64_t count);

// to[i] holds first[i] in its lower half and second[i] in its upper.
void PairRanges(const uint16_t* first, const uint16_t* second, uint32_t* to, int64_t count);
// The same from fp32, rounded to bf16. A null `second` stands for zeros.
void RoundToPairs(const float* first, const float* second, uint32_t* to, int64_t count);

}  // namespace shakedown
