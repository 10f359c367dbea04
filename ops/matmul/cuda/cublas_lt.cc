#include "ops/matmul/cuda/cublas_lt.h"

#include <cublasLt.h>
#include <fmt/ranges.h>
#include <algorithm>
#include <bit>

#include "runtime/cuda/autotuner.h"

namespace shakedown::cuda {
namespace {

constexpr int kMostTimed = 8;

void CheckCublas(cublasStatus_t status, std::string_view doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const ErrorType type =
      status == CUBLAS_STATUS_ALLOC_FAILED    ? ErrorType::kResourceExhausted
      : status == CUBLAS_STATUS_NOT_SUPPORTED ? ErrorType::kUnimplemented
      : status == CUBLAS_STATUS_NOT_INITIALIZED || status == CUBLAS_STATUS_ARCH_MISMATCH
          ? ErrorType::kUnavailable
          : ErrorType::kExternal;
  Fail(type, "cuBLASLt failed while {}: {} ({})", doing, cublasLtGetStatusString(status),
       cublasLtGetStatusName(status));
}

// `set` is one of the SetAttribute functions, which check only a value's size.
template <typename T, typename Setter, typename Object, typename Attribute>
void Set(Setter set, const Object& object, Attribute attribute, std::type_identity_t<T> value) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression): some attributes are pointers.
  CheckCublas(set(object.get(), attribute, &value, sizeof(T)), "describing a matmul");
}

struct LtHandle {
  explicit LtHandle(Gpu& /*gpu*/) {
    cublasLtHandle_t created = nullptr;
    CheckCublas(cublasLtCreate(&created), "starting");
    handle.reset(created);
  }

  Owned<cublasLtHandle_t, cublasLtDestroy> handle;
};

cublasLtEpilogue_t EpilogueOf(const LtMatmul& matmul) {
  if (matmul.bias == nullptr) return CUBLASLT_EPILOGUE_DEFAULT;
  if (!matmul.gelu) return CUBLASLT_EPILOGUE_BIAS;
  return matmul.gelu_input == nullptr ? CUBLASLT_EPILOGUE_GELU_BIAS
                                      : CUBLASLT_EPILOGUE_GELU_AUX_BIAS;
}

// A matmul with its descriptors.
class Described {
 public:
  Described(Gpu& gpu, LtMatmul matmul)
      : gpu_(gpu),
        handle_(gpu.Shared<LtHandle>().handle.get()),
        matmul_(std::move(matmul)),
        tf32_(gpu.options().tf32 && matmul_.dtype == DType::kFloat32),
        a_(LayoutOf(matmul_.a, matmul_.dtype)),
        b_(LayoutOf(matmul_.b, matmul_.dtype)),
        d_(LayoutOf(matmul_.d, matmul_.result_dtype)) {
    cublasLtMatmulDesc_t created = nullptr;
    CheckCublas(
        cublasLtMatmulDescCreate(
            &created, tf32_ ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F),
        "describing a matmul");
    operation_.reset(created);
    const auto set = cublasLtMatmulDescSetAttribute;
    const auto operation = [](const LtMatmul::Layout& layout) {
      return layout.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    };
    Set<int32_t>(set, operation_, CUBLASLT_MATMUL_DESC_TRANSA, operation(matmul_.a));
    Set<int32_t>(set, operation_, CUBLASLT_MATMUL_DESC_TRANSB, operation(matmul_.b));
    Set<uint32_t>(set, operation_, CUBLASLT_MATMUL_DESC_EPILOGUE, EpilogueOf(matmul_));
    if (matmul_.bias != nullptr) {
      Set<void*>(set, operation_, CUBLASLT_MATMUL_DESC_BIAS_POINTER, matmul_.bias);
    }
    if (matmul_.gelu_input != nullptr) {
      Set<void*>(set, operation_, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, matmul_.gelu_input);
      Set<int64_t>(set, operation_, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, matmul_.d.rows);
    }
  }

