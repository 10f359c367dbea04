"""Tensor functions, sizes that depend on the data, and control flow."""

from collections.abc import Callable
from typing import Any

import numpy as np
import paddle
from paddle.nn import functional
from paddle.static import nn as static

from reference.op_cases.case import Draw
from reference.paddle_api_cases.use import IS_PIR, Use, append_op, uses

# Each takes a draw and two tensors of one shape, which has three dimensions of at least 3.
Function = Callable[[Draw, Any, Any], Any]


def written(draw: Draw, x: Any, y: Any) -> Any:
    start, step = draw.integer(-3, 1), draw.integer(1, 2)
    x = paddle.static.setitem(x * 1, (slice(start, None, step), 1), y[start::step][:, 0])
    return paddle.static.setitem(x * 1, (0, slice(None), slice(1, 3)), draw.real(-1, 1))


def places(draw: Draw, shape: list[int], limit: int = 3) -> Any:
    return paddle.assign(draw.ids(shape, limit))


def leading_positives(x: Any) -> Any:
    """A slice whose end depends on the data, with zeros after it."""
    ordered = functional.relu(paddle.sort(x.flatten(), descending=True))
    return paddle.slice(ordered, [0], [0], [(x > 0).astype("int64").sum().reshape([1])])


def power_of(draw: Draw) -> float:
    return draw.choice(1.0, 2.0, 3.0, float("inf"))


