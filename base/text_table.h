// Lays rows of text out in columns, for a terminal.

#pragma once

#include <string>
#include <vector>

#include "base/strings.h"

namespace shakedown {

// The first columns have words and go to the left, as does a row's last cell, which may run on.
std::string Table(const std::vector<Strings>& rows, size_t words = 2);

}  // namespace shakedown
