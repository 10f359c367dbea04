// Reads tensors and operations out of their descriptors, checking shapes and types.

#include <algorithm>
#include <bit>
#include <string>

#include "tests/emulator/cudnn/descriptor.h"
#include "tests/emulator/cudnn/graph.h"
#include "tests/emulator/cudnn/kernels.h"
#include "tests/emulator/cudnn/refusal.h"

namespace emulator::cudnn {
namespace {

using Name = Descriptor::Name;

void RequireShape(bool condition, const std::string& reason) {
  Require(condition, CUDNN_STATUS_BAD_PARAM, reason);
}

// Skips optional attributes that are not set.
std::vector<Tensor> ReadTensors(const Descriptor& descriptor, std::initializer_list<Name> names) {
  std::vector<Tensor> tensors;
  for (const Name name : names) {
    if (descriptor.Has(name)) tensors.push_back(ReadTensor(descriptor.Child(name)));
  }
  return tensors;
}

void RequireNoScaling(const Descriptor& descriptor, Name name, float neutral) {
  Require(descriptor.Value(name, neutral) == neutral, CUDNN_STATUS_NOT_SUPPORTED,
          "scaling by alpha or beta is not modelled");
}

void CheckConvolution(const Convolution& c) {
  const size_t rank = c.stride.size() + 2;
  RequireShape(c.x.size() == rank && c.w.size() == rank && c.y.size() == rank,
               "a convolution's tensors need two more dimensions than it has spatial ones");
  RequireShape(c.x[0] == c.y[0], "a convolution's batch sizes differ");
  RequireShape(c.w[0] == c.y[1] && c.x[1] % c.w[1] == 0 && c.w[0] % (c.x[1] / c.w[1]) == 0,
               "a convolution's channels do not match");
  for (size_t i = 0; i + 2 < rank; ++i) {
    const int64_t padded = c.pre_padding[i] + c.x[i + 2] + c.post_padding[i];
    const int64_t reach = (c.w[i + 2] - 1) * c.dilation[i] + 1;
    RequireShape(padded >= reach && c.y[i + 2] == (padded - reach) / c.stride[i] + 1,
                 "a convolution's output size does not follow from its input");
  }
}

struct ConvolutionNames {
  Name x, w, y, parameters, alpha, beta;
};

Operation ReadConvolution(const Descriptor& descriptor, OpKind kind, ConvolutionNames names) {
  const std::vector<Tensor> tensors = ReadTensors(descriptor, {names.x, names.w, names.y});
  const Tensor &x = tensors[0], &w = tensors[1], &y = tensors[2];
  Operation op = kind == OpKind::kConvForward        ? Operation{kind, {x, w}, {y}}
                 : kind == OpKind::kConvBackwardData ? Operation{kind, {y, w}, {x}}
                                                     : Operation{kind, {x, y}, {w}};
  const Descriptor& parameters = descriptor.Child(names.parameters);
  op.compute_type = parameters.Value<cudnnDataType_t>(CUDNN_ATTR_CONVOLUTION_COMP_TYPE);
  op.convolution = {
      .x = x.dims,
      .w = w.dims,
      .y = y.dims,
      .pre_padding = parameters.List<int64_t>(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
      .post_padding = parameters.List<int64_t>(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS),
      .stride = parameters.List<int64_t>(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
      .dilation = parameters.List<int64_t>(CUDNN_ATTR_CONVOLUTION_DILATIONS),
      .flips_filter = parameters.Value<int>(CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CONVOLUTION};
  CheckConvolution(op.convolution);
  RequireNoScaling(descriptor, names.alpha, 1);
  RequireNoScaling(descriptor, names.beta, 0);
  return op;
}

// Along axis 1 of four, several query heads may share one head of keys and values.
bool Spreads(const Dims& few, const Dims& many, size_t axis) {
  return few[axis] == 1 || few[axis] == many[axis] ||
         (few.size() == 4 && axis == 1 && many[axis] % few[axis] == 0);
}

Operation ReadMatmul(const Descriptor& descriptor) {
  Operation op{OpKind::kMatmul,
               ReadTensors(descriptor,
                           {CUDNN_ATTR_OPERATION_MATMUL_ADESC, CUDNN_ATTR_OPERATION_MATMUL_BDESC}),
               ReadTensors(descriptor, {CUDNN_ATTR_OPERATION_MATMUL_CDESC})};
  op.compute_type = descriptor.Child(CUDNN_ATTR_OPERATION_MATMUL_DESC)
                        .Value<cudnnDataType_t>(CUDNN_ATTR_MATMUL_COMP_TYPE);
  const Dims &a = op.inputs[0].dims, &b = op.inputs[1].dims, &c = op.outputs[0].dims;
  RequireShape(c.size() >= 2 && a.size() == c.size() && b.size() == c.size(),
               "a matmul's ranks differ or are below 2");
  const size_t row = c.size() - 2, column = row + 1;
  RequireShape(a[row] == c[row] && b[column] == c[column] && a[column] == b[row],
               "a matmul's sizes do not match");
  for (size_t axis = 0; axis < row; ++axis) {
    RequireShape(
        Spreads(a, c, axis) && Spreads(b, c, axis) && c[axis] == std::max(a[axis], b[axis]),
        "a matmul's batch dimensions do not match");
  }
  return op;
}

Operation ReadPointwise(const Descriptor& descriptor) {
  Operation op{OpKind::kPointwise,
               ReadTensors(descriptor, {CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                                        CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                        CUDNN_ATTR_OPERATION_POINTWISE_TDESC}),
               ReadTensors(descriptor, {CUDNN_ATTR_OPERATION_POINTWISE_YDESC})};
  const Descriptor& parameters = descriptor.Child(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
  op.compute_type = parameters.Value<cudnnDataType_t>(CUDNN_ATTR_POINTWISE_MATH_PREC);
  op.pointwise = parameters.Value<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE);
  op.axis = parameters.Value<int64_t>(CUDNN_ATTR_POINTWISE_AXIS, -1);
  const size_t arity = PointwiseArity(op.pointwise);
  Require(arity != 0, CUDNN_STATUS_NOT_SUPPORTED,
          "pointwise mode " + std::to_string(op.pointwise) + " is not modelled");
  Require(op.inputs.size() == arity &&
              descriptor.Has(CUDNN_ATTR_OPERATION_POINTWISE_BDESC) == (arity > 1),
          CUDNN_STATUS_BAD_PARAM, "the pointwise mode takes other inputs");
  const Dims& y = op.outputs[0].dims;
  Dims broadcast(y.size(), 1);
  for (const Tensor& input : op.inputs) {
    RequireShape(input.dims.size() == y.size() || Count(input.dims) == 1,
                 input.name() + " has another rank than the pointwise output");
    for (size_t axis = 0; axis < input.dims.size(); ++axis) {
      if (input.dims[axis] == 1) continue;
      RequireShape(input.dims[axis] == y[axis], input.name() + " does not broadcast");
      broadcast[axis] = y[axis];
    }
  }
  RequireShape(broadcast == y, "a pointwise output is larger than its inputs");
  RequireShape(
      op.pointwise != CUDNN_POINTWISE_GEN_INDEX || (op.axis >= 0 && op.axis < std::ssize(y)),
      "the axis to index is out of range");
  RequireNoScaling(descriptor, CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, 1);
  RequireNoScaling(descriptor, CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, 1);
  return op;
}

Operation ReadReduction(const Descriptor& descriptor) {
  Operation op{OpKind::kReduction, ReadTensors(descriptor, {CUDNN_ATTR_OPERATION_REDUCTION_XDESC}),
               ReadTensors(descriptor, {CUDNN_ATTR_OPERATION_REDUCTION_YDESC})};
  const Descriptor& parameters = descriptor.Child(CUDNN_ATTR_OPERATION_REDUCTION_DESC);
  op.compute_type = parameters.Value<cudnnDataType_t>(CUDNN_ATTR_REDUCTION_COMP_TYPE);
  op.reduction = parameters.Value<cudnnReduceTensorOp_t>(CUDNN_ATTR_REDUCTION_OPERATOR);
  Require(op.reduction == CUDNN_REDUCE_TENSOR_ADD || op.reduction == CUDNN_REDUCE_TENSOR_MAX,
          CUDNN_STATUS_NOT_SUPPORTED, "only the sum and the maximum are modelled");
  const Dims &x = op.inputs[0].dims, &y = op.outputs[0].dims;
  RequireShape(x.size() == y.size(), "a reduction's ranks differ");
  for (size_t axis = 0; axis < x.size(); ++axis) {
    RequireShape(Spreads(y, x, axis), "a reduction's sizes do not match");
  }
  return op;
}

Operation ReadReshape(const Descriptor& descriptor) {
  Operation op{OpKind::kReshape, ReadTensors(descriptor, {CUDNN_ATTR_OPERATION_RESHAPE_XDESC}),
               ReadTensors(descriptor, {CUDNN_ATTR_OPERATION_RESHAPE_YDESC})};
  const Tensor &x = op.inputs[0], &y = op.outputs[0];
  RequireShape(Count(x.dims) == Count(y.dims) && Span(x) == Span(y),
               "a reshape's output is not a view of its input");
  return op;
}

Operation ReadRandomMask(const Descriptor& descriptor) {
  Operation op{OpKind::kRandomMask,
               ReadTensors(descriptor,
                           {CUDNN_ATTR_OPERATION_RNG_SEED, CUDNN_ATTR_OPERATION_RNG_OFFSET_DESC}),
               ReadTensors(descriptor, {CUDNN_ATTR_OPERATION_RNG_YDESC})};
  const Descriptor& parameters = descriptor.Child(CUDNN_ATTR_OPERATION_RNG_DESC);
  Require(parameters.Value<int>(CUDNN_ATTR_RNG_DISTRIBUTION) == CUDNN_RNG_DISTRIBUTION_BERNOULLI,
          CUDNN_STATUS_NOT_SUPPORTED, "only the Bernoulli distribution is modelled");
  op.probability = parameters.Value<double>(CUDNN_ATTR_RNG_BERNOULLI_DIST_PROBABILITY);
  for (const Tensor& input : op.inputs) {
    RequireShape(input.type == CUDNN_DATA_INT64 && Count(input.dims) == 1,
                 "a seed or an offset must be one 64-bit integer");
  }
  return op;
}

Operation ReadAttention(const Descriptor& descriptor) {
  Operation op{
      OpKind::kAttention,
      ReadTensors(descriptor,
                  {CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC,
                   CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC}),
      ReadTensors(descriptor,
                  {CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, CUDNN_ATTR_OPERATION_SDPA_FWD_STATSDESC})};
  const Dims &q = op.inputs[0].dims, &k = op.inputs[1].dims, &v = op.inputs[2].dims;
  RequireShape(q.size() == 4 && k.size() == 4 && v.size() == 4, "attention needs four dimensions");
  RequireShape(k[0] == q[0] && v[0] == q[0] && q[1] % k[1] == 0 && q[1] % v[1] == 0 &&
                   k[2] == v[2] && k[3] == q[3],
               "queries, keys and values do not match");
  RequireShape(op.outputs[0].dims == Dims{q[0], q[1], q[2], v[3]},
               "wrong size of attention output");
  RequireShape(op.outputs.size() == 1 || op.outputs[1].dims == Dims{q[0], q[1], q[2], 1},
               "wrong size of attention statistics");
  RequireShape(op.inputs.size() == 3 || Count(op.inputs[3].dims) == 1, "the scale is not a scalar");
  return op;
}

}  // namespace

Tensor ReadTensor(const Descriptor& descriptor) {
  Tensor tensor{.uid = descriptor.Value<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID),
                .type = descriptor.Value<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE),
                .dims = descriptor.List<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS),
                .strides = descriptor.List<int64_t>(CUDNN_ATTR_TENSOR_STRIDES),
                .alignment = descriptor.Value<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT),
                .is_virtual = descriptor.Value<char>(CUDNN_ATTR_TENSOR_IS_VIRTUAL) != 0,
                .by_value = descriptor.Value<char>(CUDNN_ATTR_TENSOR_IS_BY_VALUE) != 0};
  Require(TypeBytes(tensor.type) != 0, CUDNN_STATUS_NOT_SUPPORTED_DATA_TYPE,
          tensor.name() + " has a type that is not modelled");
  RequireShape(tensor.dims.size() == tensor.strides.size() && std::ranges::min(tensor.dims) > 0 &&
                   std::ranges::min(tensor.strides) > 0,
               tensor.name() + " needs a positive size and stride for each dimension");
  Require(tensor.alignment >= TypeBytes(tensor.type) &&
              std::has_single_bit(static_cast<uint64_t>(tensor.alignment)),
          CUDNN_STATUS_BAD_PARAM, tensor.name() + " has an impossible alignment");
  Require(!tensor.by_value || (!tensor.is_virtual && Count(tensor.dims) == 1),
          CUDNN_STATUS_BAD_PARAM, tensor.name() + " is passed by value but is no real scalar");
  return tensor;
}

Operation ReadOperation(const Descriptor& descriptor) {
  switch (descriptor.type) {
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
      return ReadConvolution(
          descriptor, OpKind::kConvForward,
          {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
           CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
           CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
           CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
           CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA});
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
      return ReadConvolution(descriptor, OpKind::kConvBackwardData,
                             {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA});
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
      return ReadConvolution(descriptor, OpKind::kConvBackwardFilter,
                             {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA});
    case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
      return ReadMatmul(descriptor);
    case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:
      return ReadPointwise(descriptor);
    case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
      return ReadReduction(descriptor);
    case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
      return ReadReshape(descriptor);
    case CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR:
      return ReadRandomMask(descriptor);
    default:
      return ReadAttention(descriptor);
  }
}

}  // namespace emulator::cudnn
