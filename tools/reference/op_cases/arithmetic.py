"""Random cases of the ops that make tensors, work element by element, or reduce."""

import numpy as np

from reference.op_cases.case import DTYPE_CODES, Case, Draw, Shape, generates, known

ACTIVATION_RANGES = {
    "elu": {"alpha": (0.1, 2.0)},
    "hard_sigmoid": {"slope": (0.1, 0.5), "offset": (0.2, 0.8)},
    "leaky_relu": {"alpha": (0.0, 0.9)},
    "mish": {"threshold": (3.0, 20.0)},
    "softplus": {"beta": (0.5, 3.0), "threshold": (3.0, 20.0)},
}


@generates("relu", "relu6", "gelu", "hard_swish", "swish", "silu", "sigmoid", "tanh", "abs", "erf")
@generates("square", "exp", "cos", "floor", "ceil", "round", "sign", *ACTIVATION_RANGES)
def activation(draw: Draw, op: str) -> Case:
    case = Case({"X": draw.floats(draw.shape(0), -8, 8)})
    for name, (low, high) in ACTIVATION_RANGES.get(op, {}).items():
        if draw.integer(0, 3) > 0:
            case.attributes[name] = draw.real(low, high)
    if op == "gelu":
        case.attributes["approximate"] = draw.flag()
    return case


@generates("sqrt", "rsqrt", "log", "reciprocal")
def of_positive(draw: Draw, op: str) -> Case:
    return Case({"X": draw.floats(draw.shape(0), 0.01, 9)})


@generates("pow")
def power(draw: Draw, op: str) -> Case:
    whole = draw.flag()
    factor = float(draw.integer(1, 4)) if whole else draw.real(-2, 3)
    x = draw.tensor(draw.shape(0)) if whole else draw.floats(draw.shape(0), 0.1, 4)
    if draw.flag():
        return Case({"X": x, "FactorTensor": known([factor], "float32")})
    return Case({"X": x}, {"factor": factor})


@generates("clip")
def clip(draw: Draw, op: str) -> Case:
    x = draw.tensor(draw.shape(0))
    low, high = draw.real(-3, 0), draw.real(0, 3)
    if draw.flag():
        return Case({"X": x}, {"min": low, "max": high})
    bounds = {"Min": known([low], x.dtype.name), "Max": known([high], x.dtype.name)}
    return Case({"X": x, **bounds}, {"min": -9.0, "max": 9.0})


@generates("isfinite_v2", "isinf_v2", "isnan_v2")
def classify(draw: Draw, op: str) -> Case:
    return Case({"X": draw.random.choice([1, np.nan, np.inf, -np.inf], draw.shape()).astype("f")})


def broadcast_shapes(draw: Draw, takes_axis: bool) -> tuple[Shape, Shape, int]:
    large = draw.shape(0)
    first = draw.integer(0, len(large))
    by_axis = takes_axis and draw.flag() and first < len(large)
    small = large[first : draw.integer(first + 1, len(large)) if by_axis else None]
    large, small = (
        [1 if draw.integer(0, 4) == 0 else size for size in shape] for shape in (large, small)
    )
    axis = first if by_axis and len(small) < len(large) else -1
    return (large, small, axis) if draw.integer(0, 2) > 0 else (small, large, axis)


@generates("elementwise_add", "elementwise_sub", "elementwise_mul", "elementwise_div")
@generates("elementwise_max", "elementwise_min", "elementwise_mod", "elementwise_floordiv")
@generates("elementwise_pow")
def arithmetic(draw: Draw, op: str) -> Case:
    # Paddle's gradients of these three ignore the axis.
    x_shape, y_shape, axis = broadcast_shapes(draw, not op.endswith(("pow", "max", "min")))
    dtype = draw.index_dtype() if op == "elementwise_floordiv" else draw.dtype()
    x, y = draw.tensor(x_shape, dtype), draw.tensor(y_shape, dtype)
    if op.endswith(("div", "mod")):
        y = np.where(np.abs(y) < 0.3, 1, y).astype(dtype)
    if op.endswith("pow"):
        x, y = np.asarray(np.abs(x) % 4 + 1, dtype), np.asarray(np.abs(y) % 4, dtype)
    return Case({"X": x, "Y": y}, {"axis": axis})


