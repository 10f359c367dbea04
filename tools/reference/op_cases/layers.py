"""Random cases of the ops that make up layers, losses and optimizers."""

import math

from reference.op_cases.case import Case, Draw, Shape, generates, known
from reference.record_paddle import SCALING_IN_PLACE


@generates("matmul_v2", "matmul", "bmm")
def product(draw: Draw, op: str) -> Case:
    m, k, n = draw.integers(3, 1, 40)
    if op == "bmm":
        batch = draw.integer(1, 4)
        return Case({"X": draw.floats([batch, m, k]), "Y": draw.floats([batch, k, n])})
    batch_shape = draw.integers(draw.integer(0, 2), 1, 3)
    flips = [draw.flag(), draw.flag()]
    shapes = []
    for side, matrix in enumerate(([m, k], [k, n])):
        own = draw.choice(batch_shape, [])
        if op == "matmul_v2":
            own = [draw.choice(1, size, size) for size in own]
        is_vector = op == "matmul_v2" and draw.integer(0, 5) == 0
        flips[side] &= not is_vector
        shapes.append([k] if is_vector else own + matrix[:: -1 if flips[side] else 1])
    case = Case({"X": draw.floats(shapes[0]), "Y": draw.floats(shapes[1])})
    names = ("trans_x", "trans_y") if op == "matmul_v2" else ("transpose_X", "transpose_Y")
    case.attributes = dict(zip(names, flips, strict=True))
    if op == "matmul":
        case.attributes["alpha"] = draw.choice(1.0, draw.real(-2, 2))
    return case


@generates("mul")
def flat_product(draw: Draw, op: str) -> Case:
    rows, inner, columns = (draw.shape(1, 2) for _ in range(3))
    merged = draw.choice(inner, [math.prod(inner)])
    return Case(
        {"X": draw.floats(rows + inner), "Y": draw.floats(merged + columns)},
        {"x_num_col_dims": len(rows), "y_num_col_dims": len(merged)},
    )


def images(draw: Draw, layout: str, channels: int, size: list[int]) -> Shape:
    batch = draw.integer(1, 3)
    return [batch, channels, *size] if layout == "NCHW" else [batch, *size, channels]


def sliding(draw: Draw, most_padding: int) -> dict[str, object]:
    return {
        "strides": draw.integers(2, 1, 3),
        "paddings": draw.integers(draw.choice(2, 4), 0, most_padding),
        "padding_algorithm": draw.choice("EXPLICIT", "EXPLICIT", "SAME", "VALID"),
    }


@generates("conv2d", "depthwise_conv2d", "conv2d_transpose", "depthwise_conv2d_transpose")
def convolution(draw: Draw, op: str) -> Case:
    layout = draw.choice("NCHW", "NHWC")
    groups, each_in, each_out = draw.choice(1, 1, 2, 3), draw.integer(1, 9), draw.integer(1, 9)
    if op.startswith("depthwise"):
        groups, each_in, each_out = draw.integer(2, 20), 1, draw.choice(1, 1, 2)
    transposed = op.endswith("transpose")
    window = draw.integers(2, 1, 4)
    weights = [groups * each_in, each_out] if transposed else [groups * each_out, each_in]
    size = draw.integers(2, 7, 12)
    x = draw.floats(images(draw, layout, groups * each_in, size))
    case = Case({"Input": x, "Filter": draw.floats(weights + window)}, sliding(draw, 2))
    dilations = draw.integers(2, 1, 2)
    case.attributes |= {"groups": groups, "dilations": dilations, "data_format": layout}
    if transposed and draw.flag():
        strides = draw.integers(2, 2, 3)
        extras = [draw.integer(0, stride - 1) for stride in strides]
        case.attributes |= {"strides": strides, "padding_algorithm": "VALID"}
        sizes = [
            (size[i] - 1) * strides[i] + (window[i] - 1) * dilations[i] + 1 + extras[i]
            for i in (0, 1)
        ]
        case.attributes |= draw.choice({"output_padding": extras}, {"output_size": sizes})
    return case


@generates("pool2d")
def pool(draw: Draw, op: str) -> Case:
    layout, kind = (
        draw.choice("NCHW", "NHWC"),
        draw.choice("window", "window", "global", "adaptive"),
    )
    shape = images(draw, layout, draw.integer(1, 20), draw.integers(2, 4, 12))
    window = draw.integers(2, 3, 4)
    case = Case({"X": draw.distinct(shape) / 100}, sliding(draw, 1) if kind == "window" else {})
    case.attributes |= {
        # Paddle's kernel for maxima ignores `adaptive`, and its Python never asks for both.
        "pooling_type": "avg" if kind == "adaptive" else draw.choice("max", "avg"),
        "ksize": window,
        "global_pooling": kind == "global",
        "adaptive": kind == "adaptive",
        "exclusive": draw.flag(),
        # Paddle reads past the image where the last window would cover only padding.
        "ceil_mode": draw.flag() and case.attributes.get("paddings") in ([0, 0], [0, 0, 0, 0]),
        "data_format": layout,
    }
    if kind == "window" and draw.flag():
        case.attributes |= {"ceil_mode": True, "strides": draw.integers(2, 1, 2)}
    if kind == "adaptive" and draw.flag():
        case.tensor_attributes["ksize"] = [known([size]) for size in window]
    return case


