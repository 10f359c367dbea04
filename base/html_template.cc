#include "base/html_template.h"

#include "base/error.h"

namespace shakedown {

namespace {

void AppendEscaped(std::string& html, std::string_view text) {
  for (const char c : text) {
    html += c == '<'    ? "&lt;"
            : c == '>'  ? "&gt;"
            : c == '&'  ? "&amp;"
            : c == '"'  ? "&quot;"
            : c == '\'' ? "&#39;"
                        : std::string(1, c);
  }
}

// Removes from `page` what precedes `mark`, and the mark, and returns the former.
std::string_view TakeUntil(std::string_view& page, std::string_view mark) {
  const size_t end = page.find(mark);
  if (end == std::string_view::npos) Fail(ErrorType::kFatal, "the template has no {}", mark);
  const std::string_view taken = page.substr(0, end);
  page.remove_prefix(end + mark.size());
  return taken;
}

template <typename Map>
const auto& EntryNamed(const Map& entries, std::string_view name) {
  const auto found = entries.find(name);
  if (found == entries.end()) Fail(ErrorType::kFatal, "the template's data has no {}", name);
  return found->second;
}

}  // namespace

std::string RenderHtml(std::string_view page, const TemplateData& data) {
  std::string html;
  while (page.find("{{") != std::string_view::npos) {
    html += TakeUntil(page, "{{");
    const std::string_view tag = TakeUntil(page, "}}");
    if (!tag.starts_with('#')) {
      AppendEscaped(html, EntryNamed(data.text, tag));
      continue;
    }
    const std::string_view section = TakeUntil(page, fmt::format("{{{{/{}}}}}", tag.substr(1)));
    for (const TemplateData& entry : EntryNamed(data.lists, tag.substr(1)))
      html += RenderHtml(section, entry);
  }
  return html.append(page);
}

}  // namespace shakedown
