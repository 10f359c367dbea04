"""An MLP and a GPT in Paddle's static-mode API, annotated for its auto-parallel engine."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import paddle
from paddle import nn
from paddle.base.layer_helper import LayerHelper
from paddle.distributed.fleet import auto
from paddle.nn import functional


@dataclass(frozen=True)
class ModelSettings:
    model: str = "mlp"
    layers: int = 2
    dimension: int = 16
    heads: int = 2
    seq_len: int = 8
    # The MLP's classes too.
    vocab_size: int = 32
    dropout: float = 0.0
    # "dp" splits the batch, "tp" the weights, "reshard" activations too, and "pp" the layers.
    split: str = "dp"
    ranks: int = 2
    recompute: bool = False


class Annotator:
    """Marks tensors with their placement under one way of splitting a model."""

    def __init__(self, settings: ModelSettings) -> None:
        self.settings = settings

    def place(self, tensor: Any, axis: int | None, layer: int) -> Any:
        ranks = list(range(self.settings.ranks))
        if self.settings.split == "pp":
            ranks, axis = [min(layer * len(ranks) // self.settings.layers, ranks[-1])], None
        spec = ["x" if index == axis else None for index in range(len(tensor.shape))]
        return auto.shard_tensor(tensor, auto.ProcessMesh(ranks, ["x"]), spec)

    def feed(self, tensor: Any, layer: int) -> None:
        # With no annotation at all, the engine splits the batch.
        if self.settings.split != "dp":
            self.place(tensor, None, layer)

    def weight(self, tensor: Any, axis: int | None, layer: int) -> None:
        if self.settings.split != "dp":
            self.place(tensor, axis, layer)

    def hidden(self, tensor: Any, layer: int) -> Any:
        """Splits the features and gathers them again, so that the resharder has work."""
        if self.settings.split != "reshard":
            return tensor
        whole = self.place(tensor, None, layer)
        split = self.place(paddle.scale(whole, 0.5), len(tensor.shape) - 1, layer)
        return self.place(paddle.scale(split, 2.0), None, layer)


def linear(inputs: int, outputs: int) -> Any:
    return nn.Linear(inputs, outputs, paddle.ParamAttr(initializer=nn.initializer.Normal(0, 0.1)))


def dropout(x: Any, settings: ModelSettings) -> Any:
    return functional.dropout(x, settings.dropout) if settings.dropout else x


class FeedForward(nn.Layer):  # type: ignore[misc]
    def __init__(self, settings: ModelSettings, layer: int) -> None:
        super().__init__()
        self.settings, self.layer = settings, layer
        self.norm = nn.LayerNorm(settings.dimension)
        self.up = linear(settings.dimension, 4 * settings.dimension)
        self.down = linear(4 * settings.dimension, settings.dimension)

    def forward(self, x: Any) -> Any:
        annotator = Annotator(self.settings)
        annotator.weight(self.norm.weight, None, self.layer)
        annotator.weight(self.up.weight, 1, self.layer)
        annotator.weight(self.down.weight, 0, self.layer)
        wide = functional.gelu(self.up(self.norm(x)), approximate=True)
        return x + dropout(self.down(wide), self.settings)


class Attention(nn.Layer):  # type: ignore[misc]
    def __init__(self, settings: ModelSettings, layer: int) -> None:
        super().__init__()
        self.settings, self.layer = settings, layer
        self.norm = nn.LayerNorm(settings.dimension)
        self.qkv = linear(settings.dimension, 3 * settings.dimension)
        self.out = linear(settings.dimension, settings.dimension)

    def forward(self, x: Any, mask: Any) -> Any:
        annotator = Annotator(self.settings)
        annotator.weight(self.norm.weight, None, self.layer)
        annotator.weight(self.qkv.weight, 1, self.layer)
        annotator.weight(self.out.weight, 0, self.layer)
        heads = self.settings.heads
        width = self.settings.dimension // heads
        qkv = paddle.reshape(self.qkv(self.norm(x)), [0, 0, heads, 3 * width])
        query, key, value = paddle.split(paddle.transpose(qkv, [0, 2, 1, 3]), 3, axis=-1)
        scores = paddle.scale(paddle.matmul(query, key, transpose_y=True), width**-0.5)
        weights = functional.softmax(scores + paddle.scale(mask, 1e4, -1.0, bias_after_scale=False))
        mixed = paddle.transpose(
            paddle.matmul(dropout(weights, self.settings), value), [0, 2, 1, 3]
        )
        merged = paddle.reshape(mixed, [0, 0, self.settings.dimension])
        return x + dropout(self.out(merged), self.settings)


def segment(layer: Any, settings: ModelSettings) -> Any:
    return auto.recompute(layer) if settings.recompute else layer


class Mlp(nn.Layer):  # type: ignore[misc]
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.settings = settings
        self.blocks = nn.LayerList(FeedForward(settings, i) for i in range(settings.layers))
        self.head = linear(settings.dimension, settings.vocab_size)

    def forward(self, x: Any) -> Any:
        annotator = Annotator(self.settings)
        annotator.feed(x, 0)
        for index, block in enumerate(self.blocks):
            x = annotator.hidden(segment(block, self.settings)(x), index)
        annotator.weight(self.head.weight, None, self.settings.layers)
        return self.head(x)

    def loss(self, logits: Any, label: Any) -> Any:
        Annotator(self.settings).feed(label, self.settings.layers)
        return functional.cross_entropy(logits, label)


class Gpt(nn.Layer):  # type: ignore[misc]
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.settings = settings
        self.words = nn.Embedding(settings.vocab_size, settings.dimension)
        self.positions = nn.Embedding(settings.seq_len, settings.dimension)
        self.attentions = nn.LayerList(Attention(settings, i) for i in range(settings.layers))
        self.blocks = nn.LayerList(FeedForward(settings, i) for i in range(settings.layers))
        self.norm = nn.LayerNorm(settings.dimension)
        # A tied weight would have to be on the first stage and on the last.
        self.head = (
            linear(settings.dimension, settings.vocab_size) if settings.split == "pp" else None
        )

    def forward(self, tokens: Any, positions: Any, mask: Any) -> Any:
        annotator = Annotator(self.settings)
        for feed in (tokens, positions, mask):
            annotator.feed(feed, 0)
        annotator.weight(self.words.weight, 0, 0)
        x = dropout(self.words(tokens) + self.positions(positions), self.settings)
        for index, (attention, block) in enumerate(zip(self.attentions, self.blocks, strict=True)):
            x = segment(attention, self.settings)(x, mask)
            x = annotator.hidden(segment(block, self.settings)(x), index)
        if self.head is not None:
            return self.head(self.norm(x))
        return paddle.matmul(self.norm(x), self.words.weight, transpose_y=True)

    def loss(self, logits: Any, labels: Any, weights: Any) -> Any:
        for feed in (labels, weights):
            Annotator(self.settings).feed(feed, self.settings.layers)
        losses = functional.cross_entropy(logits, labels.unsqueeze(2), reduction="none")
        weights = weights.reshape([-1])
        return paddle.sum(losses.reshape([-1]) * weights) / paddle.sum(weights)


class Samples(paddle.io.Dataset):  # type: ignore[misc]
    """Each sample depends only on its index. The first `inputs` fields go to the model."""

    def __init__(self, settings: ModelSettings, count: int) -> None:
        self.settings, self.count = settings, count
        self.inputs = 1 if settings.model == "mlp" else 3

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        random = np.random.default_rng(index)
        if self.settings.model == "mlp":
            features = random.uniform(-1, 1, self.settings.dimension).astype(np.float32)
            return features, random.integers(self.settings.vocab_size, size=1)
        length = self.settings.seq_len
        tokens = random.integers(self.settings.vocab_size, size=length + 1)
        mask = np.tril(np.ones((1, length, length), np.float32))
        return tokens[:-1], np.arange(length), mask, tokens[1:], np.ones(length, np.float32)

    def batch(self, index: int, size: int) -> dict[str, Any]:
        """The feeds of a step, under the names that the engine gives them."""
        fields = list(zip(*(self[index * size + row] for row in range(size)), strict=True))
        names = [f"input{i}" for i in range(self.inputs)]
        names += [f"label{i}" for i in range(len(fields) - self.inputs)]
        return {name: np.stack(field) for name, field in zip(names, fields, strict=True)}


def append_op(kind: str, inputs: dict[str, Any], **attributes: object) -> Any:
    helper = LayerHelper(kind)
    out = helper.create_variable_for_type_inference(inputs["X"].dtype)
    helper.append_op(type=kind, inputs=inputs, outputs={"Out": out}, attrs=attributes)
    return out


def restore_legacy_functions() -> None:
    """In Paddle 3.3 these build only PIR, though its tuner and its clipping need ProgramDescs."""
    paddle.matmul = lambda x, y, transpose_y=False: append_op(
        "matmul_v2", {"X": x, "Y": y}, trans_x=False, trans_y=transpose_y
    )
    paddle.sum = lambda x: append_op("reduce_sum", {"X": x}, dim=[], reduce_all=True)
    paddle.static.Variable.sum = paddle.sum
    paddle.sqrt = lambda x: append_op("sqrt", {"X": x})
    paddle.maximum = lambda x, y: append_op("elementwise_max", {"X": x, "Y": y}, axis=-1)
    functional.gelu = lambda x, approximate: append_op("gelu", {"X": x}, approximate=approximate)


def make_model(settings: ModelSettings) -> Any:
    if int(paddle.version.major) >= 3:
        restore_legacy_functions()
    return {"mlp": Mlp, "gpt": Gpt}[settings.model](settings)
