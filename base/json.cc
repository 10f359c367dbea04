#include "base/json.h"

#include "base/error.h"
#include "base/strings.h"

namespace shakedown {

void CheckJsonLimits(std::string_view text, size_t most_bytes) {
  constexpr int64_t kMaxDepth = 100;
  Require(text.size() <= most_bytes, "its JSON is larger than the limit of {}",
          FormatBytes(static_cast<int64_t>(most_bytes)));
  Require(!text.starts_with("\xFF\xFE") && !text.starts_with("\xFE\xFF"),
          "it is saved as UTF-16; save it as UTF-8");
  int64_t depth = 0;
  bool quoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') quoted = !quoted;
    if (quoted && c == '\\') ++at;
    if (quoted) continue;
    if (c == ']' || c == '}') --depth;
    if (c == '[' || c == '{')
      Require(++depth <= kMaxDepth, "its JSON nests deeper than the limit of {}", kMaxDepth);
  }
}

}  // namespace shakedown