DIFFERENTIABLE: dict[str, Function] = {
    "stanh": lambda d, x, y: paddle.stanh(x, d.real(0.2, 1), d.real(1, 2)),
    "logit": lambda d, x, y: paddle.logit(x / 5 + 0.5, 1e-3),
    "logarithms": lambda d, x, y: paddle.log2(x + 3) + paddle.log10(y + 3) + paddle.trunc(x),
    "atan2": lambda d, x, y: paddle.atan2(x, y),
    "lerp": lambda d, x, y: paddle.lerp(x, y, d.real(0, 1)),
    "fmax": lambda d, x, y: (paddle.fmax(x, y), paddle.fmin(x, y)),
    "amax": lambda d, x, y: (paddle.amax(x, d.axis(3), d.flag()), paddle.amin(y, d.axis(3))),
    "logsumexp": lambda d, x, y: paddle.logsumexp(x, d.choice(None, d.axis(3)), d.flag()),
    "norm": lambda d, x, y: (paddle.norm(x, power_of(d), d.axis(3)), paddle.norm(y, "fro", [1, 2])),
    "normalize": lambda d, x, y: functional.normalize(x, axis=d.axis(3)),
    # The loss is a sine, which would magnify the rounding of a large sum.
    "dist": lambda d, x, y: paddle.dist(x, y, d.choice(1.0, 2.0, 3.0)) / 100,
    "var": lambda d, x, y: paddle.var(x, d.axis(3), d.flag(), d.flag()),
    "cumprod": lambda d, x, y: paddle.cumprod(x, d.axis(3)),
    "addmm": lambda d, x, y: paddle.addmm(x[0, :, :1], x[1], y[0].T, d.real(-1, 1), d.real(-1, 1)),
    "dot": lambda d, x, y: (paddle.dot(x[0], y[0]), paddle.mv(x[0], y[0, 0])),
    "einsum": lambda d, x, y: paddle.einsum(d.choice("abc,adc->abd", "abc,abc->b"), x, y),
    "flip": lambda d, x, y: paddle.flip(x, d.sample(3, 2)),
    "roll": lambda d, x, y: paddle.roll(x, d.integers(2, -4, 4), d.sample(3, 2)),
    "meshgrid": lambda d, x, y: paddle.meshgrid(x[0, 0], y[0, :, 0]),
    "broadcast": lambda d, x, y: paddle.broadcast_tensors([x[:1], y[:, :1]]),
    "unbind": lambda d, x, y: paddle.unbind(x, d.integer(0, 2)),
    # Paddle 2.6 corrupts its heap on some negative axes.
    "repeat_interleave": lambda d, x, y: paddle.repeat_interleave(
        x, d.integer(1, 3), d.axis(3) if IS_PIR else d.integer(0, 2)
    ),
    "crop": lambda d, x, y: paddle.crop(x, d.integers(3, 1, 2), d.integers(3, 0, 1)),
    "diagonal": lambda d, x, y: paddle.diagonal(x, d.integer(-1, 1), *d.sample(3, 2)),
    "diag": lambda d, x, y: (paddle.diag(x[0], d.integer(-1, 1)), paddle.diag(y[0, 0], 1, 0.5)),
    "index_sample": lambda d, x, y: paddle.index_sample(x[0], places(d, [x.shape[1], 4])),
    "index_add": lambda d, x, y: paddle.index_add(x, places(d, [2]), 1, y[:, :2]),
    "index_put": lambda d, x, y: paddle.index_put(
        x, (places(d, [2]), places(d, [2])), y[0, :2], True
    ),
    "scatter": lambda d, x, y: paddle.scatter(
        x, paddle.assign(np.array(d.sample(3, 2))), y[:2], d.flag()
    ),
    "scatter_nd_add": lambda d, x, y: paddle.scatter_nd_add(x, places(d, [2, 2]), y[0, :2]),
    "set_value": written,
    "masked_fill": lambda d, x, y: paddle.masked_fill(x, y > 0, d.real(-1, 1)) + y,
    "inverse": lambda d, x, y: paddle.inverse(x[:, :3, :3] + 6 * paddle.eye(3)),
    "log_loss": lambda d, x, y: functional.log_loss(
        x[0, :, :1] / 5 + 0.5, (y[0, :, :1] > 0).astype("float32")
    ),
    "masked_mean": lambda d, x, y: paddle.masked_select(x, y > 0).tanh().mean(),
    "masked_log": lambda d, x, y: (
        paddle.log(paddle.masked_select(functional.relu(x), x > 0)) * y[0, 0, :1]
    ).mean(),
    "sliced_log": lambda d, x, y: (paddle.log(leading_positives(x)) * y[0, 0, :1]).sum(),
    "one_op_two_lengths": lambda d, x, y: x.transpose([1, 0, 2]).sin().sum() / 10
    + kept_rows(x, y).transpose([1, 0, 2]).cos().sum() / 10,
    "one_op_two_types": lambda d, x, y: paddle.where(
        (y.transpose([0, 2, 1]) > 0) | (x > 0).transpose([0, 2, 1]),
        x.transpose([0, 2, 1]),
        y.transpose([0, 2, 1]),
    ),
    "square_twice": lambda d, x, y: x * x - y + (y - x) * x,
}

FORWARD_ONLY: dict[str, Function] = {
    "round_ties": lambda d, x, y: paddle.round(paddle.floor(x * 4) / 2),
    "fp64": lambda d, x, y: [
        getattr(paddle, name)(x.astype("float64") + 3).astype("float32")
        for name in ("abs", "exp", "log", "square", "sqrt", "rsqrt")
    ],
    "diag_embed": lambda d, x, y: paddle.diag_embed(x, d.integer(-1, 1)),
    "linspace": lambda d, x, y: x + paddle.linspace(d.real(-1, 0), d.real(0, 3), x.shape[2]),
    "sequence_mask": lambda d, x, y: functional.sequence_mask(
        (x * 2 + 4).astype("int64"), d.integer(3, 8)
    ),
    "certain_draws": lambda d, x, y: (
        paddle.bernoulli((x > 0).astype("float32")),
        paddle.randint(3, 4, [2, 3]),
    ),
    "numbers_from_data": lambda d, x, y: (
        paddle.scale(x, y.max().reshape([1]), 0.5),
        paddle.clip(x, y.mean(), y.max()),
        paddle.full([2, 3], y.min().reshape([1])),
    ),
}


