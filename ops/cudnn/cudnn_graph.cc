// The frontend is used only to build a problem's graph from the library's operations. Its calls
// that choose and run engines would hide why an engine failed, and
// build a variant pack at every launch.
#include "ops/cudnn/cudnn_graph.h"

#include <cudnn.h>

#include <cmath>

namespace shakedown::cuda {
namespace {

thread_local cudnnStatus_t last_failure = CUDNN_STATUS_SUCCESS;

cudnnStatus_t Noted(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) last_failure = status;
  return status;
}

}  // namespace
}  // namespace shakedown::cuda

// The frontend turns the library's statuses into text, so they are noted on their way to it.
#define cudnnBackendCreateDescriptor(...) \
  shakedown::cuda::Noted(cudnnBackendCreateDescriptor(__VA_ARGS__))
#define cudnnBackendSetAttribute(...) shakedown::cuda::Noted(cudnnBackendSetAttribute(__VA_ARGS__))
#define cudnnBackendGetAttribute(...) shakedown::cuda::Noted(cudnnBackendGetAttribute(__VA_ARGS__))
#define cudnnBackendFinalize(...) shakedown::cuda::Noted(cudnnBackendFinalize(__VA_ARGS__))
#include <cudnn_frontend.h>

namespace shakedown::cuda {
namespace {

namespace fe = cudnn_frontend;
using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;
using Subgraph = std::shared_ptr<fe::graph::Graph>;

fe::DataType_t TypeOf(DType dtype) {
  switch (dtype) {
    case DType::kFloat32:
      return fe::DataType_t::FLOAT;
    case DType::kFloat16:
      return fe::DataType_t::HALF;
    case DType::kBFloat16:
      return fe::DataType_t::BFLOAT16;
    case DType::kInt32:
      return fe::DataType_t::INT32;
    case DType::kInt64:
      return fe::DataType_t::INT64;
    default:
      Fail(ErrorType::kUnimplemented, "cuDNN is not used for {}", Name(dtype));
  }
}

cudnnStatus_t StatusOf(fe::error_code_t code) {
  switch (code) {
    case fe::error_code_t::OK:
      return CUDNN_STATUS_SUCCESS;
    case fe::error_code_t::GRAPH_NOT_SUPPORTED:
      return CUDNN_STATUS_NOT_SUPPORTED;
    case fe::error_code_t::CUDNN_BACKEND_API_FAILED:
      return last_failure == CUDNN_STATUS_SUCCESS ? CUDNN_STATUS_BAD_PARAM : last_failure;
    default:
      return CUDNN_STATUS_BAD_PARAM;
  }
}

template <typename Number>
Tensor Scalar(Number number) {
  return std::make_shared<fe::graph::Tensor_attributes>(number);
}

fe::graph::Pointwise_attributes Mode(fe::PointwiseMode_t mode) {
  return fe::graph::Pointwise_attributes().set_mode(mode);
}

// It derives from the frontend's graph because the descriptors are protected members.
class GraphBuilder : public fe::graph::Graph {
 public:
  GraphBuilder(CudnnProblem problem, int sm_version) : problem_(std::move(problem)) {
    set_sm_version(sm_version);
    set_io_data_type(TypeOf(problem_.tensors.at(0).dtype));
    set_intermediate_data_type(fe::DataType_t::FLOAT);
    set_compute_data_type(fe::DataType_t::FLOAT);
  }

  fe::error_t Run(cudnnHandle_t handle, const std::string& properties, BuiltGraph& built) {
    if (handle == nullptr) {
      const auto device = std::make_shared<fe::DeviceProperties>();
      if (auto error = device->deserialize({properties.begin(), properties.end()});
          error.is_bad()) {
        return error;
      }
      set_device_properties(device);
    }
    if (problem_.is_attention()) {
      AddAttention();
    } else {
      AddConv();
    }
    if (auto error = validate(); error.is_bad()) return error;
    if (auto error = build_operation_graph(handle); error.is_bad()) return error;
    built.operation_graph = operation_graph->get_raw_desc();
    if (auto error = Prescribe(built); error.is_bad()) return error;
    return ListArguments(built);
  }

 private:
  using enum CudnnProblem::Kind;
  using enum CudnnProblem::ConvTensor;
  using enum CudnnProblem::AttentionTensor;

  // The frontend numbers its own tensors from those that are left.
  static int64_t UidOf(int position) { return position + 1; }

  static int64_t AlignmentOf(int position) {
    return position == kSeed || position == kOffset ? sizeof(int64_t) : kCudnnAlignment;
  }
  bool Has(int score_operand) const { return problem_.score_operands.contains(score_operand); }

  void Describe(fe::graph::Tensor_attributes& attributes, int position) const {
    const CudnnTensor& given =
        Has(position) ? problem_.score_operands.at(position) : problem_.tensors.at(position);
    attributes.set_uid(UidOf(position))
        .set_data_type(TypeOf(given.dtype))
        .set_dim(given.dims)
        .set_stride(given.strides)
        .set_alignment(AlignmentOf(position));
  }

