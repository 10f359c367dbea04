// Registers the rnn op (LSTM, GRU and simple RNN), which has no gradient.

#pragma once

#include "ops/common/family.h"

namespace shakedown {

void DefineRnn(OpRegistry& ops);

// Its kernels are reference kernels.
inline Family RecurrentFamily() { return {{DefineRnn}}; }

namespace cuda {

inline KernelList RecurrentKernels() { return {}; }

}  // namespace cuda
}  // namespace shakedown
