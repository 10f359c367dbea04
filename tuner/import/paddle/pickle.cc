#include "tuner/import/paddle/pickle.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace shakedown {
namespace {

using PickleKind = PickleValue::Kind;
using PickleItems = PickleValue::Items;

// The names are those of Python's pickletools.
enum class Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kPop = '0',
  kPopMark = '1',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kReduce = 'R',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kNewObj = 0x81,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8a,
  kLong4 = 0x8b,
  kShortBinUnicode = 0x8c,
  kBinUnicode8 = 0x8d,
  kBinBytes8 = 0x8e,
  kEmptySet = 0x8f,
  kAddItems = 0x90,
  kFrozenSet = 0x91,
  kNewObjEx = 0x92,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
  kByteArray8 = 0x96,
  kReadOnlyBuffer = 0x98,
};

const char* NameOfKind(PickleKind kind) {
  constexpr std::array kNames = {"another kind of value",
                                 "None",
                                 "an integer",
                                 "a string",
                                 "bytes",
                                 "a list",
                                 "a tuple",
                                 "a dict",
                                 "an object"};
  return kNames.at(static_cast<size_t>(kind));
}

class PickleMachine {
 public:
  PickleMachine(std::string_view bytes, std::deque<PickleItems>& containers)
      : bytes_(bytes), containers_(containers) {}

  PickleValue Run() {
    for (int64_t count = 0; count < kMaxPickleInstructions; ++count) {
      const auto opcode = static_cast<Opcode>(Unsigned(1));
      if (opcode == Opcode::kStop) {
        RequireSound(stack_.size() == 1 && marks_.empty());
        return stack_.back().value;
      }
      if (!ReadAtom(opcode) && !Compose(opcode) && !KeepBooks(opcode)) {
        Fail(ErrorType::kInvalidArgument,
             "the Python pickle is damaged, or is not plain data: it has the instruction {:#04x} "
             "at byte {}",
             static_cast<int>(opcode), position_ - 1);
      }
    }
    Fail(ErrorType::kInvalidArgument,
         "the Python pickle is past the limit of {} instructions; keep a dataset's samples in "
         "arrays or files, not in lists",
         kMaxPickleInstructions);
  }

 private:
  struct Entry {
    PickleValue value;
    // As written: a reference to an earlier value counts as flat, so a cycle has a depth too.
    int depth = 0;
  };

  void RequireSound(bool sound) const {
    Require(sound, "the Python pickle is damaged before byte {}", position_);
  }

  static void RequireShallow(int64_t depth) {
    Require(depth <= kMaxPickleNesting, "the Python pickle is nested past the limit of {} levels",
            kMaxPickleNesting);
  }

  std::string_view Take(uint64_t size) {
    Require(size <= bytes_.size() - position_, "the Python pickle is cut short after {} bytes",
            bytes_.size());
    return bytes_.substr(std::exchange(position_, position_ + size), size);
  }

  uint64_t Unsigned(size_t width) {
    uint64_t number = 0;
    const std::string_view digits = Take(width);
    for (size_t i = 0; i < width; ++i) number |= uint64_t{static_cast<uint8_t>(digits[i])} << 8 * i;
    return number;
  }

  void SkipLine() { Take(std::min(bytes_.find('\n', position_), bytes_.size()) - position_ + 1); }

  bool Push(const PickleValue& value) {
    stack_.push_back({value});
    return true;
  }

  bool PushUnsigned(size_t width) {
    return Push({PickleKind::kInteger, static_cast<int64_t>(Unsigned(width))});
  }

  bool PushSigned(uint64_t width) {
    if (width > sizeof(int64_t)) return Push({PickleKind::kOpaque, Take(width)});
    if (width == 0) return PushUnsigned(0);
    const uint64_t spare = 64 - 8 * width;
    return Push({PickleKind::kInteger, static_cast<int64_t>(Unsigned(width) << spare) >> spare});
  }

  bool PushString(PickleKind kind, size_t width) { return Push({kind, Take(Unsigned(width))}); }

  // Where the last `count` entries start. They must lie above the last mark.
  size_t Last(size_t count) const {
    RequireSound(stack_.size() >= count + (marks_.empty() ? 0 : marks_.back()));
    return stack_.size() - count;
  }

  size_t PopMark() {
    RequireSound(!marks_.empty());
    const size_t start = marks_.back();
    marks_.pop_back();
    return start;
  }