def kept_rows(x: Any, y: Any) -> Any:
    """The first row is always among them."""
    keeps = paddle.concat([paddle.ones([1], "bool"), y[1:, 0, 0] > 0])
    return paddle.gather(x, paddle.nonzero(keeps).flatten())


def count_of(rows: Any) -> Any:
    return paddle.shape(rows)[0:1]


def last_of(rows: Any) -> Any:
    """One row, although only the step can tell."""
    return paddle.slice(rows, [0], [count_of(rows) - 1], [count_of(rows)])


# Each takes a tensor whose first dimension depends on the data, and another.
BOUNDED: dict[str, Function] = {
    "nonzero": lambda d, x, y: (paddle.nonzero(x > 0), paddle.nonzero(x > 5), paddle.numel(x)),
    "elementwise": lambda d, x, y: functional.softmax(x * 2 + y[0]).transpose([1, 0, 2]) @ y[0].T,
    "reduce": lambda d, x, y: [
        getattr(paddle, name)(x, d.choice(None, 0, 1))
        for name in ("sum", "mean", "max", "min", "prod", "argmax", "argmin")
    ],
    "any": lambda d, x, y: (paddle.any(x > 1.5, 0), paddle.all(x > -1.5, 0)),
    "concat": lambda d, x, y: (paddle.concat([x, y, kept_rows(y, -y)]), paddle.concat([x, x], 2)),
    "slice": lambda d, x, y: (
        x[1:],
        x[-1],
        x[: d.integer(1, 4), 1],
        paddle.slice(y, [0], [0], [count_of(x)]),
    ),
    "reshape": lambda d, x, y: (
        x.reshape([-1, x.shape[2]]),
        x.unsqueeze(0),
        x.reshape([count_of(x), -1]),
    ),
    "sort": lambda d, x, y: (
        paddle.topk(x, 1, 0),
        paddle.argsort(x, 0, d.flag()),
        paddle.topk(y[:, 0, 0], count_of(x).astype("int32")),
    ),
    "sizes": lambda d, x, y: (
        paddle.full([count_of(x), 2], 3.0),
        paddle.arange(count_of(x)),
        paddle.expand(y[0, :1], [count_of(x), y.shape[2]]) + x[:, 0],
        paddle.tile(y[0, :1], [count_of(x), 2]),
    ),
    "lookup": lambda d, x, y: (
        functional.embedding((x[:, 0] > 0).astype("int64"), y[0]),
        paddle.gather_nd(y, paddle.nonzero(y[:, :, 0] > 0)),
    ),
    "scatter": lambda d, x, y: paddle.scatter(y, paddle.arange(count_of(x)), x),
    "broadcast": lambda d, x, y: (
        last_of(x) + y,
        x * last_of(x),
        paddle.expand(last_of(x), y.shape),
        paddle.expand(last_of(x), [count_of(x), -1, -1]),
    ),
    "range": lambda d, x, y: (
        paddle.arange(0.5, count_of(x).astype("float32") * 1.3, dtype="float32") * 0.25,
        paddle.arange(count_of(x), dtype="int32"),
    ),
    "split": lambda d, x, y: (
        paddle.split(paddle.concat([x, x * 2]), 2),
        paddle.split(paddle.concat([y, x]), [count_of(x).astype("int32"), 1, -1]),
    ),
    "set_value": lambda d, x, y: (
        paddle.static.setitem(y * 1, slice(0, count_of(x)), x),
        paddle.static.setitem(x * 1, (slice(None), slice(1, None, 2)), x[:, 1::2] * 3),
        paddle.static.setitem(x * 1, (slice(1, None), 2), y[0, 0]),
        paddle.static.setitem(y * 1, (slice(None), slice(count_of(x) - 1, None)), 0.5),
    ),
    "grid_sample": lambda d, x, y: (
        functional.grid_sample(x.unsqueeze(1), paddle.stack([x, x * x - 1], 3) / 2),
        functional.grid_sample(
            x[:, 0].unsqueeze([0, 1]),
            paddle.stack([y, y * y - 1], 3)[:1] / 1.5,
            align_corners=d.flag(),
        ),
    ),
    "from_the_end": lambda d, x, y: paddle.index_select(x, paddle.assign(np.array([-1, 0]))),
}