  Tensor In(int position) {
    fe::graph::Tensor_attributes attributes;
    Describe(attributes, position);
    return tensor(attributes);
  }

  void Out(const Tensor& result, int position) const {
    Describe(result->set_output(true), position);
  }

  template <typename Attributes>
  Attributes Window() const {
    Attributes window;
    window.set_pre_padding(problem_.pad_before)
        .set_post_padding(problem_.pad_after)
        .set_stride(problem_.stride)
        .set_dilation(problem_.dilation)
        .set_convolution_mode(fe::ConvolutionMode_t::CROSS_CORRELATION);
    return window;
  }

  void AddConv() {
    if (problem_.kind == kConv) {
      Out(conv_fprop(In(kInput), In(kFilter), Window<fe::graph::Conv_fprop_attributes>()), kOutput);
    } else if (problem_.kind == kConvInputGradient) {
      Out(conv_dgrad(In(kOutput), In(kFilter), Window<fe::graph::Conv_dgrad_attributes>()), kInput);
    } else {
      Out(conv_wgrad(In(kOutput), In(kInput), Window<fe::graph::Conv_wgrad_attributes>()), kFilter);
    }
  }

  bool ModifiesScores() const {
    // The frontend takes no left bound of its own where there are more queries than keys.
    const bool odd_band =
        problem_.hides_whole_rows ||
        (problem_.left_bound && problem_.tensors[kQ].dims[2] > problem_.tensors[kK].dims[2]);
    return odd_band || problem_.softcap != 0 || Has(kMask) || Has(kFirstQuery) || Has(kEndQuery);
  }
  void AddMasks() {
    for (const int position : {kMask, kFirstQuery, kEndQuery}) {
      if (Has(position)) score_operands_[position] = In(position);
    }
  }

  // What both passes have in common.
  template <typename Attributes>
  Attributes AttentionAttributes() {
    Attributes attributes;
    attributes.set_attn_scale(problem_.scale);
    if (problem_.dropout != 0)
      attributes.set_dropout(problem_.dropout, In(CudnnProblem::kSeed), In(CudnnProblem::kOffset));
    if (!ModifiesScores()) {
      if (problem_.left_bound) attributes.set_diagonal_band_left_bound(*problem_.left_bound);
      if (problem_.right_bound) attributes.set_diagonal_band_right_bound(*problem_.right_bound);
      return attributes;
    }
    AddMasks();
    attributes.set_score_mod([this](const Subgraph& graph, Tensor scores) {
      return Modified(graph, std::move(scores));
    });
    return attributes;
  }

  // The frontend allows none of its own masks beside a score modifier, so this applies them all.
  Tensor Modified(const Subgraph& graph, Tensor scores) {
    using enum fe::PointwiseMode_t;
    if (problem_.softcap != 0) {
      tanh_ = graph->pointwise(graph->pointwise(scores, Scalar(problem_.softcap), Mode(DIV)),
                               Mode(TANH_FWD));
      scores = graph->pointwise(tanh_, Scalar(problem_.softcap), Mode(MUL));
    }
    // The engines want the first operand of each of these to be the result of another.
    const auto hide_unless = [&](const Tensor& seen) {
      seen->set_data_type(fe::DataType_t::BOOLEAN);
      scores = graph->pointwise(scores, Scalar(kCudnnHiddenScore), seen, Mode(BINARY_SELECT));
    };
    if (Has(kMask)) {
      const Tensor sum = graph->pointwise(scores, score_operands_.at(kMask), Mode(ADD));
      const Tensor low = graph->pointwise(sum, Scalar(problem_.lowest_masked_score), Mode(CMP_LT));
      // MAX could drop a NaN, so it gives only the scores that are too low.
      const Tensor raised = graph->pointwise(sum, Scalar(problem_.lowest_masked_score), Mode(MAX));
      low->set_data_type(fe::DataType_t::BOOLEAN);
      scores = graph->pointwise(raised, sum, low, Mode(BINARY_SELECT));
      hide_unless(graph->pointwise(sum, Scalar(-INFINITY), Mode(CMP_NEQ)));
    }
    const auto in_integers = [](fe::PointwiseMode_t mode) {
      return Mode(mode).set_compute_data_type(fe::DataType_t::INT32);
    };
    const auto index_along = [&](int64_t axis) {
      Tensor index = graph->pointwise(scores, in_integers(GEN_INDEX).set_axis(axis));
      index->set_data_type(fe::DataType_t::INT32);
      return index;
    };
    const auto compare = [&](const Tensor& x, fe::PointwiseMode_t mode, const Tensor& y) {
      return graph->pointwise(x, y, Mode(mode).set_compute_data_type(fe::DataType_t::BOOLEAN));
    };
    for (const auto& [bound, mode] : {std::pair(kFirstQuery, CMP_GE), {kEndQuery, CMP_LT}}) {
      if (Has(bound)) hide_unless(compare(index_along(2), mode, score_operands_.at(bound)));
    }
    if (!problem_.hides_whole_rows && problem_.left_bound.value_or(1) > 0) {
      return fe::graph::attn::score_modifiers::sliding_window_mask(
          graph, scores, fe::DiagonalAlignment_t::TOP_LEFT, problem_.left_bound,
          problem_.right_bound, 0, 0, nullptr, nullptr);
    }
    // That modifier is for a band around the diagonal, and a whole row of its infinite scores would
    // give NaNs.
    const auto shifted = [&](int64_t axis, int by) {
      Tensor index = graph->pointwise(index_along(axis), Scalar(by), in_integers(ADD));
      index->set_data_type(fe::DataType_t::INT32);
      return index;
    };
    if (problem_.left_bound)
      hide_unless(compare(shifted(3, *problem_.left_bound), CMP_GT, index_along(2)));
    if (problem_.right_bound)
      hide_unless(compare(shifted(2, *problem_.right_bound), CMP_GE, index_along(3)));
    return scores;
  }

