#pragma once

#include "ops/family.h"

namespace shakedown {

void DefineViews(OpRegistry& ops);
void DefineTranspose(OpRegistry& ops);
void DefineSlice(OpRegistry& ops);
void DefineConcat(OpRegistry& ops);
void DefineExpand(OpRegistry& ops);

void AddTransposeCpu(KernelRegistry& kernels);
void AddSliceCpu(KernelRegistry& kernels);
void AddConcatCpu(KernelRegistry& kernels);
void AddExpandCpu(KernelRegistry& kernels);

inline Family ShapeFamily() {
  return {{DefineViews, DefineTranspose, DefineSlice, DefineConcat, DefineExpand},
          {AddTransposeCpu, AddSliceCpu, AddConcatCpu, AddExpandCpu}};
}

}  // namespace shakedown