def looped(draw: Draw, x: Any, y: Any) -> Any:
    """The two carried tensors swap places, and the body reads an outer one after it writes."""
    limit = draw.real(20, 200)

    def body(count: Any, a: Any, b: Any) -> Any:
        grown = static.cond(count % 2 == 0, lambda: a * 1.5, lambda: a + 1)
        return count + 1, b + 0, grown + paddle.abs(y)

    start = [paddle.zeros([1], "int64"), paddle.abs(x), paddle.abs(y)]
    return static.while_loop(lambda count, a, b: a.max() < limit, body, start)


def unrolled(draw: Draw, x: Any, y: Any) -> Any:
    array = paddle.tensor.create_array("float32")

    def body(index: Any, total: Any) -> Any:
        total = paddle.tanh(total + paddle.gather(x, index)[0])
        paddle.tensor.array_write(total, index, array)
        return index + 1, total

    count = paddle.shape(x)[0:1].astype("int64")
    static.while_loop(lambda index, total: index < count, body, [paddle.zeros([1], "int64"), y[0]])
    joined = paddle.tensor.manipulation.tensor_array_to_tensor(array, 0, draw.flag())[0]
    return joined, paddle.tensor.array_length(array), paddle.tensor.array_read(array, count - 2)


def asserted(draw: Draw, x: Any, y: Any) -> Any:
    static.control_flow.Assert(paddle.shape(x)[0] > 1)
    return paddle.static.Print(x[0, 0], first_n=0, summarize=1) + 1


def overwritten(draw: Draw, x: Any, y: Any) -> Any:
    def overwrite() -> None:
        paddle.assign(y, x)

    static.cond(y.sum() > 1000, overwrite)
    return x * 2


CONTROL_FLOW: dict[str, Function] = {
    "input_of_a_skipped_branch": overwritten,
    "cond": lambda d, x, y: static.cond(
        x.sum() > 0, lambda: (x @ y[0].T, x), lambda: (y @ x[0].T, x + y)
    ),
    "cond_on_shapes": lambda d, x, y: static.cond(
        paddle.shape(x)[0] > 4, lambda: x[2], lambda: y[0] * 2
    ),
    "cond_of_two_sizes": lambda d, x, y: static.cond(
        x.sum() > 0, lambda: kept_rows(x, y), lambda: y[:1]
    )
    * 2,
    "nested_cond": lambda d, x, y: static.case(
        [(x.sum() > 3, lambda: x), (y.sum() > 0, lambda: y)], lambda: x * y
    ),
    "while": looped,
    "while_on_shapes": unrolled,
    "assert": asserted,
}


def two_tensors(draw: Draw) -> list[np.ndarray]:
    shape = draw.integers(3, 3, 6)
    return [draw.floats(shape), draw.floats(shape)]


@uses(*DIFFERENTIABLE, *FORWARD_ONLY, *CONTROL_FLOW)
def on_two_tensors(draw: Draw, name: str) -> Use:
    function = (DIFFERENTIABLE | FORWARD_ONLY | CONTROL_FLOW)[name]
    return Use(
        lambda x, y: function(draw, x, y), two_tensors(draw), 2 if name in DIFFERENTIABLE else None
    )


@uses(*(f"bounded.{name}" for name in BOUNDED))
def on_kept_rows(draw: Draw, name: str) -> Use:
    return Use(lambda x, y: BOUNDED[name](draw, kept_rows(x, y), y), two_tensors(draw), None)


