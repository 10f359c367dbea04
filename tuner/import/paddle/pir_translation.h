// Translates a PIR program into a ProgramDesc, so that one importer serves both of Paddle's
// formats. An op with no translation keeps its name with its dialect, and is then reported as
// unsupported.

#pragma once

#include "tuner/import/paddle/pir_file.h"
#include "tuner/import/paddle/program_desc.h"

namespace shakedown {

// Inputs, outputs and persistable variables keep their names. Any other value is named after its
// op and its number in the file, as in "matmul_12".
ProgramDesc TranslatePir(const PirBlock& program);

// PIR marks neither the loss nor the roles of its ops, and does not name gradients. This finds them
// from the data flow, and names each parameter's gradient `<parameter>@GRAD`.
void MarkTrainingRoles(ProgramDesc& program);

}  // namespace shakedown
