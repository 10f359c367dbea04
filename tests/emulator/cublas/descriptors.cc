#include <bit>
#include <cstring>
#include <memory>
#include <mutex>
#include <utility>

#include "tests/emulator/cublas/objects.h"
#include "tests/emulator/device_work.h"

namespace emulator::cublas {
namespace {

static_assert(std::endian::native == std::endian::little, "attributes are a value's first bytes");

struct Descriptor {
  Kind kind;
  Attributes attributes;
};

struct DescriptorRegistry {
  std::mutex mutex;
  std::map<const void*, std::unique_ptr<Descriptor>> live;
};

// Never destroyed, since a caller's static objects may outlive this library's.
DescriptorRegistry& Descriptors() {
  static auto* const registry = new DescriptorRegistry;
  return *registry;
}

Attributes* FindMutable(const void* descriptor, Kind kind) {
  if (descriptor == nullptr) return nullptr;
  const std::lock_guard lock(Descriptors().mutex);
  const auto found = Descriptors().live.find(descriptor);
  if (found == Descriptors().live.end() || found->second->kind != kind) {
    Violation("cuBLASLt was given a descriptor that is destroyed or of another kind");
  }
  return &found->second->attributes;
}

template <typename Opaque>
cublasStatus_t Create(const char* function, Opaque** result, Kind kind, Attributes attributes) {
  if (const auto status = Injected(function)) return *status;
  if (result == nullptr) return CUBLAS_STATUS_INVALID_VALUE;
  auto descriptor = std::make_unique<Descriptor>(Descriptor{kind, std::move(attributes)});
  *result = reinterpret_cast<Opaque*>(descriptor.get());
  const std::lock_guard lock(Descriptors().mutex);
  Descriptors().live[*result] = std::move(descriptor);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t Destroy(const char* function, const void* descriptor, Kind kind) {
  if (const auto status = Injected(function)) return *status;
  if (Find(descriptor, kind) != nullptr) {
    const std::lock_guard lock(Descriptors().mutex);
    Descriptors().live.erase(descriptor);
  }
  return CUBLAS_STATUS_SUCCESS;
}

Attribute* FindAttribute(const void* descriptor, Kind kind, int name) {
  Attributes* const attributes = FindMutable(descriptor, kind);
  return attributes != nullptr && attributes->contains(name) ? &attributes->at(name) : nullptr;
}

cublasStatus_t Set(const char* function, const void* descriptor, Kind kind, int name,
                   const void* data, size_t size) {
  if (const auto status = Injected(function)) return *status;
  Attribute* const attribute = FindAttribute(descriptor, kind, name);
  if (attribute == nullptr || data == nullptr || size != attribute->size) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  attribute->value = 0;
  std::memcpy(&attribute->value, data, size);
  if (size == sizeof(int32_t)) attribute->value = static_cast<int32_t>(attribute->value);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t Get(const char* function, const void* descriptor, Kind kind, int name, void* data,
                   size_t size, size_t* written) {
  if (const auto status = Injected(function)) return *status;
  const Attribute* const attribute = FindAttribute(descriptor, kind, name);
  if (attribute == nullptr ||
      (size == 0 ? written == nullptr : data == nullptr || size != attribute->size)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  if (size != 0) std::memcpy(data, &attribute->value, size);
  if (written != nullptr) *written = attribute->size;
  return CUBLAS_STATUS_SUCCESS;
}

Attributes OperationDefaults(cublasComputeType_t compute, cudaDataType_t scale) {
  return {{CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, {4, compute}},
          {CUBLASLT_MATMUL_DESC_SCALE_TYPE, {4, scale}},
          {CUBLASLT_MATMUL_DESC_POINTER_MODE, {4, CUBLASLT_POINTER_MODE_HOST}},
          {CUBLASLT_MATMUL_DESC_TRANSA, {4, CUBLAS_OP_N}},
          {CUBLASLT_MATMUL_DESC_TRANSB, {4, CUBLAS_OP_N}},
          {CUBLASLT_MATMUL_DESC_TRANSC, {4, CUBLAS_OP_N}},
          {CUBLASLT_MATMUL_DESC_FILL_MODE, {4, CUBLAS_FILL_MODE_FULL}},
          {CUBLASLT_MATMUL_DESC_EPILOGUE, {4, CUBLASLT_EPILOGUE_DEFAULT}},
          {CUBLASLT_MATMUL_DESC_BIAS_POINTER, {8}},
          {CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE, {8}},
          {CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, {4, -1}},
          {CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, {8}},
          {CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, {8}},
          {CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_BATCH_STRIDE, {8}},
          {CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_DATA_TYPE, {4, -1}},
          {CUBLASLT_MATMUL_DESC_ALPHA_VECTOR_BATCH_STRIDE, {8}},
          {CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, {4}},
          {CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, {8}},
          {CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, {8}},
          {CUBLASLT_MATMUL_DESC_C_SCALE_POINTER, {8}},
          {CUBLASLT_MATMUL_DESC_D_SCALE_POINTER, {8}},
          {CUBLASLT_MATMUL_DESC_D_OUT_SCALE_POINTER, {8}},
          {CUBLASLT_MATMUL_DESC_AMAX_D_POINTER, {8}},
          {CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_SCALE_POINTER, {8}},
          {CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_AMAX_POINTER, {8}},
          {CUBLASLT_MATMUL_DESC_FAST_ACCUM, {1}},
          {CUBLASLT_MATMUL_DESC_A_SCALE_MODE, {4}},
          {CUBLASLT_MATMUL_DESC_B_SCALE_MODE, {4}},
          {CUBLASLT_MATMUL_DESC_C_SCALE_MODE, {4}},
          {CUBLASLT_MATMUL_DESC_D_SCALE_MODE, {4}},
          {CUBLASLT_MATMUL_DESC_D_OUT_SCALE_MODE, {4}},
          {CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_SCALE_MODE, {4}}};
}

}  // namespace

const Attributes* Find(const void* descriptor, Kind kind) { return FindMutable(descriptor, kind); }

extern "C" {

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation,
                                        cublasComputeType_t compute, cudaDataType_t scale) {
  return Create(__func__, operation, Kind::kOperation, OperationDefaults(compute, scale));
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return Destroy(__func__, operation, Kind::kOperation);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t name, const void* data,
                                              size_t size) {
  return Set(__func__, operation, Kind::kOperation, name, data, size);
}

cublasStatus_t cublasLtMatmulDescGetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t name, void* data,
                                              size_t size, size_t* written) {
  return Get(__func__, operation, Kind::kOperation, name, data, size, written);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t cols, int64_t ld) {
  return Create(__func__, layout, Kind::kLayout,
                {{CUBLASLT_MATRIX_LAYOUT_TYPE, {4, type}},
                 {CUBLASLT_MATRIX_LAYOUT_ORDER, {4, CUBLASLT_ORDER_COL}},
                 {CUBLASLT_MATRIX_LAYOUT_ROWS, {8, static_cast<int64_t>(rows)}},
                 {CUBLASLT_MATRIX_LAYOUT_COLS, {8, static_cast<int64_t>(cols)}},
                 {CUBLASLT_MATRIX_LAYOUT_LD, {8, ld}},
                 {CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, {4, 1}},
                 {CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, {8}},
                 {CUBLASLT_MATRIX_LAYOUT_PLANE_OFFSET, {8}},
                 {CUBLASLT_MATRIX_LAYOUT_BATCH_MODE, {4, CUBLASLT_BATCH_MODE_STRIDED}}});
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return Destroy(__func__, layout, Kind::kLayout);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t name,
                                                const void* data, size_t size) {
  return Set(__func__, layout, Kind::kLayout, name, data, size);
}

cublasStatus_t cublasLtMatrixLayoutGetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t name, void* data,
                                                size_t size, size_t* written) {
  return Get(__func__, layout, Kind::kLayout, name, data, size, written);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return Create(__func__, preference, Kind::kPreference,
                {{CUBLASLT_MATMUL_PREF_SEARCH_MODE, {4, CUBLASLT_SEARCH_BEST_FIT}},
                 {CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, {8}},
                 {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, {4, CUBLASLT_REDUCTION_SCHEME_MASK}},
                 {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, {4, 256}},
                 {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, {4, 256}},
                 {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, {4, 256}},
                 {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, {4, 256}},
                 {CUBLASLT_MATMUL_PREF_MAX_WAVES_COUNT, {4}},
                 {CUBLASLT_MATMUL_PREF_IMPL_MASK, {8, -1}}});
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return Destroy(__func__, preference, Kind::kPreference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void* data, size_t size) {
  return Set(__func__, preference, Kind::kPreference, name, data, size);
}

cublasStatus_t cublasLtMatmulPreferenceGetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    void* data, size_t size, size_t* written) {
  return Get(__func__, preference, Kind::kPreference, name, data, size, written);
}

}  // extern "C"

}  // namespace emulator::cublas
