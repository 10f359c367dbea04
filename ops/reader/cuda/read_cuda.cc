#include <cstring>

#include "dataloader/batch_queue.h"
#include "ops/reader/family.h"
#include "ops/reader/read.h"
#include "runtime/cuda/gpu.h"

namespace shakedown::cuda {
namespace {

constexpr int kBuffers = 2;

// Each field starts on a boundary, so that copies move whole words.
int64_t OffsetOf(const OpView& op, int field) {
  int64_t offset = 0;
  for (int i = 0; i < field; ++i) offset += RoundUp(op.Type("Out", i).bytes(), kArenaAlignment);
  return offset;
}

int64_t BatchBytes(const OpView& op) { return OffsetOf(op, op.Count("Out")); }

// A batch goes from the queue to pinned memory, on the copy stream to the op's storage while the
// step before it still runs, and from there to the outputs, whose addresses the graph has.
class Upload {
 public:
  explicit Upload(const Binding& op)
      : gpu_(Gpu::Of(op)),
        queue_(op.resources().Get<BatchQueue>(kReaderQueue)),
        bytes_(BatchBytes(op)) {
    for (int i = 0; i < op.Count("Out"); ++i) {
      fields_.push_back({queue_.dataset().FieldOffset(i), OffsetOf(op, i),
                         op.Type("Out", i).bytes(), op.Data<std::byte>("Out", i)});
    }
    for (int i = 0; i < kBuffers; ++i) {
      buffers_[i].pinned = gpu_.AllocatePinned(bytes_);
      buffers_[i].staged = op.storage() + i * bytes_;
      std::memset(buffers_[i].pinned, 0, bytes_);
    }
  }

  void Next() {
    const Buffer& buffer = buffers_[batches_++ % kBuffers];
    gpu_.WaitFor(buffer.arrived);
    const std::byte* const batch = queue_.Front();
    for (const Field& field : fields_) {
      std::memcpy(buffer.pinned + field.offset, batch + field.queue_offset, field.bytes);
    }
    queue_.Pop();

    const auto check = [](cudaError_t status) { Check(status, "uploading a batch"); };
    cudaStream_t copy = gpu_.stream(Stream::kCopy);
    cudaStream_t compute = gpu_.stream();
    check(cudaStreamWaitEvent(copy, buffer.consumed.get()));
    check(cudaMemcpyAsync(buffer.staged, buffer.pinned, bytes_, cudaMemcpyHostToDevice, copy));
    check(cudaEventRecord(buffer.arrived.get(), copy));
    check(cudaStreamWaitEvent(compute, buffer.arrived.get()));
    for (const Field& field : fields_) {
      check(cudaMemcpyAsync(field.to, buffer.staged + field.offset, field.bytes,
                            cudaMemcpyDeviceToDevice, compute));
    }
    check(cudaEventRecord(buffer.consumed.get(), compute));
  }

 private:
  struct Field {
    int64_t queue_offset;
    int64_t offset;
    int64_t bytes;
    std::byte* to;
  };
  struct Buffer {
    std::byte* pinned = nullptr;
    std::byte* staged = nullptr;
    Event arrived = MakeEvent();
    Event consumed = MakeEvent();
  };

  Gpu& gpu_;
  BatchQueue& queue_;
  int64_t bytes_;
  std::vector<Field> fields_;
  std::array<Buffer, kBuffers> buffers_;
  int64_t batches_ = 0;
};

Launch BindRead(const Binding& op) {
  return [upload = std::make_shared<Upload>(op)] { upload->Next(); };
}

}  // namespace

void AddRead(KernelRegistry& kernels) {
  kernels.Add("read", {.bind = BindRead,
                       .storage = [](const OpView& op) { return kBuffers * BatchBytes(op); },
                       .needs_host = true});
}

}  // namespace shakedown::cuda
