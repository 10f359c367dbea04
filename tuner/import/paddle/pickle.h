// Reads Python's pickle protocols 2 to 5 as plain data, so the input need not be trusted. Nothing
// is imported or called, a value that is used twice is not copied, and nothing recurses. Values
// point into the Pickle and into its bytes, and both must outlive them.

#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

namespace shakedown {

constexpr int64_t kMaxPickleInstructions = 16'000'000;
// Python's own default recursion limit stops its writer well before this.
constexpr int kMaxPickleNesting = 1000;

// A value in a pickle. It points into the pickle's bytes and its containers, and owns nothing.
class PickleValue {
 public:
  enum class Kind {
    // Of no use to us: floats, big integers, sets, and the names of classes and functions.
    kOpaque,
    kNone,
    kInteger,
    kText,
    kBytes,
    kList,
    kTuple,
    // Its items are keys and values in turn.
    kDict,
    // What a call would return. No call is made.
    kObject,
  };
  using Items = std::vector<PickleValue>;

  // These throw InvalidArgumentError for a value of another kind.
  int64_t Integer() const;
  std::string_view Text() const;
  std::string_view Bytes() const;
  // Of a list or a tuple.
  std::span<const PickleValue> Elements() const;
  // Keys and values in turn.
  std::span<const PickleValue> Entries() const;
  // Of an object: the tuple of its arguments, and then the state that it was given, if any.
  std::span<const PickleValue> Construction() const;
  // The entry of a dict, or the attribute of an object.
  std::optional<PickleValue> Find(std::string_view name) const;

  Kind kind = Kind::kOpaque;
  std::variant<int64_t, std::string_view, Items*> content;

 private:
  void RequireKind(Kind wanted) const;
};

// The bytes must outlive this object.
class Pickle {
 public:
  explicit Pickle(std::string_view bytes);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const PickleValue& root() const { return root_; }

 private:
  std::deque<PickleValue::Items> containers_;
  PickleValue root_;
};

bool LooksLikePickle(std::string_view bytes);

}  // namespace shakedown
