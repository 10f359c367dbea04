// Determines the format of a user's token file. The width of its ids comes from its header
// (llm.c's, NumPy's, or Megatron's .idx beside it), else from the declared type, else from the
// vocabulary size. The contents never choose the width: a file that looks like another width is
// refused, as are text and archives. Only a sample of the file is read.

#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/files.h"
#include "dataloader/dataset_spec.h"

namespace shakedown {

struct TokenFormat {
  SourceKind kind = SourceKind::kTokens16;
  // Empty unless the file looks unlike the width that the user declared.
  std::string note;
};

TokenFormat IdentifyTokenFile(const fs::path& path, int64_t vocabulary,
                              std::optional<SourceKind> declared = std::nullopt);

}  // namespace shakedown
