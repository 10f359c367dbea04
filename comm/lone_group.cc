#include "comm/lone_group.h"

namespace shakedown {
namespace {

class LoneGroup : public ProcessGroup {
 public:
  LoneGroup(int index, int size, Device& device) : index_(index), size_(size), device_(device) {}

  int index() const override { return index_; }
  int size() const override { return size_; }

  void AllReduce(const void* in, void* out, int64_t count, DType dtype,
                 Reduction /*reduction*/) override {
    Copy(out, 0, in, 0, count * SizeOf(dtype));
  }
  void Reduce(const void* in, void* out, int64_t count, DType dtype, int root) override {
    if (root == index_) Copy(out, 0, in, 0, count * SizeOf(dtype));
  }
  void Broadcast(const void* in, void* out, int64_t bytes, int /*root*/) override {
    Copy(out, 0, in, 0, bytes);
  }
  void AllGather(const void* in, void* out, int64_t bytes) override {
    for (int member = 0; member < size_; ++member) Copy(out, member, in, 0, bytes);
  }
  void ReduceScatter(const void* in, void* out, int64_t count, DType dtype) override {
    Copy(out, 0, in, index_, count * SizeOf(dtype));
  }
  void AllToAll(const void* in, void* out, int64_t bytes) override {
    Copy(out, 0, in, 0, bytes * size_);
  }
  void SendReceive(int /*to*/, Messages /*sent*/, int /*from*/, Messages received) override {
    for (const auto message : received) device_.BindZero(message.data(), std::ssize(message))();
  }
  void Barrier() override {}

 private:
  void Copy(void* to, int to_part, const void* from, int from_part, int64_t bytes) {
    device_.BindCopy(static_cast<std::byte*>(to) + to_part * bytes,
                     static_cast<const std::byte*>(from) + from_part * bytes, bytes)();
  }

  int index_;
  int size_;
  Device& device_;
};

}  // namespace

std::unique_ptr<ProcessGroup> MakeLoneGroup(int index, int size, Device& device) {
  return std::make_unique<LoneGroup>(index, size, device);
}

}  // namespace shakedown