  void AddAttention() {
    if (problem_.kind == kAttention) {
      auto attributes = AttentionAttributes<fe::graph::SDPA_attributes>();
      const auto [out, log_sum_exp] =
          sdpa(In(kQ), In(kK), In(kV), attributes.set_generate_stats(true));
      Out(out, kOut);
      Out(log_sum_exp, kLogSumExp);
      return;
    }
    auto attributes = AttentionAttributes<fe::graph::SDPA_backward_attributes>();
    attributes.set_deterministic_algorithm(problem_.deterministic);
    if (problem_.softcap != 0) {
      attributes.set_score_mod_bprop([this](const Subgraph& graph, const Tensor& gradient) {
        // Ampere's engines have no TANH_BWD.
        const auto times_tanh = [&](const Tensor& x) {
          return graph->pointwise(x, tanh_, Mode(fe::PointwiseMode_t::MUL));
        };
        return graph->pointwise(gradient, times_tanh(times_tanh(gradient)),
                                Mode(fe::PointwiseMode_t::SUB));
      });
    }
    const auto [q, k, v] =
        sdpa_backward(In(kQ), In(kK), In(kV), In(kOut), In(kOutGrad), In(kLogSumExp), attributes);
    Out(q, kQGrad);
    Out(k, kKGrad);
    Out(v, kVGrad);
  }

  // On Blackwell, only one configuration makes attention's gradient deterministic.
  fe::error_t Prescribe(BuiltGraph& built) {
    const auto [engine, knobs] = sub_nodes.front()->override_heuristics_query();
    if (engine < 0) return {};
    if (auto error = create_execution_plan(engine, knobs); error.is_bad()) return error;
    // Despite its name, this gives those that are not barred.
    built.prescribed_engine = plans.get_barred_engine_configs().at(0)->get_backend_descriptor();
    return {};
  }

  fe::error_t ListArguments(BuiltGraph& built) {
    // Each is what to do with it before a launch, its offset, and its contents.
    std::unordered_map<int64_t, std::tuple<int64_t, int64_t, std::vector<float>>> scratch;
    constexpr int64_t kDoNothing = 2;
    int64_t end = 0;
    if (auto error = collect_tensors_in_workspace_subtree(scratch, end); error.is_bad()) {
      return error;
    }
    built.scratch_bytes = get_fe_workspace_size_subtree();

    if (auto error = prepare_variant_pack_template(); error.is_bad()) return error;
    for (size_t i = 0; i < varpack_template.all_uids.size(); ++i) {
      BuiltGraph::Argument argument{.uid = varpack_template.all_uids[i],
                                    .scalar = varpack_template.template_ptrs[i]};
      if (const auto found = scratch.find(argument.uid); found != scratch.end()) {
        // Before 9.16, some attention gradients need lengths copied from the host at each launch.
        if (std::get<0>(found->second) != kDoNothing) {
          return {fe::error_code_t::GRAPH_NOT_SUPPORTED, "its scratch memory has to be filled"};
        }
        argument.scratch_offset = std::get<1>(found->second);
      } else if (argument.scalar == nullptr) {
        argument.tensor = static_cast<int>(argument.uid - UidOf(0));
        argument.alignment = AlignmentOf(argument.tensor);
      }
      built.arguments.push_back(argument);
    }
    return {};
  }

  CudnnProblem problem_;
  std::map<int, Tensor> score_operands_;
  // Of the scores, under a cap.
  Tensor tanh_;
};

}  // namespace

BuiltGraph BuildGraph(const CudnnProblem& problem, void* handle, int sm_version,
                      const std::string& properties) {
  last_failure = CUDNN_STATUS_SUCCESS;
  const auto builder = std::make_shared<GraphBuilder>(problem, sm_version);
  BuiltGraph built{.owner = builder};
  try {
    const fe::error_t error = builder->Run(static_cast<cudnnHandle_t>(handle), properties, built);
    built.status = StatusOf(error.code);
    built.message = error.err_msg;
  } catch (const fe::cudnnException& error) {
    built.status = error.error_status;
    built.message = error.what();
  }
  return built;
}

}  // namespace shakedown::cuda
