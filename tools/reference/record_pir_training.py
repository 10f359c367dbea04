"""Saves training programs as Paddle 3 does by default, with the losses that Paddle computes.

Each folder gets `main_program.json`, `.pdparams` and `.pdopt` from `paddle.static.save` after one
step, `startup_program.json`, a .npy file for each feed, and `record.json`.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle import nn
from paddle.vision import models as vision
from paddle.vision.models.resnet import BasicBlock

import shakedown_paddle

STEPS, BATCH, CLASSES, WIDTH = 4, 4, 11, 16
RANDOM = np.random.default_rng(0)
Feeds = dict[str, np.ndarray]


def small_resnet() -> Any:
    shortcut = nn.Sequential(nn.Conv2D(4, 8, 1, 2, bias_attr=False), nn.BatchNorm2D(8))
    stem = [nn.Conv2D(3, 4, 3, padding=1), nn.BatchNorm2D(4), nn.ReLU(), nn.MaxPool2D(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(8, CLASSES)]
    return nn.Sequential(*stem, BasicBlock(4, 4), BasicBlock(4, 8, 2, shortcut), *head)


def transformer(ids: Any) -> Any:
    """Its output layer is tied to its embedding."""
    embedding = nn.Embedding(CLASSES, WIDTH)
    layer = nn.TransformerEncoderLayer(WIDTH, 2, 2 * WIDTH, 0.0, "gelu")
    hidden = nn.TransformerEncoder(layer, 2)(embedding(ids))
    return paddle.matmul(hidden, embedding.weight, transpose_y=True)


def classified(size: int) -> Feeds:
    images = RANDOM.normal(size=(BATCH, 3, size, size)).astype("float32")
    return {"x": images, "label": RANDOM.integers(0, CLASSES, (BATCH, 1))}


def momentum() -> Any:
    return paddle.optimizer.Momentum(0.002, weight_decay=1e-4)


def adamw() -> Any:
    return paddle.optimizer.AdamW(0.003, epsilon=1e-5, grad_clip=nn.ClipGradByGlobalNorm(1.0))


def record(
    model: Callable[[Any], Any],
    optimizer: Callable[[], Any],
    feeds: Feeds,
    folder: Path,
    binaries: Path | None,
) -> None:
    folder.mkdir(parents=True)
    main, startup = paddle.static.Program(), paddle.static.Program()
    paddle.seed(0)
    with paddle.static.program_guard(main, startup), paddle.utils.unique_name.guard():
        x, label = (
            paddle.static.data(name, [-1, *array.shape[1:]], array.dtype.name)
            for name, array in feeds.items()
        )
        loss = nn.functional.cross_entropy(model(x), label)
        optimizer().minimize(loss)
    executor = paddle.static.Executor(paddle.CPUPlace())
    with paddle.static.scope_guard(paddle.static.Scope()), tempfile.TemporaryDirectory() as scratch:
        executor.run(startup)
        executor.run(main.clone(), feeds)
        paddle.static.save(main, str(folder / "main_program"))
        paddle.save(startup, str(folder / "startup_program.json"))
        trials = {Path(scratch, "found"): None, Path(scratch, "given"): loss} if binaries else {}
        for trial, named in trials.items():
            shakedown_paddle.export_trial(trial, main, [feeds], loss=named, binaries=binaries)
        losses = [float(executor.run(main, feeds, [loss])[0]) for _ in range(STEPS)]
        for trial in trials:
            window = ["--profile_start_step=0", f"--profile_end_step={STEPS}", "--json"]
            answer = subprocess.run(
                [Path(binaries or "", "shakedown"), "replay", trial, *window],
                capture_output=True,
                check=True,
            )
            np.testing.assert_allclose(
                json.loads(answer.stdout)["losses"], losses, 1e-3, equal_nan=False
            )
    for name, array in feeds.items():
        np.save(folder / f"{name}.npy", array)
    contents = {"version": 1, "paddle": paddle.__version__, "losses": losses}
    (folder / "record.json").write_text(json.dumps(contents) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--large", action="store_true", help="ResNet-18 in place of a small one")
    parser.add_argument("--binaries", type=Path, help="also check the bridge's export_trial")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    paddle.enable_static()
    shutil.rmtree(arguments.folder, ignore_errors=True)

    def resnet(x: Any) -> Any:
        return (vision.resnet18(num_classes=CLASSES) if arguments.large else small_resnet())(x)

    images = classified(64 if arguments.large else 16)
    record(resnet, momentum, images, arguments.folder / "resnet", arguments.binaries)
    ids = RANDOM.integers(0, CLASSES, (BATCH, 6))
    tokens = {"x": ids, "label": np.roll(ids, 1, 1)[..., None]}
    record(transformer, adamw, tokens, arguments.folder / "transformer", arguments.binaries)


if __name__ == "__main__":
    main()
