#include <algorithm>

#include "dataloader/npy.h"
#include "tests/support/assertions.h"
#include "tests/support/runner.h"

namespace shakedown {
namespace {

template <typename T>
std::string BytesOf(std::initializer_list<T> numbers, bool big_endian = false) {
  std::string bytes;
  for (const T number : numbers) {
    std::string one(reinterpret_cast<const char*>(&number), sizeof number);
    if (big_endian) std::ranges::reverse(one);
    bytes += one;
  }
  return bytes;
}

class Npy : public testing::Test {
 protected:
  NpyFile Open(const std::string& bytes) const {
    WriteFileAtomically(folder_.path() / "a.npy", bytes);
    return NpyFile(folder_.path() / "a.npy");
  }

  static std::string File(const char* descr, const char* order, const char* shape,
                          const std::string& data, char version = 1) {
    const std::string header =
        fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': {}, }}\n", descr, order, shape);
    const std::string length =
        BytesOf<uint32_t>({static_cast<uint32_t>(header.size())}).substr(0, version == 1 ? 2 : 4);
    return "\x93NUMPY" + std::string{version, 0} + length + header + data;
  }

 private:
  ScratchFolder folder_;
};

TEST_F(Npy, EveryWayToSaveAnArrayReadsTheSame) {
  for (const std::string& file : {
           SerializeNpy(Floats({2, 3}, {1, 2, 3, 4, 5, -6})),
           File("<f8", "False", "(2, 3)", BytesOf<double>({1, 2, 3, 4, 5, -6}), 2),
           File(">f4", "False", "(2, 3)", BytesOf<float>({1, 2, 3, 4, 5, -6}, true), 3),
           File("<f4", "True", "(2, 3)", BytesOf<float>({1, 4, 2, 5, 3, -6})),
           File("<f2", "False", "(2, 3)",
                BytesOf<uint16_t>({0x3c00, 0x4000, 0x4200, 0x4400, 0x4500, 0xc600})),
           File(">i4", "True", "(2L, 3L)", BytesOf<int32_t>({1, 4, 2, 5, 3, -6}, true)),
           File("|i1", "False", "(2, 3)", BytesOf<int8_t>({1, 2, 3, 4, 5, -6})),
       }) {
    const NpyFile array = Open(file);
    EXPECT_EQ(array.shape(), (Shape{2, 3}));
    HostTensor rest({DType::kFloat32, {5}});
    array.Read(1, 5, DType::kFloat32, rest.bytes.data());
    EXPECT_EQ(Numbers(rest), (std::vector<double>{2, 3, 4, 5, -6})) << file.substr(10, 60);
  }
}

TEST_F(Npy, ReadsWhatNumPyWrote) {
  const NpyFile array(TestFile("data/pytorch/mlp/x.npy"));
  EXPECT_EQ(array.shape(), (Shape{19, 21}));
  EXPECT_TRUE(ReadFile(TestFile("data/pytorch/mlp/x.npy"))
                  .ends_with(SerializeNpy(array.ReadAll()).substr(128)));
}

TEST_F(Npy, FaultsAreNamed) {
  const std::string whole = File("<i8", "False", "(1,)", BytesOf<int64_t>({int64_t{1} << 40}));
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_ERROR(kInvalidArgument, "a.npy", Open(whole.substr(0, size)));
  }
  HostTensor narrow({DType::kInt32, {1}});
  EXPECT_ERROR(kOutOfRange, "cannot hold",
               Open(whole).Read(0, 1, DType::kInt32, narrow.bytes.data()));
  EXPECT_ERROR(kInvalidArgument, "floating-point",
               Open(SerializeNpy(Floats({}, {1}))).RequireReadableAs(DType::kInt64));
  EXPECT_ERROR(kInvalidArgument, "not plain numbers", Open(File("|O", "False", "(1,)", "pickle")));
  EXPECT_ERROR(kInvalidArgument, ".npz", Open("PK\3\4"));
  EXPECT_ERROR(kResourceExhausted, "limit",
               Open(File("<f4", "False", "(4294967296, 4294967296)", "")));
}

}  // namespace
}  // namespace shakedown