  // Best first, by the library's guess. The list is the same whenever Key() is.
  std::vector<cublasLtMatmulAlgo_t> Algorithms() const {
    cublasLtMatmulPreference_t created = nullptr;
    CheckCublas(cublasLtMatmulPreferenceCreate(&created), "describing a matmul");
    const Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preferences(created);
    const auto set = cublasLtMatmulPreferenceSetAttribute;
    const auto [a, b, d] = Alignments();
    Set<uint64_t>(set, preferences, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                  matmul_.workspace.size());
    // The other schemes round each partial sum of split-K to the output's type.
    Set<uint32_t>(set, preferences, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                  CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    Set<uint32_t>(set, preferences, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, a);
    Set<uint32_t>(set, preferences, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, b);
    Set<uint32_t>(set, preferences, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, d);
    Set<uint32_t>(set, preferences, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, d);

    std::array<cublasLtMatmulHeuristicResult_t, kMostTimed> results{};
    int count = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(handle_, operation_.get(), a_.get(), b_.get(), d_.get(),
                                       d_.get(), created, kMostTimed, results.data(), &count);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return {};
    CheckCublas(status, "looking for an algorithm");
    std::vector<cublasLtMatmulAlgo_t> algorithms;
    for (const auto& result : std::span(results).first(count)) {
      if (result.state == CUBLAS_STATUS_SUCCESS) algorithms.push_back(result.algo);
    }
    return algorithms;
  }

  std::string Key() const {
    const auto text = [](const LtMatmul::Layout& layout) {
      return fmt::format("{}x{}{}/{}", layout.rows, layout.columns, layout.transposed ? "T" : "",
                         layout.batch_stride);
    };
    return fmt::format(
        "cuBLASLt {} {} {} {} to {}{} batch {} epilogue {} aligned {} within {} bytes{}",
        CublasVersion(), Name(matmul_.dtype), text(matmul_.a), text(matmul_.b),
        Name(matmul_.result_dtype), matmul_.calls[0].c != nullptr ? " plus C" : "", matmul_.batch,
        static_cast<int>(EpilogueOf(matmul_)), fmt::join(Alignments(), ","),
        matmul_.workspace.size(), tf32_ ? " with TF32" : "");
  }

  // Alpha and beta are constants, so a captured graph's copies of them never go stale.
  void Run(const cublasLtMatmulAlgo_t& algorithm) const {
    for (const LtMatmul::Operands& call : matmul_.calls) {
      const float beta = call.c != nullptr ? 1 : 0;
      CheckCublas(cublasLtMatmul(handle_, operation_.get(), &matmul_.alpha, call.a, a_.get(),
                                 call.b, b_.get(), &beta, call.c != nullptr ? call.c : call.d,
                                 d_.get(), call.d, d_.get(), &algorithm, matmul_.workspace.data(),
                                 matmul_.workspace.size(), gpu_.stream()),
                  "launching a matmul");
    }
  }

 private:
  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  Layout LayoutOf(const LtMatmul::Layout& matrix, DType dtype) const {
    const cudaDataType type = dtype == DType::kFloat32   ? CUDA_R_32F
                              : dtype == DType::kFloat16 ? CUDA_R_16F
                                                         : CUDA_R_16BF;
    cublasLtMatrixLayout_t created = nullptr;
    CheckCublas(
        cublasLtMatrixLayoutCreate(&created, type, matrix.rows, matrix.columns, matrix.rows),
        "describing a matrix");
    Layout layout(created);
    if (matmul_.batch > 1) {
      const auto set = cublasLtMatrixLayoutSetAttribute;
      Set<int32_t>(set, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                   static_cast<int32_t>(matmul_.batch));
      Set<int64_t>(set, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
    }
    return layout;
  }

  // The alignment of every matrix of A, B and D. Unless told, the heuristic assumes 256 bytes.
  std::array<uint32_t, 3> Alignments() const {
    const auto of = [&](std::byte* LtMatmul::Operands::*operand, const LtMatmul::Layout& layout) {
      uint64_t bits = kArenaAlignment | layout.batch_stride * SizeOf(matmul_.dtype);
      for (const auto& call : matmul_.calls) bits |= reinterpret_cast<uintptr_t>(call.*operand);
      return uint32_t{1} << std::countr_zero(bits);
    };
    return {of(&LtMatmul::Operands::a, matmul_.a), of(&LtMatmul::Operands::b, matmul_.b),
            of(&LtMatmul::Operands::d, matmul_.d)};
  }

  Gpu& gpu_;
  cublasLtHandle_t handle_;
  LtMatmul matmul_;
  bool tf32_;
  Layout a_;
  Layout b_;
  Layout d_;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation_;
};

}  // namespace

std::string KeyOf(Gpu& gpu, const LtMatmul& matmul) { return Described(gpu, matmul).Key(); }

Launch BindLtMatmul(const LtMatmul& matmul, std::span<const Binding> ops) {
  Gpu& gpu = Gpu::Of(ops[0]);
  const auto sizes = {matmul.a.rows, matmul.a.columns, matmul.b.rows, matmul.b.columns,
                      matmul.batch};
  if (std::max(sizes) > INT32_MAX) return {};
  const auto described = std::make_shared<const Described>(gpu, matmul);
  std::vector<Autotuner::Candidate> candidates;
  for (const cublasLtMatmulAlgo_t& algorithm : described->Algorithms()) {
    candidates.push_back({fmt::format("suggestion {}", candidates.size()),
                          [described, algorithm] { described->Run(algorithm); }});
  }
  if (candidates.empty()) return {};
  if (!ops[0].tunes()) return candidates[0].launch;
  return candidates[gpu.Shared<Autotuner>().Choose(described->Key(), candidates, ops)].launch;
}

std::string CublasVersion() {
  const size_t version = cublasLtGetVersion();
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace shakedown::cuda
