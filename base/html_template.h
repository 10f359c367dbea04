// Fills in an HTML template that is written in a subset of Mustache. `{{name}}` is text, and is
// always escaped, so no data can become markup. `{{#name}}...{{/name}}` is repeated for each entry
// of a list, and sees only that entry. No template library is packaged by both Debian and
// conda-forge.

#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace shakedown {

struct TemplateData {
  std::map<std::string, std::string, std::less<>> text;
  std::map<std::string, std::vector<TemplateData>, std::less<>> lists;
};

// Throws FatalError if the template has a tag that the data lacks, or a section with no end.
std::string RenderHtml(std::string_view page, const TemplateData& data);

}  // namespace shakedown
