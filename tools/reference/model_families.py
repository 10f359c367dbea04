"""Small models of the families that people save from Paddle, using the calls that the real ones do.

Each reads its sizes from its inputs, so that an export with dynamic sizes has shape arithmetic.
"""

import paddle
from paddle import Tensor, nn
from paddle.nn import functional


def conv_block(
    inputs: int, outputs: int, window: int, stride: object = 1, groups: int = 1
) -> nn.Layer:
    conv = nn.Conv2D(inputs, outputs, window, stride, window // 2, groups=groups, bias_attr=False)
    return nn.Sequential(conv, nn.BatchNorm2D(outputs), nn.Hardswish())


class SqueezeExcite(nn.Layer):  # type: ignore[misc]
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.squeeze = nn.Conv2D(channels, channels // 2, 1)
        self.excite = nn.Conv2D(channels // 2, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        gate = self.excite(functional.relu(self.squeeze(functional.adaptive_avg_pool2d(x, 1))))
        return x * functional.hardsigmoid(gate, slope=0.2)


def mobile_block(channels: int, stride: object) -> nn.Layer:
    return nn.Sequential(
        conv_block(channels, channels, 3, stride, groups=channels),
        SqueezeExcite(channels),
        conv_block(channels, channels, 1),
    )


class TextDetector(nn.Layer):  # type: ignore[misc]
    """A feature pyramid with a differentiable-binarization head."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = conv_block(3, 8, 3, 4)
        self.middle = mobile_block(8, 2)
        self.top = conv_block(8, 8, 3, 2)
        self.head = nn.Sequential(
            nn.Conv2DTranspose(16, 4, 2, 2),
            nn.BatchNorm2D(4),
            nn.ReLU6(),
            nn.Conv2DTranspose(4, 1, 2, 2),
        )

    def forward(self, image: Tensor) -> Tensor:
        fine = self.stem(image)
        middle = self.middle(fine)
        top = self.top(middle)
        fine = fine + functional.upsample(middle, scale_factor=2, mode="nearest", align_mode=1)
        top = functional.interpolate(top, paddle.shape(fine)[2:], mode="bilinear")
        return functional.sigmoid(self.head(paddle.concat([fine, top], axis=1)))


class DirectionClassifier(nn.Layer):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(conv_block(3, 8, 3, 2), mobile_block(8, (2, 1)), nn.MaxPool2D(2))
        self.classes = nn.Linear(8, 2)

    def forward(self, image: Tensor) -> Tensor:
        x = functional.adaptive_avg_pool2d(self.body(image), 1)
        return functional.softmax(self.classes(x.reshape([x.shape[0], x.shape[1]])), axis=1)


class SvtrRecognizer(nn.Layer):  # type: ignore[misc]
    """Attention over an image's patches, then a character for each column."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            conv_block(3, 8, 3, 2), nn.Pad2D([1, 1, 0, 0], "reflect"), nn.AvgPool2D([3, 2])
        )
        self.norm = nn.LayerNorm(8)
        self.qkv = nn.Linear(8, 24)
        self.mix = nn.Sequential(nn.Linear(8, 8), nn.Swish(), nn.Dropout(0.1))
        self.characters = nn.Linear(8, 11)

    def forward(self, image: Tensor) -> Tensor:
        x = self.body(image)
        _, channels, height, width = x.shape
        patches = x.flatten(2).transpose([0, 2, 1])
        qkv = self.qkv(self.norm(patches)).reshape([0, height * width, 3, 2, channels // 2])
        qkv = qkv.transpose([2, 0, 3, 1, 4])
        weights = functional.softmax((qkv[0] * 0.5).matmul(qkv[1].transpose([0, 1, 3, 2])))
        mixed = weights.matmul(qkv[2]).transpose([0, 2, 1, 3]).reshape([0, -1, channels])
        x = (patches + self.mix(mixed)).reshape([0, height, width, channels]).mean(axis=1)
        return functional.softmax(self.characters(x), axis=2)


class CrnnRecognizer(nn.Layer):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(conv_block(3, 8, 3, 2), nn.MaxPool2D([8, 2]))
        self.lstm = nn.LSTM(8, 6, num_layers=2, direction="bidirectional")
        self.characters = nn.Linear(12, 11)

    def forward(self, image: Tensor) -> Tensor:
        columns = self.body(image).squeeze(axis=2).transpose([0, 2, 1])
        return functional.softmax(self.characters(self.lstm(columns)[0]), axis=2)


VOCABULARY = 23


class Transformer(nn.Layer):  # type: ignore[misc]
    def __init__(self, normalize_before: bool) -> None:
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, 8, padding_idx=0)
        self.positions = nn.Embedding(16, 8)
        self.norm = nn.LayerNorm(8)
        layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", normalize_before=normalize_before)
        self.encoder = nn.TransformerEncoder(layer, 1)


class Ernie(Transformer):
    """BERT's graph too. It classifies the first token, and predicts those at `places`."""

    def __init__(self) -> None:
        super().__init__(normalize_before=False)
        self.types = nn.Embedding(2, 8)
        self.pooler = nn.Linear(8, VOCABULARY)

    def forward(self, ids: Tensor, places: Tensor) -> Tensor:
        mask = paddle.unsqueeze((ids == 0).astype("float32") * -1e4, axis=[1, 2])
        ones = paddle.ones(paddle.shape(ids), "int64")
        x = self.words(ids) + self.positions(paddle.cumsum(ones, axis=1) - ones)
        x = self.encoder(self.norm(x + self.types(paddle.zeros_like(ids))), mask)
        picked = paddle.gather(x.reshape([-1, 8]), places)
        words = paddle.matmul(picked, self.words.weight, transpose_y=True)
        return words + paddle.tanh(self.pooler(x[:, 0]))


class Gpt(Transformer):
    """It gives the log-probabilities of the likeliest next tokens."""

    def __init__(self) -> None:
        super().__init__(normalize_before=True)

    def forward(self, ids: Tensor) -> Tensor:
        shape = paddle.shape(ids)
        length = shape[-1]
        positions = paddle.expand(paddle.arange(0, length, dtype="int64").unsqueeze(0), shape)
        causal = paddle.tril(paddle.ones([1, 1, 16, 16], "int64"))[:, :, :length, :length]
        visible = (ids != 0).astype("int64")[:, None, None, :] & causal
        x = self.encoder(self.words(ids) + self.positions(positions), (1.0 - visible) * -1e4)
        logits = paddle.matmul(self.norm(x), self.words.weight, transpose_y=True)
        return paddle.topk(functional.log_softmax(logits), 3)[0]