@generates("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal")
@generates("logical_and", "logical_or", "logical_xor", "bitwise_and", "bitwise_or", "bitwise_xor")
def compare(draw: Draw, op: str) -> Case:
    x_shape, y_shape, _ = broadcast_shapes(draw, takes_axis=False)
    dtype = draw.choice("bool", draw.index_dtype() if op.startswith("bitwise") else draw.dtype())
    return Case({"X": draw.ids(x_shape, 3, dtype, -2), "Y": draw.ids(y_shape, 3, dtype, -2)})


@generates("logical_not", "bitwise_not")
def negate(draw: Draw, op: str) -> Case:
    return Case({"X": draw.tensor(draw.shape(0), draw.choice("bool", "int32", "int64"))})


@generates("scale")
def scale(draw: Draw, op: str) -> Case:
    x = draw.tensor(draw.shape(0))
    case = Case({"X": x}, {"bias": draw.real(-3, 3), "bias_after_scale": draw.flag()})
    if draw.flag():
        case.inputs["ScaleTensor"] = known([draw.real(-3, 3)], "float32")
    else:
        case.attributes["scale"] = draw.real(-3, 3)
    return case


@generates("increment")
def increment(draw: Draw, op: str) -> Case:
    return Case({"X": draw.tensor([1])}, {"step": float(draw.integer(-3, 3))})


@generates("sum")
def add_all(draw: Draw, op: str) -> Case:
    shape = draw.shape(0)
    return Case({"X": [draw.floats(shape) for _ in range(draw.integer(1, 5))]})


@generates("cast")
def cast(draw: Draw, op: str) -> Case:
    source, target = draw.choice(*DTYPE_CODES), draw.choice(*DTYPE_CODES)
    return Case(
        {"X": draw.tensor(draw.shape(0), source)},
        {"in_dtype": DTYPE_CODES[source], "out_dtype": DTYPE_CODES[target]},
    )


@generates("fill_constant")
def fill(draw: Draw, op: str) -> Case:
    dtype = draw.choice(*DTYPE_CODES)
    value = draw.real(-9, 9) if dtype.startswith("float") else draw.integer(-9, 9)
    case = Case({}, {"dtype": DTYPE_CODES[dtype]})
    draw.sizes(case, "shape", draw.shape(0), "ShapeTensor", "ShapeTensorList")
    form = draw.choice("value", "str_value", "value" if dtype == "bool" else "ValueTensor")
    if form == "ValueTensor":
        case.inputs[form] = known([value], dtype)
    else:
        case.attributes[form] = float(value) if form == "value" else str(value)
    return case


@generates("fill_any_like", "fill_zeros_like")
def fill_like(draw: Draw, op: str) -> Case:
    case = Case({"X": draw.tensor(draw.shape(0))})
    if op == "fill_any_like":
        dtype = draw.choice(-1, 2, 3, 5)
        case.attributes = {"value": float(draw.integer(-9, 9)), "dtype": dtype}
    return case


@generates("fill_constant_batch_size_like")
def fill_batch_like(draw: Draw, op: str) -> Case:
    like, shape = draw.shape(), draw.shape()
    attributes = {
        "shape": shape,
        "input_dim_idx": draw.integer(0, len(like) - 1),
        "output_dim_idx": draw.integer(0, len(shape) - 1),
        "dtype": DTYPE_CODES[draw.dtype()],
        "value": float(draw.integer(-9, 9)),
    }
    return Case({"Input": draw.tensor(like)}, attributes)


def listed_values(array: np.ndarray) -> dict[str, object]:
    """The attributes of the `assign_value` op that writes this array."""
    name = array.dtype.name
    return {
        "shape": list(array.shape),
        "dtype": DTYPE_CODES[name],
        name.replace("float", "fp") + "_values": [
            int(each) if name == "bool" else each for each in array.ravel().tolist()
        ],
    }


@generates("assign_value")
def assign_value(draw: Draw, op: str) -> Case:
    return Case({}, listed_values(draw.tensor(draw.shape(0), draw.choice("bool", draw.dtype()))))


@generates("shape", "size")
def measure(draw: Draw, op: str) -> Case:
    return Case({"Input": draw.tensor(draw.shape())})


