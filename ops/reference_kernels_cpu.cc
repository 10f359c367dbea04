#include <algorithm>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "ops/common/convert.h"
#include "ops/reference_kernel_list.h"
#include "ops/reference_kernels.h"
#include "runtime/parallel.h"

namespace shakedown {
namespace {

// Runs reference kernels on the CPU.
struct OnCpu {
  struct Tensor {
    Tensor(const Binding& op, std::string_view slot, int index)
        : data(op.Data<std::byte>(slot, index)),
          dtype(op.Has(slot) ? op.Type(slot, index).dtype : DType::kFloat32) {}

    template <typename Number>
    Number Get(int64_t index) const {
      const auto get = [&]<typename T>(T) {
        return ConvertNumber<Number>(reinterpret_cast<const T*>(data)[index]);
      };
      return dtype == DType::kFloat32 ? get(float{}) : VisitDType(dtype, get);
    }

    template <typename Number>
    void Set(int64_t index, Number number) const {
      const auto set = [&]<typename T>(T) {
        reinterpret_cast<T*>(data)[index] = ConvertNumber<T>(number);
      };
      dtype == DType::kFloat32 ? set(float{}) : VisitDType(dtype, set);
    }

    std::byte* data;
    DType dtype;
  };

  // A reference kernel cannot throw, so it reports a bad index to its member `fault` and carries
  // on.
  class IndexFault {
   public:
    IndexFault(const Binding& op, std::string_view slot) : name_(op.NameOf(slot)) {}

    void Report(int64_t element, int64_t index) const {
      const std::lock_guard lock(first_->mutex);
      if (!first_->found || element < first_->found->first) first_->found = {element, index};
    }
    void ThrowIfReported() const {
      if (const auto found = std::exchange(first_->found, {})) {
        throw IndexError(name_, found->first, found->second);
      }
    }

   private:
    struct First {
      std::mutex mutex;
      std::optional<std::pair<int64_t, int64_t>> found;
    };

    std::string name_;
    std::shared_ptr<First> first_ = std::make_shared<First>();
  };

  // Of `count` elements from each of two fp32 tensors.
  static double Dot(const Tensor& a, int64_t a_first, const Tensor& b, int64_t b_first,
                    int64_t count) {
    const float* const x = reinterpret_cast<const float*>(a.data) + a_first;
    const float* const y = reinterpret_cast<const float*>(b.data) + b_first;
    float total = 0;
#pragma omp simd reduction(+ : total)
    for (int64_t i = 0; i < count; ++i) total += x[i] * y[i];
    return total;
  }

  static bool Takes(const OpView& op) { return AllNative(op); }

  template <typename Body>
  static Launch Bind(const OpView& op, const Body& body) {
    const auto work = static_cast<int64_t>(4 * CostOf(op).flops) / body.items;
    return [body, grain = GrainFor(std::max<int64_t>(work, 1))] {
      ParallelFor(body.items, grain, [&](int64_t begin, int64_t end) {
        for (int64_t item = begin; item < end; ++item) body(item);
      });
      if constexpr (requires { body.fault; }) body.fault.ThrowIfReported();
    };
  }
};

}  // namespace

void AddReferenceKernelsCpu(KernelRegistry& kernels) { AddReferenceKernels<OnCpu>(kernels); }

}  // namespace shakedown