  // Pops the entries from `start` on, into `items` if there are any. Returns their container's
  // depth.
  int PopInto(size_t start, PickleItems* items) {
    int depth = 0;
    for (const Entry& entry : std::span(stack_).subspan(start)) {
      depth = std::max(depth, entry.depth);
      if (items != nullptr) items->push_back(entry.value);
    }
    stack_.resize(start);
    RequireShallow(depth + 1);
    return depth + 1;
  }

  // Replaces the entries from `start` on. A tuple keeps them, and an object its arguments.
  bool Make(PickleKind kind, size_t start) {
    PickleItems* items = kind == PickleKind::kOpaque ? nullptr : &containers_.emplace_back();
    if (kind == PickleKind::kObject) items->push_back(stack_[start + 1].value);
    const int depth = PopInto(start, kind == PickleKind::kTuple ? items : nullptr);
    stack_.push_back({{kind, items}, depth});
    return true;
  }

  // Moves the entries from `start` on into the `kind` of container that lies below them.
  bool Fill(PickleKind kind, size_t start) {
    const size_t count = stack_.size() - start;
    Entry& target = stack_[Last(count + 1)];
    const bool keeps = target.value.kind == kind && kind != PickleKind::kOpaque;
    // An object is filled too if it is a kind of list or dict, as an OrderedDict is.
    RequireSound((target.value.kind == kind || target.value.kind == PickleKind::kObject) &&
                 (kind != PickleKind::kDict || count % 2 == 0));
    PickleItems* items = keeps ? std::get<PickleItems*>(target.value.content) : nullptr;
    target.depth = std::max(target.depth, PopInto(start, items));
    return true;
  }

  // Python numbers what it remembers in order, so an index cannot make the memo grow by more.
  bool Remember(uint64_t index) {
    RequireSound(index <= memo_.size());
    if (index == memo_.size()) memo_.emplace_back();
    memo_[index] = stack_[Last(1)].value;
    return true;
  }

  bool Recall(uint64_t index) {
    RequireSound(index < memo_.size());
    return Push(memo_[index]);
  }

  // Each of these three returns whether the opcode is one of its own.
  bool ReadAtom(Opcode opcode) {
    switch (opcode) {
      case Opcode::kNone:
        return Push({PickleKind::kNone});
      case Opcode::kNewTrue:
      case Opcode::kNewFalse:
        return Push({PickleKind::kInteger, int64_t{opcode == Opcode::kNewTrue}});
      case Opcode::kBinInt1:
        return PushUnsigned(1);
      case Opcode::kBinInt2:
        return PushUnsigned(2);
      case Opcode::kBinInt:
        return PushSigned(4);
      case Opcode::kLong1:
        return PushSigned(Unsigned(1));
      case Opcode::kLong4:
        return PushSigned(Unsigned(4));
      case Opcode::kBinFloat:
        return Push({PickleKind::kOpaque, Take(8)});
      case Opcode::kShortBinUnicode:
        return PushString(PickleKind::kText, 1);
      case Opcode::kBinUnicode:
        return PushString(PickleKind::kText, 4);
      case Opcode::kBinUnicode8:
        return PushString(PickleKind::kText, 8);
      case Opcode::kShortBinBytes:
        return PushString(PickleKind::kBytes, 1);
      case Opcode::kBinBytes:
        return PushString(PickleKind::kBytes, 4);
      case Opcode::kBinBytes8:
      case Opcode::kByteArray8:
        return PushString(PickleKind::kBytes, 8);
      case Opcode::kGlobal:
        SkipLine();
        SkipLine();
        return Push({});
      default:
        return false;
    }
  }

  bool Compose(Opcode opcode) {
    switch (opcode) {
      case Opcode::kEmptyList:
        return Make(PickleKind::kList, Last(0));
      case Opcode::kEmptyDict:
        return Make(PickleKind::kDict, Last(0));
      case Opcode::kEmptySet:
        return Make(PickleKind::kOpaque, Last(0));
      case Opcode::kEmptyTuple:
        return Make(PickleKind::kTuple, Last(0));
      case Opcode::kTuple1:
        return Make(PickleKind::kTuple, Last(1));
      case Opcode::kTuple2:
        return Make(PickleKind::kTuple, Last(2));
      case Opcode::kTuple3:
        return Make(PickleKind::kTuple, Last(3));
      case Opcode::kTuple:
        return Make(PickleKind::kTuple, PopMark());
      case Opcode::kFrozenSet:
        return Make(PickleKind::kOpaque, PopMark());
      case Opcode::kStackGlobal:
        return Make(PickleKind::kOpaque, Last(2));
      case Opcode::kReduce:
      case Opcode::kNewObj:
        return Make(PickleKind::kObject, Last(2));
      case Opcode::kNewObjEx:
        return Make(PickleKind::kObject, Last(3));
      case Opcode::kAppend:
        return Fill(PickleKind::kList, Last(1));
      case Opcode::kAppends:
        return Fill(PickleKind::kList, PopMark());
      case Opcode::kSetItem:
        return Fill(PickleKind::kDict, Last(2));
      case Opcode::kSetItems:
        return Fill(PickleKind::kDict, PopMark());
      case Opcode::kAddItems:
        return Fill(PickleKind::kOpaque, PopMark());
      case Opcode::kBuild:
        return Fill(PickleKind::kObject, Last(1));
      default:
        return false;
    }
  }

