// Counts the entries of a stored program before protobuf parses it. Parsing takes hundreds of bytes
// for an entry that takes two in the file, so a program past the limits must be refused first.

#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include "base/error.h"

namespace shakedown {

constexpr int64_t kMaxStoredOps = 2'000'000;
constexpr int64_t kMaxStoredValues = 8'000'000;

// Calls `visit(number, bytes)` for each field that holds bytes, as far as the message is sound.
// Refuses a message that is larger than protobuf can parse.
void ForEachNestedField(std::string_view message,
                        const std::function<void(int, std::string_view)>& visit);

// Each call counts one entry, and the first past the limit throws.
class EntryCounter {
 public:
  EntryCounter(const char* what, int64_t limit) : what_(what), limit_(limit) {}

  void operator()() {
    Require(++count_ <= limit_, "the program has more than the limit of {} {}", limit_, what_);
  }

 private:
  const char* what_;
  int64_t limit_;
  int64_t count_ = 0;
};

}  // namespace shakedown
