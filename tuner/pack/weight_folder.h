#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "base/files.h"
#include "graph/attribute.h"

namespace shakedown {

// Those of `variables`, which have their numbers of elements, that a `--params` folder has no file
// for. A folder may hold a subset, but a file that seems meant for one of the others is refused as
// misnamed. A combined weight file lacks none.
Strings VariablesNotIn(const fs::path& params, const std::map<std::string, int64_t>& variables);

// Tells the user that these parameters get their values from `origin` instead.
std::string NoteOnAbsentParameters(const fs::path& params, Strings absent,
                                   const std::string& origin);

}  // namespace shakedown
