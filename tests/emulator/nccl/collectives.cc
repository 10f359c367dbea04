// The entry points that move data.

#include "tests/emulator/nccl/group.h"

namespace emulator::nccl {

extern "C" {

ncclResult_t ncclAllReduce(const void* send, void* receive, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t handle, cudaStream_t stream) {
  return Submit(handle, {{Kind::kAllReduce, count, type, op}, send, receive, 0, stream});
}

ncclResult_t ncclBroadcast(const void* send, void* receive, size_t count, ncclDataType_t type,
                           int root, ncclComm_t handle, cudaStream_t stream) {
  return Submit(handle, {{Kind::kBroadcast, count, type, 0, root}, send, receive, 0, stream});
}

ncclResult_t ncclReduce(const void* send, void* receive, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t handle, cudaStream_t stream) {
  return Submit(handle, {{Kind::kReduce, count, type, op, root}, send, receive, 0, stream});
}

ncclResult_t ncclAllGather(const void* send, void* receive, size_t count, ncclDataType_t type,
                           ncclComm_t handle, cudaStream_t stream) {
  return Submit(handle, {{Kind::kAllGather, count, type}, send, receive, 0, stream});
}

ncclResult_t ncclReduceScatter(const void* send, void* receive, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t handle, cudaStream_t stream) {
  return Submit(handle, {{Kind::kReduceScatter, count, type, op}, send, receive, 0, stream});
}

ncclResult_t ncclAlltoAll(const void* send, void* receive, size_t count, ncclDataType_t type,
                          ncclComm_t handle, cudaStream_t stream) {
  return Submit(handle, {{Kind::kAlltoAll, count, type}, send, receive, 0, stream});
}

ncclResult_t ncclSend(const void* send, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t handle, cudaStream_t stream) {
  return Submit(handle, {{Kind::kSend, count, type}, send, nullptr, peer, stream});
}

ncclResult_t ncclRecv(void* receive, size_t count, ncclDataType_t type, int peer, ncclComm_t handle,
                      cudaStream_t stream) {
  return Submit(handle, {{Kind::kRecv, count, type}, nullptr, receive, peer, stream});
}

}  // extern "C"

}  // namespace emulator::nccl
