#include "graph/wire_limits.h"

#include <google/protobuf/wire_format_lite.h>
#include <climits>

namespace shakedown {

void ForEachNestedField(std::string_view message,
                        const std::function<void(int, std::string_view)>& visit) {
  Require(message.size() <= INT_MAX, "a program cannot be larger than 2 GiB");
  using Format = google::protobuf::internal::WireFormatLite;
  google::protobuf::io::CodedInputStream in(reinterpret_cast<const uint8_t*>(message.data()),
                                            static_cast<int>(message.size()));
  while (const uint32_t tag = in.ReadTag()) {
    int size = 0;
    if (Format::GetTagWireType(tag) != Format::WIRETYPE_LENGTH_DELIMITED) {
      if (!Format::SkipField(&in, tag)) return;
    } else if (in.ReadVarintSizeAsInt(&size) && in.Skip(size)) {
      visit(Format::GetTagFieldNumber(tag), message.substr(in.CurrentPosition() - size, size));
    } else {
      return;
    }
  }
}

}  // namespace shakedown
