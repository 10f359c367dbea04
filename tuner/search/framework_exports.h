// Translates a strategy into configurations for the frameworks in exports/. A framework gets a
// configuration only if that would reproduce the strategy, and otherwise a sentence says why not.
// The functions return text and write no file.

#pragma once

#include <map>
#include <string>

#include "tuner/parallel/strategy.h"
#include "tuner/search/model_outline.h"

namespace shakedown {

// The names that WhyNotIn and --target take.
Strings FrameworkNames();

// Why a framework's configuration would not reproduce a strategy; empty if it would.
std::string WhyNotIn(const std::string& framework, const Strategy& strategy,
                     const ModelOutline& model);

// A strategy in the terms of each framework that reproduces it, by file name.
std::map<std::string, std::string> FrameworkExports(const Strategy& strategy,
                                                    const ModelOutline& model);
// For each of the other files, a sentence that says why it is not written.
Strings MissingExports(const Strategy& strategy, const ModelOutline& model);
// All the names that there can be.
Strings FrameworkExportNames();

}  // namespace shakedown