@uses("swiglu", only_if=IS_PIR)
def gated(draw: Draw, name: str) -> Use:
    return Use(paddle.incubate.nn.functional.swiglu, two_tensors(draw), 2)


@uses("linear_v2", only_if=IS_PIR)
def linear_as_one_op(draw: Draw, name: str) -> Use:
    rows, features, outputs = draw.integers(3, 2, 6)
    transposes = draw.flag()
    weight = draw.floats([outputs, features] if transposes else [features, outputs])
    return Use(
        lambda x, w, b: paddle._C_ops.linear_v2(x, w, b, transposes),
        [draw.floats([2, rows, features]), weight, draw.floats([outputs])],
        3,
    )


@uses("temporal_shift")
def temporal_shift(draw: Draw, name: str) -> Use:
    frames, ratio, layout = draw.integer(2, 4), draw.real(0.15, 0.45), draw.choice("NCHW", "NHWC")
    x = draw.floats([2 * frames, draw.integer(7, 9), 2, draw.integer(7, 9)])
    return Use(lambda x: functional.temporal_shift(x, frames, ratio, data_format=layout), [x])


@uses("grid_sample")
def grid_sample(draw: Draw, name: str) -> Use:
    mode, padding = (
        draw.choice("bilinear", "bilinear", "nearest"),
        draw.choice("zeros", "border", "reflection"),
    )
    aligns, size = draw.flag(), [2, 3, *draw.integers(2, 2, 6)]

    def sample(x: Any, theta: Any) -> Any:
        return functional.grid_sample(
            x, functional.affine_grid(theta, size, aligns), mode, padding, aligns
        )

    return Use(
        sample, [draw.floats([2, 3, *draw.integers(2, 3, 7)]), draw.floats([2, 2, 3], -1, 1)], 2
    )


# The ops of Paddle 1 and of its inference passes, on [2, 6, height, width] and on [6].
OLD_OPS: dict[str, Function] = {
    "affine_channel": lambda d, x, v: append_op(
        "affine_channel", {"X": x, "Scale": v, "Bias": v * v}, "Out", data_layout="NCHW"
    ),
    "lrn": lambda d, x, v: append_op(
        "lrn", {"X": x}, "Out MidOut", n=d.choice(3, 5), alpha=0.2, data_format="NCHW"
    )[0],
    "shuffle_channel": lambda d, x, v: append_op(
        "shuffle_channel", {"X": x}, "Out", group=d.integer(2, 3)
    ),
    "norm_op": lambda d, x, v: append_op("norm", {"X": x}, "Out Norm", axis=d.axis(4))[0],
    "l1_norm": lambda d, x, v: append_op("l1_norm", {"X": x}, "Out"),
    "reverse": lambda d, x, v: append_op("reverse", {"X": x}, "Out", axis=d.sample(4, 2)),
    "crop_op": lambda d, x, v: append_op(
        "crop", {"X": x}, "Out", shape=[2, 3, 2, 2], offsets=[0, *d.integers(3, 0, 1)]
    ),
    "bicubic_interp": lambda d, x, v: append_op(
        "bicubic_interp",
        {"X": x},
        "Out",
        scale=d.real(1, 2),
        interp_method="bicubic",
        align_corners=d.flag(),
    ),
    "linear_interp": lambda d, x, v: append_op(
        "linear_interp",
        {"X": x[0]},
        "Out",
        out_w=d.integer(2, 9),
        interp_method="linear",
        align_corners=d.flag(),
    ),
    "trilinear_interp": lambda d, x, v: append_op(
        "trilinear_interp",
        {"X": x[None]},
        "Out",
        scale=1.5,
        interp_method="trilinear",
        align_corners=d.flag(),
    ),
    "fc": lambda d, x, v: append_op(
        "fc",
        {"Input": x.transpose([0, 2, 3, 1]), "W": paddle.outer(v, v + 1), "Bias": v},
        "Out",
        in_num_col_dims=3,
        activation_type=d.choice("", "relu"),
    ),
    "normalized_sigmoid": lambda d, x, v: append_op(
        "sigmoid_cross_entropy_with_logits",
        {"X": x, "Label": (x > 1).astype("float32")},
        "Out",
        normalize=True,
        ignore_index=1,
    ),
}


