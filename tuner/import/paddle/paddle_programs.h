// The importer for contexts whose programs are ProgramDescs: those that Paddle saved, and those
// that Shakedown packed in context version 2.

#pragma once

#include <memory>
#include "tuner/format/context.h"
#include "tuner/format/saved_programs.h"
#include "tuner/import/paddle/program_desc.h"

namespace shakedown {

// The context must outlive the result.
std::unique_ptr<SavedPrograms> OpenPaddlePrograms(const TrialContext& context);

// The persistable dense tensors of all blocks.
std::vector<DeclaredVariable> VariablesOf(const ProgramDesc& program);

}  // namespace shakedown
