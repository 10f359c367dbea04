#include "tuner/import/paddle/pickle.h"

#include <random>

#include "tests/support/command.h"
#include "tuner/format/context.h"
#include "tuner/import/load_context.h"

namespace shakedown {
namespace {

using namespace std::string_literals;

std::string Repeated(const std::string& piece, int64_t count) {
  std::string text;
  for (int64_t i = 0; i < count; ++i) text += piece;
  return text;
}

// As the script below spells what it wrote.
std::string Spelled(const PickleValue& value) {
  using Kind = PickleValue::Kind;
  if (value.kind == Kind::kNone) return "None";
  if (value.kind == Kind::kOpaque) return "?";
  if (value.kind == Kind::kInteger) return std::to_string(value.Integer());
  if (value.kind == Kind::kText) return fmt::format("'{}'", value.Text());
  if (value.kind == Kind::kBytes) return fmt::format("b'{}'", value.Bytes());
  if (value.kind == Kind::kObject) {
    const std::optional<PickleValue> held = value.Find("held");
    return fmt::format("<{}>", held ? Spelled(*held) : "");
  }
  const bool is_dict = value.kind == Kind::kDict;
  std::string text = is_dict ? "{" : value.kind == Kind::kList ? "[" : "(";
  for (const PickleValue& item : is_dict ? value.Entries() : value.Elements())
    text += Spelled(item) + ",";
  return text + ")";
}

constexpr const char* kRandomPickles = R"py(
import collections, pickle, random
class Plain: pass
class Slotted: __slots__ = ("held",)
class Keyworded:
    def __getnewargs_ex__(self): return (1,), {"a": 2}

def make(depth, protocol, earlier):
    kind = random.randrange(13 if depth else 7)
    if kind == 0: return None, "None"
    if kind == 1:
        number = random.choice((-1, 1)) * random.getrandbits(random.choice((1, 8, 16, 31, 40, 63)))
        return number, str(number)
    if kind == 2: return random.choice((0.5, 2**70, 2**3000, Plain, print)), "?"
    if kind == 3:
        text = "\u00e9" * random.choice((0, 3, 200))
        return text, f"'{text}'"
    if kind == 4 and protocol > 2:
        text = "x" * random.choice((0, 3, 300))
        return text.encode(), f"b'{text}'"
    if kind == 5 and earlier: return random.choice(earlier)
    if kind == 6: return random.choice(({1, 2}, frozenset([3]))), "?" if protocol > 3 else "<>"
    if kind < 7: return True, "1"
    items = [make(depth - 1, protocol, earlier) for _ in range(random.randrange(6))]
    values, texts = [item[0] for item in items], [item[1] + "," for item in items]
    if kind == 7: made = values, "[" + "".join(texts) + ")"
    if kind == 8: made = tuple(values), "(" + "".join(texts) + ")"
    if kind == 9:
        made = dict(enumerate(values)), "{" + "".join(f"{i},{t}" for i, t in enumerate(texts)) + ")"
    if kind == 10: made = collections.OrderedDict(enumerate(values)), "<>"
    if kind == 11: made = collections.deque(values), "<>"
    if kind == 12:
        holder = random.choice((Plain, Slotted, Keyworded))()
        holder.held = values
        if type(holder) is Plain:
            holder.cycle = ([], holder)
            holder.cycle[0].append(holder.cycle)
        made = holder, "<[" + "".join(texts) + ")>"
    earlier.append(made)
    return made

random.seed(1)
for protocol in range(2, 6):
    earlier = []
    items = [make(4, protocol, earlier) for _ in range(1100)]
    pickle.dump([item[0] for item in items], open(f"pickle{protocol}", "wb"), protocol)
    text = "[" + "".join(item[1] + "," for item in items) + ")"
    open(f"text{protocol}", "wb").write(text.encode())
)py";

using Pickles = CommandTest;

TEST_F(Pickles, ReadAsPythonWroteThem) {
  if (!fs::exists("/usr/bin/python3")) GTEST_SKIP() << "there is no Python";
  const auto ending = Command(Path(""), {"/usr/bin/python3", "-c", kRandomPickles}).Wait();
  ASSERT_EQ(ending.status, 0) << ending.err;
  for (const std::string protocol : {"2", "3", "4", "5"}) {
    const std::string bytes = ReadFile(Path("pickle" + protocol));
    EXPECT_TRUE(Spelled(Pickle(bytes).root()) == ReadFile(Path("text" + protocol))) << protocol;
  }
}

TEST_F(Pickles, NestingIsLimitedHoweverItIsWritten) {
  const auto lists = [](int depth) {
    return "\x80\x04" + Repeated("]", depth) + Repeated("a", depth - 1) + ".";
  };
  const std::string deepest = lists(kMaxPickleNesting);
  EXPECT_EQ(Pickle(deepest).root().Elements().size(), 1);
  for (const std::string& bytes :
       {lists(kMaxPickleNesting + 1), lists(100'000), "\x80\x04" + Repeated("(", 100'000),
        "\x80\x04N" + Repeated("\x85", 100'000) + "."}) {
    EXPECT_ERROR(kInvalidArgument, "nested past the limit of 1000", Pickle(bytes));
  }
}

TEST_F(Pickles, AValueThatIsUsedTwiceIsNotCopied) {
  // Each pair holds the one before it twice, so a copy would have 2^200 leaves.
  std::string bytes = "\x80\x04K\x07\x94";
  for (int level = 0; level < 200; ++level) bytes += "h"s + static_cast<char>(level) + "\x86\x94";
  bytes += ".";
  const Pickle pickle(bytes);
  PickleValue value = pickle.root();
  for (int level = 0; level < 200; ++level) value = value.Elements()[level % 2];
  EXPECT_EQ(value.Integer(), 7);
}

TEST_F(Pickles, WhatIsNotPlainDataOrPastALimitIsRefused) {
  const std::map<std::string, std::string> messages = {
      {"\x80\x04Nr\xff\xff\xff\x7f.", "damaged"},
      {"\x80\x04h\x05.", "damaged"},
      {"\x80\x04N(\x85.", "damaged"},
      {"\x80\x04}(Nu.", "damaged"},
      {"\x80\x04NNa.", "damaged"},
      {"\x80\x04\x8e\xff\xff\xff\xff\xff\xff\xff\xff.", "cut short"},
      {"\x80\x04"s + "cos\nsystem", "cut short"},
      {"\x80\x04NQ.", "not plain data"},
      {"\x80\x06N.", "protocol 6"},
      {"\x80\x04N" + std::string(kMaxPickleInstructions, '\x98') + ".", "16000000 instructions"}};
  for (const auto& entry : messages)
    EXPECT_ERROR(kInvalidArgument, entry.second, Pickle(entry.first));
}

TEST_F(Pickles, ARealContextThatIsCutOrDamagedNeverCrashes) {
  const std::string bytes = ReadFile(RecordFile("paddle_tuner/2.6/mlp-pp/profile_ctx.1"));
  // The programs lie between, and are opaque to the pickle.
  constexpr size_t kEdge = 600;
  for (size_t size = 1; size < bytes.size(); size += size < kEdge ? 1 : 97) {
    EXPECT_ERROR(kInvalidArgument, "cut short", ParseContext(bytes.substr(0, size)));
    EXPECT_ERROR(kInvalidArgument, "cut short", ParseContext(bytes.substr(0, bytes.size() - size)));
  }
  std::mt19937 random(1);
  int refused = 0;
  for (int attempt = 0; attempt < 2000; ++attempt) {
    std::string damaged = bytes;
    const size_t offset = random() % kEdge;
    damaged[attempt % 2 == 0 ? offset : bytes.size() - 1 - offset] = static_cast<char>(random());
    try {
      ParseContext(damaged);
    } catch (const Error& error) {
      EXPECT_NE(error.type(), ErrorType::kFatal) << error.what();
      ++refused;
    }
  }
  EXPECT_GT(refused, 500);
}

}  // namespace
}  // namespace shakedown
