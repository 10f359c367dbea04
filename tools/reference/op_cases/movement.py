"""Random cases of the ops that move elements without changing them."""

import math

from reference.op_cases.case import Case, Draw, generates, known


@generates("assign")
def assign(draw: Draw, op: str) -> Case:
    return Case({"X": draw.tensor(draw.shape(0))})


@generates("reshape2", "reshape")
def reshape(draw: Draw, op: str) -> Case:
    shape = draw.shape()
    cut = draw.integer(0, len(shape))
    target = [0] * cut + [shape[cut + i] for i in draw.sample(len(shape) - cut, 9)] + [1]
    target[draw.integer(cut, len(target) - 1)] = -1
    case = Case({"X": draw.tensor(shape, "float32" if op == "reshape" else "")})
    draw.sizes(case, "shape", target, "Shape", "ShapeTensor" if op == "reshape2" else "")
    if len(case.inputs) > 1:
        case.attributes["shape"] = [1] * (len(target) - 1) + [-1]
    return case


@generates("squeeze2")
def squeeze(draw: Draw, op: str) -> Case:
    shape = [draw.choice(1, size) for size in draw.shape(2)] + [3]
    axes = [
        axis - draw.choice(0, len(shape)) for axis in draw.sample(len(shape), draw.integer(0, 3))
    ]
    return Case({"X": draw.tensor(shape)}, {"axes": axes})


@generates("unsqueeze2")
def unsqueeze(draw: Draw, op: str) -> Case:
    shape = draw.shape(1, 3)
    axes = [draw.axis(len(shape) + 1 + i) for i in range(draw.integer(1, 3))]
    case = Case({"X": draw.tensor(shape)}, {"axes": axes})
    if draw.flag():
        case.attributes = {}
        case.inputs |= draw.choice(
            {"AxesTensor": [known(axes)]}, {"AxesTensorList": [known([axis]) for axis in axes]}
        )
    return case


@generates("flatten_contiguous_range")
def flatten_range(draw: Draw, op: str) -> Case:
    shape = draw.shape()
    start, stop = sorted(draw.integers(2, 0, len(shape) - 1))
    return Case(
        {"X": draw.tensor(shape)},
        {"start_axis": start, "stop_axis": stop - draw.choice(0, len(shape))},
    )


@generates("flatten2")
def flatten(draw: Draw, op: str) -> Case:
    shape = draw.shape()
    return Case({"X": draw.tensor(shape)}, {"axis": draw.integer(0, len(shape))})


@generates("transpose2", "transpose")
def transpose(draw: Draw, op: str) -> Case:
    shape = draw.shape(1, 5)
    return Case({"X": draw.tensor(shape)}, {"axis": draw.sample(len(shape), len(shape))})


@generates("slice", "strided_slice")
def take_slice(draw: Draw, op: str) -> Case:
    shape = draw.shape()
    axes = draw.sample(len(shape), draw.integer(1, 3))
    starts, ends, strides, dropped = [], [], [], []
    for axis in axes:
        size = shape[axis]
        first, last = sorted(draw.integers(2, 0, size - 1))
        step = draw.choice(1, 2, 3, -1, -2) if op == "strided_slice" else 1
        start, end = (first, last + 1) if step > 0 else (last, first - 1)
        starts.append(start - draw.choice(0, size))
        inside = 0 <= end < size - 1
        ends.append(end - draw.choice(0, size) if inside else 2**31 - 1 if end == size else end)
        strides.append(step)
        if first == last and step == 1 and op == "slice" and draw.flag():
            dropped.append(axis)
    case = Case(
        {"Input": draw.tensor(shape)},
        {"axes": axes, "decrease_axis": dropped, "infer_flags": [-1] * len(axes)},
    )
    draw.sizes(case, "starts", starts, "StartsTensor", "StartsTensorList")
    draw.sizes(case, "ends", ends, "EndsTensor", "EndsTensorList")
    if op == "strided_slice":
        draw.sizes(case, "strides", strides, "StridesTensor", "StridesTensorList")
    return case


@generates("concat", "stack")
def join(draw: Draw, op: str) -> Case:
    shape, dtype = draw.shape(), draw.dtype()
    axis = draw.axis(len(shape) + (op == "stack"))
    parts = []
    for _ in range(draw.integer(1, 4)):
        if op == "concat":
            shape[axis] = draw.integer(1, 9)
        parts.append(draw.tensor(shape, dtype))
    if op == "concat" and draw.flag():
        return Case({"X": parts, "AxisTensor": known([axis])})
    return Case({"X": parts}, {"axis": axis})


@generates("split")
def split(draw: Draw, op: str) -> Case:
    shape = draw.shape()
    axis, count = draw.integer(0, len(shape) - 1), draw.integer(1, 4)
    sections = draw.integers(count, 1, 5)
    equal = draw.flag()
    shape[axis] = count * sections[0] if equal else sum(sections)
    case = Case({"X": draw.tensor(shape)}, {"axis": axis}, counts={"Out": count})
    if equal:
        case.attributes["num"] = count
    else:
        sections[-1] = draw.choice(-1, sections[-1])
        draw.sizes(case, "sections", sections, "", "SectionsTensorList")
    return case


