"""The layers of paddle.nn."""

from typing import Any

import paddle
from paddle import nn

from reference.op_cases.case import Draw, Shape
from reference.paddle_api_cases.use import IS_PIR, Use, uses

LAYOUTS = {1: ("NCL", "NLC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


def layers(names: str) -> list[str]:
    """A `#` stands for 1, 2 and 3."""
    return [*{f"nn.{name.replace('#', n)}": None for name in names.split() for n in "123"}]


def dimensions(name: str) -> int:
    return next((int(letter) for letter in name if letter.isdigit()), 2)


def images(draw: Draw, count: int, channels: int, layout: str = "NC", least: int = 5) -> Shape:
    sizes = draw.integers(count, least, least + 4)
    batch = draw.integer(2, 3)
    return [batch, channels, *sizes] if layout.startswith("NC") else [batch, *sizes, channels]


def evaluating(layer: Any) -> Any:
    """Random masks cannot be compared."""
    layer.eval()
    return layer


@uses(
    *layers(
        "ReLU ReLU6 Sigmoid Tanh Softsign LogSigmoid Tanhshrink Hardswish Hardsigmoid "
        "Silu Swish Mish Identity"
    )
)
@uses(*layers("Softmax LogSoftmax Softmax2D Flatten"))
def plain(draw: Draw, name: str) -> Use:
    return Use(lambda x: getattr(nn, name)()(x * 2), [draw.floats(draw.shape(3, 4), -3, 3)])


@uses(
    *layers("CELU ELU LeakyReLU Hardshrink Softshrink ThresholdedReLU Softplus SELU Hardtanh GELU")
)
def with_a_number(draw: Draw, name: str) -> Use:
    number = draw.real(0.2, 1.5)
    given = {
        "SELU": (1 + number, number),
        "Hardtanh": (-number, 2 * number),
        "GELU": (draw.flag(),),
    }
    return Use(getattr(nn, name)(*given.get(name, (number,))), [draw.floats(draw.shape(), -4, 4)])


@uses(*layers("Dropout Dropout2D Dropout3D AlphaDropout FeatureAlphaDropout RReLU"))
def random(draw: Draw, name: str) -> Use:
    layer = evaluating(getattr(nn, name)(draw.real(0.1, 0.3)))
    return Use(lambda x: layer(x * 2), [draw.floats(images(draw, dimensions(name), 3, least=2))])


@uses(*layers("PReLU Maxout GLU Unflatten PixelShuffle PixelUnshuffle ChannelShuffle"))
def on_channels(draw: Draw, name: str) -> Use:
    layout, factor = draw.choice(*LAYOUTS[2]), draw.integer(2, 3)
    channels, axis = 2 * factor * factor, 1 if layout == "NCHW" else -1
    given: dict[str, tuple[Any, ...]] = {
        "PReLU": (draw.choice(1, channels), 0.25, None, layout),
        "Maxout": (factor, axis),
        "GLU": (axis,),
        "Unflatten": (axis, [factor, -1]),
    }
    shape = [2, factor * draw.integer(1, 3), factor * draw.integer(1, 3)]
    shape.insert(1 if axis == 1 else 3, channels)
    return Use(getattr(nn, name)(*given.get(name, (factor, layout))), [draw.floats(shape)])


@uses(*layers("Conv#D Conv#DTranspose"))
def convolution(draw: Draw, name: str) -> Use:
    count, groups = dimensions(name), draw.integer(1, 2)
    layout = draw.choice(*LAYOUTS[count])
    padding = draw.choice("SAME", "VALID", draw.integers(count, 0, 1), draw.integers(count, 0, 1))
    settings: dict[str, Any] = {"stride": draw.integers(count, 1, 2), "padding": padding}
    if not isinstance(padding, str):
        settings["dilation"] = draw.integers(count, 1, 2)
        if "Transpose" in name and count > 1:
            settings["output_padding"] = [stride - 1 for stride in settings["stride"]]
    window = draw.integers(count, 2, 3)
    layer = getattr(nn, name)(
        2 * groups, 3 * groups, window, groups=groups, data_format=layout, **settings
    )
    return Use(layer, [draw.floats(images(draw, count, 2 * groups, layout))])


@uses(*layers("MaxPool#D AvgPool#D LPPool1D LPPool2D"))
def pooling(draw: Draw, name: str) -> Use:
    count = dimensions(name)
    window, strides = draw.integers(count, 2, 3), draw.integers(count, 1, 2)
    settings: dict[str, Any] = {"padding": draw.integer(0, 1)}
    settings["ceil_mode"] = settings["padding"] == 0 and draw.flag()
    if "Max" in name:
        settings["return_mask"] = not settings["ceil_mode"] and draw.flag()
    if "Avg" in name:
        settings["exclusive"] = settings["ceil_mode"] or draw.flag()
    power = (draw.real(1, 3),) if "LP" in name else ()
    shape = images(draw, count, 2)
    x = draw.floats(shape, 0.1, 2) if power else draw.distinct(shape) / 100
    return Use(getattr(nn, name)(*power, window, strides, **settings), [x])


@uses(*layers("AdaptiveAvgPool#D AdaptiveMaxPool#D"))
def adaptive_pooling(draw: Draw, name: str) -> Use:
    count = dimensions(name)
    sizes = draw.integers(count, 1, 4)
    layer = getattr(nn, name)(sizes if count > 1 else sizes[0], *([True] if "Max" in name else []))
    return Use(layer, [draw.distinct(images(draw, count, 2)) / 100])


@uses(*layers("FractionalMaxPool2D FractionalMaxPool3D"))
def fractional_pooling(draw: Draw, name: str) -> Use:
    layer = getattr(nn, name)(draw.integers(dimensions(name), 2, 3), random_u=draw.real(0.1, 0.9))
    return Use(layer, [draw.distinct(images(draw, dimensions(name), 2)) / 100])


@uses(*layers("MaxUnPool#D"))
def unpooling(draw: Draw, name: str) -> Use:
    window = draw.integer(2, 3)
    pool = getattr(nn, name.replace("Un", ""))(window, return_mask=True)
    x = (
        draw.distinct([2, 2, *(window * size for size in draw.integers(dimensions(name), 1, 3))])
        / 100
    )
    return Use(lambda x: getattr(nn, name)(window)(*pool(x)), [x])


@uses(*layers("Pad#D ZeroPad#D ConstantPad#D CircularPad#D ReflectionPad#D ReplicationPad#D"))
def padding(draw: Draw, name: str) -> Use:
    count = dimensions(name)
    settings: dict[str, Any] = {"value": draw.real(-1, 1)} if "Constant" in name else {}
    if name.startswith("Pad"):
        settings["mode"] = draw.choice("constant", "reflect", "replicate", "circular")
    layer = getattr(nn, name)(draw.integers(2 * count, 0, 2), **settings)
    return Use(layer, [draw.floats(images(draw, count, 2, least=3))])


@uses(
    *layers("Upsample"),
    *(f"interpolate.{mode}" for mode in ("linear", "trilinear", "bicubic", "nearest")),
)
def resizing(draw: Draw, name: str) -> Use:
    mode = draw.choice("nearest", "bilinear", "area") if name == "Upsample" else name
    count = {"linear": 1, "trilinear": 3, "nearest": 3}.get(name, 2)
    settings: dict[str, Any] = {"size": draw.integers(count, 2, 9)}
    if mode != "area" and draw.flag():
        settings = {"scale_factor": [draw.choice(0.5, 1.5, 2.0, 1.7) for _ in range(count)]}
    if "linear" in mode or mode == "bicubic":
        settings |= {"align_corners": draw.flag(), "align_mode": draw.integer(0, 1)}
    layout = {1: "NCW", 2: "NCHW", 3: "NCDHW"}[count]
    layer = nn.Upsample(mode=mode, data_format=layout, **settings)
    return Use(layer, [draw.floats(images(draw, count, 2, least=4))])


@uses(*layers("UpsamplingNearest2D UpsamplingBilinear2D"))
def upsampling(draw: Draw, name: str) -> Use:
    return Use(getattr(nn, name)(draw.integers(2, 2, 12)), [draw.floats(images(draw, 2, 2))])


@uses(*layers("Unfold Fold"))
def patches(draw: Draw, name: str) -> Use:
    shape = images(draw, 2, 2)
    window = draw.integers(2, 1, 3)
    settings = {
        "dilations": draw.integers(2, 1, 2),
        "paddings": draw.integers(2, 0, 1),
        "strides": draw.integers(2, 1, 2),
    }
    layer = nn.Unfold(window, **settings)
    if name == "Fold":
        layer = nn.Sequential(layer, nn.Tanh(), nn.Fold(shape[2:], window, **settings))
    return Use(layer, [draw.floats(shape)])


@uses(
    *layers(
        "BatchNorm BatchNorm#D SyncBatchNorm InstanceNorm#D GroupNorm LocalResponseNorm LayerNorm"
    )
)
def norm(draw: Draw, name: str) -> Use:
    count, groups = dimensions(name), draw.integer(1, 3)
    has_layout = name.startswith(("Group", "Local")) or name in ("BatchNorm2D", "BatchNorm3D")
    layout = draw.choice(*LAYOUTS[count]) if has_layout else "NC"
    shape = images(draw, count, 2 * groups, layout, least=2)
    settings: dict[str, Any] = {"data_format": layout} if has_layout else {}
    if name.startswith(("Group", "Instance", "BatchNorm2D")) and draw.integer(0, 2) == 0:
        settings |= {"weight_attr": False, "bias_attr": False}
    given: dict[str, tuple[Any, ...]] = {
        "GroupNorm": (groups, 2 * groups),
        "LocalResponseNorm": (draw.integer(2, 5), 0.3),
        "LayerNorm": (shape[draw.integer(1, 3) :],),
    }
    layer = getattr(nn, name)(*given.get(name, (2 * groups,)), **settings)
    # Paddle's gradient of a group norm with no weights is wrong.
    return Use(
        layer, [draw.floats(shape)], None if name == "GroupNorm" and layer.weight is None else 1
    )


@uses(*layers("SpectralNorm"))
def spectral_norm(draw: Draw, name: str) -> Use:
    """Paddle's gradient of it is wrong."""
    shape = draw.integers(draw.integer(2, 4), 2, 4)
    return Use(
        nn.SpectralNorm(shape, draw.integer(0, 1), draw.integer(1, 3)), [draw.floats(shape)], None
    )


@uses(*layers("Linear Bilinear CosineSimilarity PairwiseDistance Embedding"))
def on_vectors(draw: Draw, name: str) -> Use:
    rows, width, results = draw.integers(3, 2, 9)
    x, y = draw.floats([rows, width]), draw.floats([rows, width])
    if name == "Embedding":
        return Use(
            nn.Embedding(rows, width, draw.choice(None, 1)), [draw.ids([3, results], rows)], 0
        )
    if name == "Linear":
        return Use(nn.Linear(width, results), [x])
    given: dict[str, tuple[Any, ...]] = {
        "Bilinear": (width, width, results),
        "PairwiseDistance": (draw.choice(1.0, 2.0, 2.5),),
    }
    return Use(getattr(nn, name)(*given.get(name, ())), [x, y], 2)


@uses(*layers("SimpleRNN LSTM GRU"))
def recurrent(draw: Draw, name: str) -> Use:
    batch, steps, width, hidden = draw.integers(4, 2, 5)
    time_major = draw.flag()
    layer = getattr(nn, name)(
        width, hidden, draw.integer(1, 2), draw.choice("forward", "bidirect"), time_major
    )
    x = draw.floats([steps, batch, width] if time_major else [batch, steps, width])
    if draw.flag():
        return Use(layer, [x])
    lengths = draw.ids([batch], steps + 1, "int32", 1)
    lengths[0] = steps
    return Use(lambda x, lengths: layer(x, sequence_length=lengths), [x, lengths])


@uses(*layers("SimpleRNNCell LSTMCell GRUCell RNN BiRNN"))
def cells(draw: Draw, name: str) -> Use:
    batch, steps, width, hidden = draw.integers(4, 2, 5)
    if "Cell" in name:
        return Use(getattr(nn, name)(width, hidden), [draw.floats([batch, width])])
    kind = draw.choice(nn.GRUCell, nn.LSTMCell, nn.SimpleRNNCell)
    made = [kind(width, hidden) for _ in range(2 if name == "BiRNN" else 1)]
    return Use(getattr(nn, name)(*made), [draw.floats([batch, steps, width])], None)


@uses(
    *layers(
        "MultiHeadAttention TransformerEncoderLayer TransformerEncoder "
        "TransformerDecoderLayer TransformerDecoder Transformer"
    )
)
def transformer(draw: Draw, name: str) -> Use:
    heads, width = draw.integer(1, 3), 6
    x, y = (draw.floats([2, draw.integer(2, 5), width]) for _ in range(2))
    if name == "MultiHeadAttention":
        attention = nn.MultiHeadAttention(width, heads)
        return Use(lambda x, y: attention(x, y, y), [x, y], 2)
    if name == "Transformer":
        return Use(nn.Transformer(width, heads, 1, 1, 8, 0.0), [x, y], 2)
    kind = getattr(nn, name.removesuffix("Layer") + "Layer")
    layer = kind(width, heads, 8, 0.0, draw.choice("relu", "gelu"), normalize_before=draw.flag())
    inputs = [x] if "Encoder" in name else [x, y]
    return Use(
        layer if name.endswith("Layer") else getattr(nn, name)(layer, 1), inputs, len(inputs)
    )


@uses(*layers("BeamSearchDecoder"))
def beam_search(draw: Draw, name: str) -> Use:
    decoder = nn.BeamSearchDecoder(nn.GRUCell(4, 4), 0, 1, 2, nn.Embedding(6, 4), nn.Linear(4, 6))
    return Use(lambda state: nn.dynamic_decode(decoder, state, 4)[0], [draw.floats([2, 4])], None)


def optimizer_of(draw: Draw, name: str) -> Any:
    settings: dict[str, dict[str, Any]] = {
        "Momentum": {"use_nesterov": draw.flag(), "weight_decay": 0.01},
        "RMSProp": {"centered": draw.flag(), "momentum": draw.choice(0.0, 0.9)},
        "Lamb": {"lamb_weight_decay": draw.choice(0.0, 0.1)},
        "RAdam": {"beta2": 0.9},
        "ASGD": {"batch_num": draw.integer(1, 3)},
        "amsgrad": {"amsgrad": True},
    }
    if name.startswith("Clip"):
        return paddle.optimizer.SGD(0.01, grad_clip=getattr(nn, name)(draw.real(0.1, 2)))
    kind = draw.choice("Adam", "AdamW") if name == "amsgrad" else name
    return getattr(paddle.optimizer, kind)(draw.real(0.002, 0.01), **settings.get(name, {}))


# LBFGS needs a closure, so it has no static graph.
@uses(
    *(
        f"optimizer.{name}"
        for name in paddle.optimizer.__all__
        if name not in ("Optimizer", "LBFGS")
    )
)
@uses("optimizer.amsgrad", only_if=IS_PIR)
@uses(*layers("ClipGradByNorm ClipGradByValue ClipGradByGlobalNorm"))
def training(draw: Draw, name: str) -> Use:
    layer = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
    return Use(layer, [draw.floats([5, 3])], optimizer=lambda: optimizer_of(draw, name))