@uses(*(f"old.{name}" for name in OLD_OPS), only_if=not IS_PIR)
def old_op(draw: Draw, name: str) -> Use:
    """fc has no gradient, and Paddle's of shuffle_channel is wrong."""
    inputs = [draw.floats([2, 6, *draw.integers(2, 3, 6)]), draw.floats([6])]
    return Use(
        lambda x, v: OLD_OPS[name](draw, x, v),
        inputs,
        None if name in ("fc", "shuffle_channel") else 1,
    )


@uses("quantize_linear", only_if=not IS_PIR)
def linear_quantization(draw: Draw, name: str) -> Use:
    bits, axis = draw.choice(4, 8), draw.integer(-1, 1)

    def round_trip(x: Any, scale: Any) -> Any:
        for op in ("quantize_linear", "dequantize_linear"):
            inputs = {"X": x, "Scale": scale, "ZeroPoint": scale * 0}
            x = append_op(op, inputs, "Y", quant_axis=axis, bit_length=bits)[0]
        return x

    return Use(
        round_trip, [draw.floats([4, 4, 3]), draw.floats([1 if axis < 0 else 4], 0.5, 2)], None
    )


QUANTIZERS = (
    "quantize_abs_max quantize_range_abs_max quantize_moving_average_abs_max "
    "channel_wise_quantize_abs_max quantize_dequantize_abs_max "
    "quantize_dequantize_moving_average_abs_max "
    "channel_wise_quantize_dequantize_abs_max"
)


@uses(
    *(f"fake_{name}" for name in QUANTIZERS.split()),
    "moving_average_abs_max_scale",
    only_if=not IS_PIR,
)
def fake_quantization(draw: Draw, name: str) -> Use:
    settings = {
        "bit_length": draw.choice(4, 8),
        "quant_axis": draw.integer(0, 1),
        "is_test": "range" in name or ("quantize_moving" in name and draw.flag()),
    }

    def quantize(x: Any, scale: Any) -> Any:
        inputs, outputs = {"X": x}, "Out OutScale"
        if "average" in name or "range" in name:
            inputs |= {"InScale": scale} if name.startswith("fake") else {}
        if "average" in name:
            inputs |= {"InState": scale + 1, "InAccum": scale * 3}
            outputs += " OutState OutAccum"
        results = append_op(name, inputs, outputs, **settings)
        return results[:1] if settings["is_test"] else results

    return Use(
        quantize,
        [draw.floats([3, 4, 2, 2]), draw.floats([1], 0.5, 2)],
        1 if "dequantize" in name else None,
    )


@uses("fake_dequantize", only_if=not IS_PIR)
def fake_dequantization(draw: Draw, name: str) -> Use:
    def dequantize(x: Any, scales: Any) -> Any:
        op = "fake_channel_wise_dequantize_max_abs"
        return (
            append_op(
                "fake_dequantize_max_abs",
                {"X": x, "Scale": scales[:1]},
                "Out",
                max_range=draw.real(7, 127),
            ),
            append_op(
                op,
                {"X": x, "Scales": [scales]},
                "Out",
                quant_bits=[8],
                quant_axis=draw.integer(0, 1),
            ),
            append_op(op, {"X": x, "Scales": [scales, scales[1:2]]}, "Out", quant_bits=[8, 4]),
        )

    return Use(
        dequantize, [np.round(draw.floats([4, 4, 2, 3], -127, 127)), draw.floats([4], 0.5, 2)], None
    )