@generates("unstack")
def unstack(draw: Draw, op: str) -> Case:
    shape = draw.integers(draw.integer(1, 4), 1, 5)
    axis = draw.axis(len(shape))
    count = shape[axis]
    return Case({"X": draw.tensor(shape)}, {"axis": axis, "num": count}, counts={"Y": count})


@generates("expand_v2", "expand_as_v2")
def expand(draw: Draw, op: str) -> Case:
    target = draw.shape()
    added = draw.integer(0, len(target) - 1)
    shape = [draw.choice(1, size) for size in target[added:]]
    case = Case({"X": draw.tensor(shape)})
    if op == "expand_as_v2":
        case.attributes["target_shape"] = target
        return case
    target[added:] = [draw.choice(-1, size) for size in target[added:]]
    draw.sizes(case, "shape", target, "Shape", "expand_shapes_tensor")
    return case


@generates("tile", "expand")
def tile(draw: Draw, op: str) -> Case:
    shape = draw.shape()
    repeats = draw.integers(draw.integer(1, 4) if op == "tile" else len(shape), 1, 3)
    case = Case({"X": draw.tensor(shape)})
    name, slot = (
        ("repeat_times", "RepeatTimes") if op == "tile" else ("expand_times", "ExpandTimes")
    )
    draw.sizes(case, name, repeats, slot, name + "_tensor")
    return case


@generates("pad")
def pad(draw: Draw, op: str) -> Case:
    shape = draw.shape()
    paddings = draw.integers(2 * len(shape), 0, 3)
    value = draw.choice(0.0, float(draw.integer(-3, 3)))
    return Case({"X": draw.tensor(shape)}, {"paddings": paddings, "pad_value": value})


@generates("pad3d")
def pad_volumes(draw: Draw, op: str) -> Case:
    mode = draw.choice("constant", "reflect", "replicate", "circular")
    case = Case({"X": draw.floats(draw.integers(5, 4 if mode == "reflect" else 1, 6))})
    case.attributes = {
        "mode": mode,
        "data_format": draw.choice("NCDHW", "NDHWC"),
        "value": draw.choice(0.0, draw.real(-3, 3)),
    }
    draw.sizes(case, "paddings", draw.integers(6, 0, 3), "Paddings")
    return case


@generates("gather", "index_select")
def gather(draw: Draw, op: str) -> Case:
    shape = draw.shape()
    axis = draw.integer(0, len(shape) - 1)
    picks = [draw.integer(1, 9)]
    if op == "gather" and axis == 0:
        picks = draw.choice(picks, [*picks, 1], [])
    index = draw.ids(picks, shape[axis], draw.index_dtype())
    case = Case({"X": draw.tensor(shape), "Index": index})
    if op == "gather" and math.prod(shape[:axis]) > 1:
        # Paddle 2.6 gives every slice before the axis the gradient of the first. 3.3 is right.
        case.constants = ["X"]
    if op == "index_select":
        case.attributes["dim"] = axis - draw.choice(0, len(shape))
    elif draw.flag():
        case.inputs["Axis"] = known([axis])
    else:
        case.attributes["axis"] = axis
    return case


@generates("gather_nd")
def gather_places(draw: Draw, op: str) -> Case:
    shape = draw.shape()
    depth = draw.integer(1, len(shape))
    dtype = draw.index_dtype()
    index = draw.ids([*draw.shape(0, 2), depth], math.prod(shape), dtype) % shape[:depth]
    return Case({"X": draw.tensor(shape), "Index": index.astype(dtype)})


@generates("where")
def where(draw: Draw, op: str) -> Case:
    shape, dtype = draw.shape(0), draw.dtype()
    x, y = draw.tensor(shape, dtype), draw.tensor(shape, dtype)
    return Case({"Condition": draw.tensor(shape, "bool"), "X": x, "Y": y})


@generates("tril_triu")
def triangle(draw: Draw, op: str) -> Case:
    x = draw.tensor(draw.shape(2), draw.choice("bool", draw.dtype(), draw.dtype()))
    return Case({"X": x}, {"diagonal": draw.integer(-4, 4), "lower": draw.flag()})


@generates("one_hot_v2")
def one_hot(draw: Draw, op: str) -> Case:
    depth = draw.integer(1, 20)
    x = draw.ids(draw.shape(1, 3), depth, draw.index_dtype())
    if draw.flag():
        return Case({"X": x, "depth_tensor": known([depth])})
    return Case({"X": x}, {"depth": depth})


@generates("lookup_table_v2", "lookup_table")
def look_up(draw: Draw, op: str) -> Case:
    rows = draw.integer(1, 20)
    older = op == "lookup_table"
    ids = draw.ids(draw.shape(1, 3) + [1] * older, rows, "int64" if older else draw.index_dtype())
    table = draw.floats([rows, draw.integer(1, 40)])
    return Case(
        {"Ids": ids, "W": table}, {"padding_idx": draw.choice(-1, draw.integer(0, rows - 1))}
    )
