// The one way to read and write JSON. It is slow to compile, so only source files include it.

#pragma once

#include <cstddef>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace shakedown {

// Objects keep their keys in the order in which they were added, and find one in linear time.
using Json = nlohmann::ordered_json;
// Objects sort their keys. For documents with many keys, and for those that must not depend on
// order.
using SortedJson = nlohmann::json;

// The largest files of each kind.
// A config.json or a hardware file.
constexpr size_t kMaxSettingsBytes = 4 << 20;
// A safetensors header or index.
constexpr size_t kMaxIndexBytes = 64 << 20;
// A result or the record of `check`.
constexpr size_t kMaxRecordBytes = 1 << 30;

// Refuses JSON that is too long, or nests so deep that copying or printing it would overflow the
// stack. Whether it is JSON at all is the parser's to say.
void CheckJsonLimits(std::string_view text, size_t most_bytes);

// Throws Error past the limits, and the library's exception if the text is not JSON.
template <typename Document = Json>
Document ParseJson(std::string_view text, size_t most_bytes) {
  CheckJsonLimits(text, most_bytes);
  return Document::parse(text);
}

// The same, but text that is not JSON gives a value of no type, which has no key or element.
template <typename Document = Json>
Document TryParseJson(std::string_view text, size_t most_bytes) {
  CheckJsonLimits(text, most_bytes);
  return Document::parse(text, nullptr, /*allow_exceptions=*/false);
}

// On one line. Bytes that are not UTF-8, as in a file's name, become U+FFFD and never an exception.
template <typename Document>
std::string JsonLine(const Document& json) {
  return json.dump(-1, ' ', false, Document::error_handler_t::replace);
}

// The same, indented and ending in a newline, as files and --json have it.
template <typename Document>
std::string JsonText(const Document& json) {
  return json.dump(2, ' ', false, Document::error_handler_t::replace) + "\n";
}

}  // namespace shakedown