@generates("range")
def progression(draw: Draw, op: str) -> Case:
    dtype = draw.dtype()
    unit = 0.25 if dtype == "float32" else 1
    direction = draw.choice(-unit, unit)
    start = draw.integer(-9, 9) * unit
    bounds = start, start + direction * draw.integer(1, 300), direction * draw.integer(1, 7)
    slots = zip(("Start", "End", "Step"), bounds, strict=True)
    return Case({slot: known([bound], dtype) for slot, bound in slots})


@generates("uniform_random", "gaussian_random", "truncated_gaussian_random")
def draw_numbers(draw: Draw, op: str) -> Case:
    first, second = draw.real(-3, 0), draw.real(0.5, 3)
    names = ("min", "max") if op == "uniform_random" else ("mean", "std")
    case = Case({}, {names[0]: first, names[1]: second, "seed": 7, "dtype": 5}, drawn=True)
    slots = ("", "") if op.startswith("truncated") else ("ShapeTensor", "ShapeTensorList")
    draw.sizes(case, "shape", draw.integers(2, 100, 200), *slots)
    if case.inputs:
        # For these ops the attribute wins, unless it is empty.
        case.attributes["shape"] = []
    return case


@generates("reduce_sum", "reduce_mean", "reduce_max", "reduce_min", "reduce_prod")
@generates("reduce_any", "reduce_all")
def reduce(draw: Draw, op: str) -> Case:
    shape = draw.shape()
    if op in ("reduce_any", "reduce_all"):
        x = draw.floats(shape, 0, 1) < (0.1 if op == "reduce_any" else 0.9)
    elif op == "reduce_prod":
        x = draw.floats(shape, 0.9, 1.1)
    else:
        x = draw.tensor(shape, "float32" if op == "reduce_mean" else "")
    dims = [
        axis - draw.choice(0, len(shape)) for axis in draw.sample(len(shape), draw.integer(0, 3))
    ]
    everything = not dims or draw.integer(0, 5) == 0
    case = Case({"X": x}, {"dim": dims, "keep_dim": draw.flag(), "reduce_all": everything})
    if op == "reduce_sum" and x.dtype.kind == "i" and draw.flag():
        case.attributes |= {
            "in_dtype": DTYPE_CODES[x.dtype.name],
            "out_dtype": draw.choice(2, 3, 5),
        }
    return case


@generates("mean", "squared_l2_norm")
def reduce_whole(draw: Draw, op: str) -> Case:
    return Case({"X": draw.floats(draw.shape())})


@generates("cumsum")
def running_sum(draw: Draw, op: str) -> Case:
    shape = draw.shape()
    case = Case({"X": draw.tensor(shape)}, {"exclusive": draw.flag(), "reverse": draw.flag()})
    if draw.integer(0, 3) == 0:
        case.attributes["flatten"] = True
    elif draw.flag():
        case.attributes["axis"] = draw.axis(len(shape))
    else:
        case.tensor_attributes["axis"] = known([draw.axis(len(shape))])
    return case


@generates("arg_max", "arg_min")
def arg_extreme(draw: Draw, op: str) -> Case:
    shape = draw.shape()
    flatten = draw.integer(0, 3) == 0
    attributes = {
        "axis": 0 if flatten else draw.axis(len(shape)),
        "flatten": flatten,
        "keepdims": draw.flag(),
        "dtype": draw.choice(2, 3),
    }
    return Case({"X": draw.tensor(shape)}, {**attributes})


@generates("top_k", "top_k_v2", "argsort")
def sort(draw: Draw, op: str) -> Case:
    shape = draw.shape()
    axis = -1 if op == "top_k" else draw.axis(len(shape))
    case = Case({"X": draw.distinct(shape, "float32" if op == "top_k" else draw.dtype())})
    if op != "top_k":
        case.attributes = {
            "axis": axis,
            "descending" if op == "argsort" else "largest": draw.flag(),
        }
    if op != "argsort" and draw.flag():
        case.inputs["K"] = known([draw.integer(1, shape[axis])])
    elif op != "argsort":
        case.attributes["k"] = draw.integer(1, shape[axis])
    return case


@generates("accuracy")
def accuracy(draw: Draw, op: str) -> Case:
    shape = [draw.integer(1, 40), draw.integer(1, 5)]
    labels = draw.ids([shape[0], 1], 8)
    return Case({"Out": draw.floats(shape), "Indices": draw.ids(shape, 8), "Label": labels})
