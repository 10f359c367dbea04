// Reads a Hugging Face config.json of GPT-2, BERT, ALBERT or a decoder like Llama into a ModelSpec.
// Absent keys take transformers' defaults. Other model types are refused, and so are settings that
// are known to change the arithmetic in a way that the built-in model does not follow.

#pragma once

#include "base/files.h"
#include "base/strings.h"
#include "tuner/format/model_spec.h"

namespace shakedown {

// The config.json that `path` is, or holds.
fs::path ConfigFile(const fs::path& path);

// Where `spec.name` is the path of a Hugging Face configuration, the built-in model which that
// describes, with the sizes that `spec` gives left as they are. Any other spec is unchanged.
ModelSpec WithConfig(ModelSpec spec);

}  // namespace shakedown