  bool KeepBooks(Opcode opcode) {
    switch (opcode) {
      case Opcode::kProto: {
        const uint64_t protocol = Unsigned(1);
        Require(protocol >= 2 && protocol <= 5,
                "the Python pickle has protocol {}; only 2 to 5 are read", protocol);
        return true;
      }
      case Opcode::kFrame:
        Take(8);
        return true;
      case Opcode::kReadOnlyBuffer:
        return true;
      case Opcode::kMark:
        marks_.push_back(stack_.size());
        RequireShallow(std::ssize(marks_));
        return true;
      case Opcode::kPop:
        stack_.resize(Last(1));
        return true;
      case Opcode::kPopMark:
        stack_.resize(PopMark());
        return true;
      case Opcode::kMemoize:
        return Remember(memo_.size());
      case Opcode::kBinPut:
        return Remember(Unsigned(1));
      case Opcode::kLongBinPut:
        return Remember(Unsigned(4));
      case Opcode::kBinGet:
        return Recall(Unsigned(1));
      case Opcode::kLongBinGet:
        return Recall(Unsigned(4));
      default:
        return false;
    }
  }

  std::string_view bytes_;
  size_t position_ = 0;
  std::deque<PickleItems>& containers_;
  std::vector<Entry> stack_;
  std::vector<size_t> marks_;
  PickleItems memo_;
};

std::optional<PickleValue> EntryNamed(const PickleValue& dict, std::string_view name) {
  if (dict.kind != PickleKind::kDict) return std::nullopt;
  const std::span<const PickleValue> entries = dict.Entries();
  // Of two equal keys the later one stands.
  for (size_t end = entries.size(); end > 0; end -= 2) {
    const PickleValue& key = entries[end - 2];
    if (key.kind == PickleKind::kText && key.Text() == name) return entries[end - 1];
  }
  return std::nullopt;
}

}  // namespace

void PickleValue::RequireKind(Kind wanted) const {
  Require(kind == wanted, "expected {}, but found {}", NameOfKind(wanted), NameOfKind(kind));
}

int64_t PickleValue::Integer() const {
  RequireKind(Kind::kInteger);
  return std::get<int64_t>(content);
}

std::string_view PickleValue::Text() const {
  RequireKind(Kind::kText);
  return std::get<std::string_view>(content);
}

std::string_view PickleValue::Bytes() const {
  RequireKind(Kind::kBytes);
  return std::get<std::string_view>(content);
}

std::span<const PickleValue> PickleValue::Elements() const {
  if (kind != Kind::kTuple) RequireKind(Kind::kList);
  return *std::get<Items*>(content);
}

std::span<const PickleValue> PickleValue::Entries() const {
  RequireKind(Kind::kDict);
  return *std::get<Items*>(content);
}

std::span<const PickleValue> PickleValue::Construction() const {
  RequireKind(Kind::kObject);
  return *std::get<Items*>(content);
}

std::optional<PickleValue> PickleValue::Find(std::string_view name) const {
  if (kind != Kind::kObject) return EntryNamed(*this, name);
  const Items& states = *std::get<Items*>(content);
  if (states.size() < 2) return std::nullopt;
  const PickleValue& state = states.back();
  // An object with __slots__ has a pair of dicts.
  if (state.kind != Kind::kTuple || state.Elements().size() != 2) return EntryNamed(state, name);
  const std::optional<PickleValue> slot = EntryNamed(state.Elements()[1], name);
  return slot ? slot : EntryNamed(state.Elements()[0], name);
}

Pickle::Pickle(std::string_view bytes) : root_(PickleMachine(bytes, containers_).Run()) {}

bool LooksLikePickle(std::string_view bytes) {
  return bytes.starts_with(static_cast<char>(Opcode::kProto));
}

}  // namespace shakedown