@generates("nearest_interp_v2", "bilinear_interp_v2", "nearest_interp", "bilinear_interp")
def resize(draw: Draw, op: str) -> Case:
    layout = draw.choice("NCHW", "NHWC")
    case = Case(
        {"X": draw.floats(images(draw, layout, draw.integer(1, 5), draw.integers(2, 2, 9)))}
    )
    case.attributes = {
        "interp_method": op.split("_")[0],
        "data_layout": layout,
        "align_corners": draw.flag(),
        "align_mode": draw.integer(0, 1),
    }
    size = draw.integers(2, 1, 20)
    scales = [draw.choice(2.0, 3.0, 4.0, 0.5, draw.real(0.5, 3)) for _ in range(2)]
    older = not op.endswith("v2")
    form = draw.choice("size", "scale", "scale", "OutSize", "SizeTensor", "Scale")
    if form == "size":
        case.attributes |= {"out_h": size[0], "out_w": size[1]}
    elif form == "scale":
        case.attributes["scale"] = scales[0] if older else scales
    elif form == "Scale":
        case.inputs[form] = known(scales[: 1 if older else draw.integer(1, 2)], "float32")
    else:
        case.inputs[form] = known(size) if form == "OutSize" else [known([each]) for each in size]
    return case


@generates("layer_norm")
def layer_norm(draw: Draw, op: str) -> Case:
    rows, columns = draw.shape(1, 2), [*draw.shape(0, 1), draw.integer(4, 9)]
    case = Case({"X": draw.floats(rows + columns)})
    case.attributes = {"begin_norm_axis": len(rows), "epsilon": draw.real(1e-6, 1e-3)}
    for slot in ("Scale", "Bias"):
        if draw.integer(0, 3) > 0:
            case.inputs[slot] = draw.floats([math.prod(columns)])
    return case


@generates("batch_norm")
def batch_norm(draw: Draw, op: str) -> Case:
    layout, channels = draw.choice("NCHW", "NHWC"), draw.integer(1, 20)
    shape = images(draw, layout, channels, draw.integers(draw.integer(0, 3), 2, 5))
    shape[0] += 3
    mode = draw.choice("training", "training", "is_test", "use_global_stats")
    case = Case(
        {"X": draw.floats(shape), "Variance": draw.floats([channels], 0.5, 2)},
        {"data_layout": layout, "momentum": draw.real(0, 1), "epsilon": draw.real(1e-6, 1e-3)},
        in_place={"MeanOut": "Mean", "VarianceOut": "Variance"},
        constants=("Mean", "Variance"),
    )
    case.inputs |= {slot: draw.floats([channels]) for slot in ("Scale", "Bias", "Mean")}
    if mode != "training":
        case.attributes[mode] = True
        case.unwritten = ("SavedMean", "SavedVariance")
    return case


@generates("dropout")
def dropout(draw: Draw, op: str) -> Case:
    testing = draw.flag()
    attributes = {
        "dropout_prob": draw.real(0, 0.9),
        "is_test": testing,
        "fix_seed": True,
        "dropout_implementation": draw.choice("upscale_in_train", "downgrade_in_infer"),
    }
    x = draw.floats(draw.shape(2) if testing else [200, 300])
    return Case({"X": x}, attributes, unwritten=["Mask"] * testing, drawn=not testing)


@generates("rnn")
def recurrent(draw: Draw, op: str) -> Case:
    mode, gates = draw.choice(("LSTM", 4), ("GRU", 3), ("RNN_TANH", 1), ("RNN_RELU", 1))
    steps, batch, width, hidden = draw.integers(4, 1, 9)
    layers, directions = draw.integer(1, 3), draw.integer(1, 2)
    widths = [width] * directions + [directions * hidden] * (directions * (layers - 1))
    shapes = [[gates * hidden, columns] for each in widths for columns in (each, hidden)]
    shapes += [[gates * hidden]] * len(shapes)
    states = 2 if mode == "LSTM" else 1
    case = Case({"Input": draw.floats([steps, batch, width])}, counts={"State": states})
    case.inputs["PreState"] = [draw.floats([len(widths), batch, hidden]) for _ in range(states)]
    case.inputs["WeightList"] = [draw.floats(shape, -0.5, 0.5) for shape in shapes]
    if draw.flag():
        case.inputs["SequenceLength"] = draw.ids([batch], steps + 1, "int32", 1)
    case.attributes = {"mode": mode, "input_size": width, "hidden_size": hidden}
    case.attributes |= {"num_layers": layers, "is_bidirec": directions == 2, "is_test": draw.flag()}
    return case


@generates("softmax", "log_softmax")
def softmax(draw: Draw, op: str) -> Case:
    shape = draw.shape()
    return Case({"X": draw.floats(shape, -5, 5)}, {"axis": draw.axis(len(shape))})


