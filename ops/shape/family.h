// Registers the data movement ops: reshape and the other views, transpose, slice, concat, split,
// stack, unstack, expand, tile and pad. It also registers the markers of loops and padded tensors.

#pragma once

#include "ops/common/family.h"

namespace shakedown {

void DefineViews(OpRegistry& ops);
void DefineTranspose(OpRegistry& ops);
void DefineSlice(OpRegistry& ops);
void DefineConcat(OpRegistry& ops);
void DefineExpand(OpRegistry& ops);
void DefineTile(OpRegistry& ops);
void DefinePad(OpRegistry& ops);
void DefineMarkers(OpRegistry& ops);

void AddTransposeKernels(KernelRegistry& kernels);
void AddSliceKernels(KernelRegistry& kernels);
void AddConcatKernels(KernelRegistry& kernels);
void AddExpandKernels(KernelRegistry& kernels);

inline Family ShapeFamily() {
  return {{DefineViews, DefineTranspose, DefineSlice, DefineConcat, DefineExpand, DefineTile,
           DefinePad, DefineMarkers},
          {},
          {AddTransposeKernels, AddSliceKernels, AddConcatKernels, AddExpandKernels}};
}

namespace cuda {

void AddConcat(KernelRegistry& kernels);

inline KernelList ShapeKernels() { return {AddConcat}; }

}  // namespace cuda
}  // namespace shakedown
