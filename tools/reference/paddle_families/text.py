"""Text rectification and decoding. PaddleOCR's wheel has no model code, so these are our own."""

from typing import Any

import paddle
from paddle import nn

from reference.paddle_families.family import MODELS, Model

HEIGHT, WIDTH, POINTS, CLASSES, HIDDEN = 16, 40, 8, 9, 12


def lattice(rows: int, columns: int) -> Any:
    down, across = paddle.meshgrid(
        paddle.linspace(-1, 1, rows, "float64"), paddle.linspace(-1, 1, columns, "float64")
    )
    return paddle.stack([across, down], -1).reshape([-1, 2])


def spline_basis(points: Any, controls: Any) -> Any:
    distances = paddle.norm(points.unsqueeze(1) - controls.unsqueeze(0), p=2, axis=2)
    ones = paddle.ones([points.shape[0], 1], "float64")
    return paddle.concat([ones, points, paddle.square(distances) * paddle.log(distances + 1e-6)], 1)


class Rectifier(nn.Layer):  # type: ignore[misc]
    """A thin-plate spline through points that a small network predicts."""

    def __init__(self) -> None:
        super().__init__()
        layers = [nn.Conv2D(3, 4, 3), nn.PReLU(4), nn.AdaptiveAvgPool2D(2), nn.Flatten()]
        self.locate = nn.Sequential(*layers, nn.Linear(16, 2 * POINTS))

    def forward(self, x: Any) -> Any:
        controls = lattice(2, POINTS // 2)
        rows = spline_basis(controls, controls)
        constraints = paddle.concat([paddle.zeros([3, 3], "float64"), rows[:, :3].T], 1)
        solver = paddle.inverse(paddle.concat([rows, constraints])).astype("float32")
        moved = controls.astype("float32") + 0.2 * self.locate(x).reshape([-1, POINTS, 2])
        basis = spline_basis(lattice(HEIGHT, WIDTH), controls).astype("float32")
        grid = paddle.matmul(basis, paddle.matmul(solver[:, :POINTS], moved))
        return nn.functional.grid_sample(x, grid.reshape([-1, HEIGHT, WIDTH, 2]))


class AttentionDecoder(nn.Layer):  # type: ignore[misc]
    """Decodes greedily until it is sure enough, so the data decides the number of steps."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.LSTM(3 * HEIGHT, HIDDEN // 2, direction="bidirect")
        self.cell = nn.GRUCell(HIDDEN + CLASSES, HIDDEN)
        self.classify = nn.Linear(HIDDEN, CLASSES)

    def forward(self, x: Any) -> Any:
        memory = self.encoder(x.flatten(1, 2).transpose([0, 2, 1]))[0]
        hidden = paddle.zeros([paddle.shape(x)[0], HIDDEN])
        symbols = paddle.zeros([paddle.shape(x)[0]], "int64")
        answers = paddle.zeros([paddle.shape(x)[0], 30, CLASSES])
        step, evidence = paddle.zeros([], "int64"), paddle.zeros([])
        while paddle.logical_and(step < 30, evidence < 1.5):
            weights = nn.functional.softmax(paddle.sum(memory * hidden.unsqueeze(1), -1))
            context = paddle.sum(memory * weights.unsqueeze(-1), 1)
            previous = nn.functional.one_hot(symbols, CLASSES)
            hidden = self.cell(paddle.concat([context, previous], 1), hidden)[0]
            chances = nn.functional.softmax(self.classify(hidden))
            answers[:, step, :] = chances
            symbols = chances.argmax(1)
            evidence = evidence + chances.max()
            step = step + 1
        return answers, step


MODELS["tps_rectifier"] = Model(Rectifier, {"x": [2, 3, HEIGHT, WIDTH]})
MODELS["attention_decoder"] = Model(AttentionDecoder, {"x": [2, 3, HEIGHT, WIDTH]})