@generates("softmax_with_cross_entropy", "cross_entropy", "cross_entropy2")
def cross_entropy(draw: Draw, op: str) -> Case:
    shape = draw.shape(2)
    modern = op.startswith("softmax")
    axis = draw.choice(-1, draw.axis(len(shape))) if modern else -1
    soft = op != "cross_entropy2" and draw.integer(0, 2) == 0
    normalizes = modern and draw.integer(0, 3) > 0
    scores = draw.floats(shape, -5, 5) if normalizes else draw.chances(shape, axis)
    classes, shape[axis] = shape[axis], 1
    labels = draw.chances(list(scores.shape), axis) if soft else draw.ids(shape, classes)
    case = Case({"Logits" if modern else "X": scores, "Label": labels}, constants=["Label"])
    case.attributes["ignore_index"] = draw.choice(-100, draw.integer(0, classes - 1))
    if op != "cross_entropy2":
        case.attributes["soft_label"] = soft
    if modern:
        case.attributes |= {"axis": axis, "use_softmax": normalizes}
        case.differentiated = "Loss"
    return case


@generates("bce_loss", "sigmoid_cross_entropy_with_logits")
def binary_loss(draw: Draw, op: str) -> Case:
    shape = draw.shape()
    x = draw.floats(shape, 0.01, 0.99) if op == "bce_loss" else draw.floats(shape, -9, 9)
    labels = draw.floats(shape, 0, 1)
    if op != "bce_loss":
        labels[labels < 0.2] = -100
    return Case({"X": x, "Label": labels}, constants=["Label"])


@generates("huber_loss")
def huber(draw: Draw, op: str) -> Case:
    shape = draw.shape()
    inputs = {"X": draw.floats(shape, -3, 3), "Y": draw.floats(shape, -3, 3)}
    return Case(inputs, {"delta": draw.real(0.1, 3)})


@generates("label_smooth")
def smooth(draw: Draw, op: str) -> Case:
    shape = draw.shape(2)
    case = Case({"X": draw.chances(shape)}, {"epsilon": draw.real(0, 1)}, constants=["PriorDist"])
    if draw.flag():
        case.inputs["PriorDist"] = draw.chances([1, shape[-1]])
    return case


def update(draw: Draw, **states: float) -> Case:
    """An optimizer's op, with the least number of each tensor of state."""
    shape = draw.shape()
    case = Case({"LearningRate": draw.floats([1], 0.01, 1), "Grad": draw.floats(shape)})
    for slot, least in {"Param": -2, **states}.items():
        case.inputs[slot] = draw.floats([1] if slot.endswith("Pow") else shape, least, 0.9)
        case.in_place[slot + "Out"] = slot
    return case


@generates("sgd")
def sgd(draw: Draw, op: str) -> Case:
    return update(draw)


@generates("momentum")
def momentum(draw: Draw, op: str) -> Case:
    case = update(draw, Velocity=-1)
    case.attributes = {
        "mu": draw.real(0, 1),
        "use_nesterov": draw.flag(),
        "regularization_method": draw.choice("", "l2_decay"),
        "regularization_coeff": draw.real(0, 0.5),
    }
    return case


@generates("adam", "adamw")
def adam(draw: Draw, op: str) -> Case:
    case = update(draw, Moment1=-1, Moment2=0, Beta1Pow=0.1, Beta2Pow=0.1)
    case.attributes = {name: draw.real(0.5, 0.999) for name in ("beta1", "beta2")}
    case.attributes["epsilon"] = draw.real(1e-8, 0.1)
    if draw.flag():
        case.inputs["SkipUpdate"] = draw.tensor([1], "bool")
    if op == "adamw":
        case.attributes |= {"with_decay": draw.flag(), "coeff": draw.real(0, 0.5)}
    return case


@generates("check_finite_and_unscale")
def unscale(draw: Draw, op: str) -> Case:
    gradients = [draw.floats(draw.shape()) for _ in range(draw.integer(1, 4))]
    case = Case({"X": gradients, "Scale": draw.floats([1], 1, 999)}, in_place={"Out": "X"})
    if draw.flag():
        gradients[draw.integer(0, len(gradients) - 1)].flat[-1] = draw.choice(math.inf, math.nan)
        case.unwritten = ["Out"]
    return case


@generates("update_loss_scaling")
def rescale(draw: Draw, op: str) -> Case:
    case = Case({"X": [draw.floats(draw.shape()) for _ in range(draw.integer(1, 4))]})
    case.inputs |= {
        "FoundInfinite": draw.tensor([1], "bool"),
        "PrevLossScaling": draw.floats([1], 1, 9),
        "InGoodSteps": draw.ids([1], 3, "int32"),
        "InBadSteps": draw.ids([1], 2, "int32"),
    }
    case.in_place = SCALING_IN_PLACE
    case.attributes = {
        "incr_every_n_steps": draw.integer(3, 4),
        "decr_every_n_nan_or_inf": draw.integer(2, 3),
        "incr_ratio": draw.real(1.1, 4),
        "decr_ratio": draw.real(0.1, 0.9),
    }
    return case
