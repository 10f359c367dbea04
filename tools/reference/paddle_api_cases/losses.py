"""The losses of paddle.nn."""

from typing import Any

import numpy as np
from paddle import nn

from reference.op_cases.case import Draw
from reference.paddle_api_cases.layers import layers
from reference.paddle_api_cases.use import IS_PIR, Use, uses


def reduced(draw: Draw, name: str, **settings: Any) -> Any:
    return getattr(nn, name)(reduction=draw.choice("mean", "sum", "none"), **settings)


def signs(draw: Draw, shape: list[int]) -> np.ndarray:
    return (2 * draw.ids(shape, 2) - 1).astype("float32")


@uses(
    *layers("MSELoss L1Loss SmoothL1Loss BCELoss KLDivLoss PoissonNLLLoss MultiLabelSoftMarginLoss")
)
def on_two_tensors(draw: Draw, name: str) -> Use:
    shape = draw.integers(2, 2, 6)
    settings = {"full": draw.flag(), "log_input": draw.flag()} if "Poisson" in name else {}
    target = draw.floats(shape, 0.05, 3 if "Poisson" in name else 0.95)
    return Use(reduced(draw, name, **settings), [draw.floats(shape, 0.05, 0.95), target])


@uses(*layers("BCEWithLogitsLoss"))
def with_logits(draw: Draw, name: str) -> Use:
    shape = draw.integers(2, 2, 6)
    inputs = [draw.floats(shape), draw.floats(shape, 0, 1), draw.floats(shape[1:], 0.5, 2)]
    # Paddle 2 applies pos_weight to only a part of the term that it belongs to.
    return Use(lambda x, y, w: reduced(draw, name, pos_weight=w if IS_PIR else None)(x, y), inputs)


@uses(*layers("SoftMarginLoss HingeEmbeddingLoss MarginRankingLoss CosineEmbeddingLoss"))
def with_signs(draw: Draw, name: str) -> Use:
    shape = draw.integers(2, 2, 6)
    count = 1 if name.startswith(("Soft", "Hinge")) else 2
    labels = signs(draw, shape[:1] if "Cosine" in name else shape)
    return Use(reduced(draw, name), [*(draw.floats(shape) for _ in range(count)), labels], count)


@uses(*layers("TripletMarginLoss TripletMarginWithDistanceLoss GaussianNLLLoss"))
def on_three_tensors(draw: Draw, name: str) -> Use:
    shape = draw.integers(2, 2, 6)
    layer = reduced(draw, name, **{"full" if "Gaussian" in name else "swap": draw.flag()})
    return Use(layer, [draw.floats(shape, 0.1, 2) for _ in range(3)], 3)


@uses(*layers("CrossEntropyLoss NLLLoss MultiMarginLoss"))
def on_classes(draw: Draw, name: str) -> Use:
    rows, classes = draw.integers(2, 3, 7)
    settings = {} if "Margin" in name else {"ignore_index": draw.choice(-100, 1)}
    labels = draw.ids([rows], classes)
    labels[0] = 0
    weighs = draw.flag()

    def loss(x: Any, labels: Any, weight: Any) -> Any:
        return reduced(draw, name, weight=weight if weighs else None, **settings)(x, labels)

    return Use(loss, [draw.floats([rows, classes]), labels, draw.floats([classes], 0.5, 2)])


@uses(*layers("MultiLabelMarginLoss"))
def on_label_lists(draw: Draw, name: str) -> Use:
    rows, classes = draw.integers(2, 3, 6)
    labels = np.array([[*draw.sample(classes, 2), *[-1] * (classes - 2)] for _ in range(rows)])
    return Use(reduced(draw, name), [draw.floats([rows, classes]), labels])


@uses(*layers("HSigmoidLoss AdaptiveLogSoftmaxWithLoss"))
def on_many_classes(draw: Draw, name: str) -> Use:
    classes = draw.integer(6, 20)
    layer = getattr(nn, name)(
        8, classes, **({"cutoffs": [2, 4], "div_value": 2.0} if "Adaptive" in name else {})
    )
    labels = draw.ids([6] if "Adaptive" in name else [6, 1], classes)
    return Use(layer, [draw.floats([6, 8]), labels])


@uses(*layers("CTCLoss RNNTLoss"))
def on_sequences(draw: Draw, name: str) -> Use:
    frames, count, classes = draw.integer(6, 8), draw.integer(2, 3), draw.integer(3, 5)
    lengths = [
        np.array([most, draw.integer(most - 1, most)], "int64" if name == "CTCLoss" else "int32")
        for most in (frames, count)
    ]
    labels = draw.ids([2, count], classes, "int32", 1)
    if name == "CTCLoss":
        return Use(reduced(draw, name), [draw.floats([frames, 2, classes]), labels, *lengths])
    layer = reduced(draw, name, fastemit_lambda=draw.choice(0.0, 0.1))
    return Use(layer, [np.log(draw.chances([2, frames, count + 1, classes])), labels, *lengths])
