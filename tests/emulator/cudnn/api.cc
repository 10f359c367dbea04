// The exported functions.

#include <cudnn.h>

#include <cstdio>
#include <string>

#include "tests/emulator/cudnn/descriptor.h"
#include "tests/emulator/cudnn/execute.h"
#include "tests/emulator/cudnn/handle.h"
#include "tests/emulator/cudnn/refusal.h"
#include "tests/emulator/device_work.h"

namespace cudnn = emulator::cudnn;

namespace {

template <typename Body>
cudnnStatus_t Call(const char* function, Body body, const char* detail = "") {
  try {
    if (const auto status = emulator::Enter(function, detail)) {
      throw cudnn::Refusal{static_cast<cudnnStatus_t>(*status), "EMULATOR_FAIL names this call"};
    }
    body();
    return CUDNN_STATUS_SUCCESS;
  } catch (const cudnn::Refusal& refusal) {
    cudnn::LastError() = std::string(function) + ": " + refusal.reason;
    return refusal.status;
  }
}

template <typename T>
T& Result(T* pointer) {
  cudnn::Require(pointer != nullptr, CUDNN_STATUS_BAD_PARAM_NULL_POINTER,
                 "nowhere to put a result");
  return *pointer;
}

void RefuseNativeGraph() {
  throw cudnn::Refusal{CUDNN_STATUS_NOT_SUPPORTED_CUDA_GRAPH_NATIVE_API,
                       "capture a stream instead"};
}

void RefuseLegacy() {
  throw cudnn::Refusal{CUDNN_STATUS_NOT_SUPPORTED, "only the graph API is modelled"};
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the vendor's are camel case.
extern "C" {

size_t cudnnGetVersion() {
  emulator::Enter(__func__);
  return CUDNN_VERSION;
}

size_t cudnnGetCudartVersion() {
  emulator::Enter(__func__);
  return CUDART_VERSION;
}

cudnnStatus_t cudnnGetProperty(libraryPropertyType type, int* value) {
  return Call(__func__, [&] {
    Result(value) = type == MAJOR_VERSION   ? CUDNN_MAJOR
                    : type == MINOR_VERSION ? CUDNN_MINOR
                                            : CUDNN_PATCHLEVEL;
  });
}

const char* cudnnGetErrorString(cudnnStatus_t status) {
  emulator::Enter(__func__);
#define NAME(value) \
  if (status == (value)) return #value
  NAME(CUDNN_STATUS_SUCCESS);
  NAME(CUDNN_STATUS_NOT_INITIALIZED);
  NAME(CUDNN_STATUS_BAD_PARAM);
  NAME(CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
  NAME(CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED);
  NAME(CUDNN_STATUS_BAD_PARAM_DUPLICATED_ENTRIES);
  NAME(CUDNN_STATUS_BAD_PARAM_ATTRIBUTE_TYPE);
  NAME(CUDNN_STATUS_BAD_PARAM_DESCRIPTOR_TYPE);
  NAME(CUDNN_STATUS_NOT_SUPPORTED);
  NAME(CUDNN_STATUS_NOT_SUPPORTED_GRAPH_PATTERN);
  NAME(CUDNN_STATUS_NOT_SUPPORTED_SHAPE);
  NAME(CUDNN_STATUS_NOT_SUPPORTED_DATA_TYPE);
  NAME(CUDNN_STATUS_NOT_SUPPORTED_LAYOUT);
  NAME(CUDNN_STATUS_NOT_SUPPORTED_CUDA_GRAPH_NATIVE_API);
  NAME(CUDNN_STATUS_INTERNAL_ERROR);
  NAME(CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED);
  NAME(CUDNN_STATUS_EXECUTION_FAILED);
  NAME(CUDNN_STATUS_EXECUTION_FAILED_CUDART);
#undef NAME
  return "CUDNN_UNKNOWN_STATUS";
}

void cudnnGetLastErrorString(char* message, size_t max_size) {
  emulator::Enter(__func__);
  if (message != nullptr) std::snprintf(message, max_size, "%s", cudnn::LastError().c_str());
  cudnn::LastError().clear();
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return Call(__func__, [&] {
    cudnnHandle_t& result = Result(handle);
    result = cudnn::CreateHandle();
  });
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return Call(__func__, [&] {
    if (handle != nullptr) cudnn::DestroyHandle(handle);
  });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return Call(__func__, [&] { cudnn::GetHandle(handle).stream = stream; });
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* stream) {
  return Call(__func__, [&] { Result(stream) = cudnn::GetHandle(handle).stream; });
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* descriptor) {
  return Call(__func__, [&] {
    cudnnBackendDescriptor_t& result = Result(descriptor);
    result = cudnn::CreateDescriptor(type);
  });
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  return Call(__func__, [&] { cudnn::DestroyDescriptor(descriptor); });
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* elements) {
  return Call(__func__, [&] {
    cudnn::SetAttribute(cudnn::GetDescriptor(descriptor), name, type, count, elements);
  });
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t capacity,
                                       int64_t* count, void* elements) {
  return Call(__func__, [&] {
    cudnn::GetAttribute(cudnn::GetDescriptor(descriptor), name, type, capacity, count, elements);
  });
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  return Call(__func__, [&] { cudnn::Finalize(cudnn::GetDescriptor(descriptor)); });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t pack) {
  return Call(
      __func__, [&] { cudnn::Execute(handle, plan, pack); }, cudnn::PlanKind(plan));
}

cudnnStatus_t cudnnBackendPopulateCudaGraph(cudnnHandle_t, cudnnBackendDescriptor_t,
                                            cudnnBackendDescriptor_t, cudaGraph_t) {
  return Call(__func__, RefuseNativeGraph);
}

cudnnStatus_t cudnnBackendUpdateCudaGraph(cudnnHandle_t, cudnnBackendDescriptor_t,
                                          cudnnBackendDescriptor_t, cudaGraph_t) {
  return Call(__func__, RefuseNativeGraph);
}

// The frontend imports these four for reordering int8 filters.
cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t*) {
  return Call(__func__, RefuseLegacy);
}

cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t) {
  return Call(__func__, RefuseLegacy);
}

cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t, cudnnDataType_t,
                                         cudnnTensorFormat_t, int, const int*) {
  return Call(__func__, RefuseLegacy);
}

cudnnStatus_t cudnnReorderFilterAndBias(cudnnHandle_t, cudnnFilterDescriptor_t, cudnnReorderType_t,
                                        const void*, void*, int, const void*, void*) {
  return Call(__func__, RefuseLegacy);
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
