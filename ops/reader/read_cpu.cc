#include "dataloader/batch_queue.h"
#include "ops/reader/family.h"
#include "ops/reader/read.h"
#include "runtime/cpu/cpu_device.h"

namespace shakedown {
namespace {

Launch BindRead(const Binding& op) {
  struct Field {
    std::byte* to;
    int64_t offset;
    int64_t bytes;
  };
  auto& queue = op.resources().Get<BatchQueue>(kReaderQueue);
  std::vector<Field> fields(op.Count("Out"));
  for (int i = 0; i < op.Count("Out"); ++i) {
    fields[i] = {op.Data<std::byte>("Out", i), queue.dataset().FieldOffset(i),
                 op.Type("Out", i).bytes()};
  }
  return [&queue, fields] {
    const std::byte* const batch = queue.Front();
    for (const Field& field : fields) ParallelCopy(field.to, batch + field.offset, field.bytes);
    queue.Pop();
  };
}

}  // namespace

void AddReadCpu(KernelRegistry& kernels) { kernels.Add("read", {BindRead}); }

}  // namespace shakedown
