"""Exports whole models from Paddle as people do, with inputs and what Paddle computes from them.

Each folder gets `model.pdmodel`, `model.pdiparams`, a .npy file for each feed and each expected
value, and `record.json`, which names them.
"""

import argparse
import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import paddle
from paddle.base.proto import framework_pb2
from paddle.nn import functional
from paddle.vision import models as vision

from reference import model_families as small
from reference.paddle_training import perturbed

RANDOM = np.random.default_rng(0)
Feeds = dict[str, np.ndarray]


@dataclass
class Model:
    make: Callable[[], paddle.nn.Layer]
    feeds: Feeds
    # From the model's output, for a training program.
    loss: Callable[[paddle.Tensor], paddle.Tensor] | None = None


def image(height: int, width: int) -> Feeds:
    return {"image": RANDOM.normal(size=(2, 3, height, width)).astype("float32")}


def tokens() -> Feeds:
    ids = RANDOM.integers(1, small.VOCABULARY, (3, 7))
    ids[1, 4:] = 0
    return {"ids": ids}


def smoothed_entropy(logits: paddle.Tensor) -> paddle.Tensor:
    labels = functional.one_hot(paddle.arange(logits.shape[0]), logits.shape[-1])
    return functional.cross_entropy(logits, functional.label_smooth(labels), soft_label=True)


def mask_entropy(chances: paddle.Tensor) -> paddle.Tensor:
    return functional.binary_cross_entropy(chances, paddle.tril(paddle.ones_like(chances)))


def catalog(large: bool) -> dict[str, Model]:
    ernie_feeds = {**tokens(), "places": np.array([5, 8, 20])}
    models = {
        "text_detector": Model(small.TextDetector, image(16, 24)),
        "direction_classifier": Model(small.DirectionClassifier, image(12, 20)),
        "svtr_recognizer": Model(small.SvtrRecognizer, image(12, 20)),
        "crnn_recognizer": Model(small.CrnnRecognizer, image(16, 20)),
        "ernie": Model(small.Ernie, ernie_feeds),
        "gpt": Model(small.Gpt, tokens()),
    }
    if not large:
        return models
    for name in (
        "resnet50",
        "mobilenet_v1",
        "mobilenet_v2",
        "mobilenet_v3_small",
        "mobilenet_v3_large",
    ):
        models[name] = Model(partial(getattr(vision, name), num_classes=10), image(64, 96))
    return models | {
        "text_detector_training": Model(small.TextDetector, image(32, 48), mask_entropy),
        "direction_classifier_training": Model(
            small.DirectionClassifier, image(24, 40), smoothed_entropy
        ),
        "ernie_training": Model(small.Ernie, ernie_feeds, smoothed_entropy),
        "gpt_training": Model(small.Gpt, tokens(), paddle.mean),
    }


def settle_statistics(layer: paddle.nn.Layer, feeds: Feeds) -> None:
    """With fresh running statistics a deep network's output would hardly depend on its input."""
    for norm in layer.sublayers():
        if isinstance(norm, paddle.nn.BatchNorm2D):
            norm._momentum = 0.0
    with paddle.no_grad():
        layer(*map(paddle.to_tensor, feeds.values()))


def export_inference(model: Model, prefix: Path) -> tuple[Feeds, float]:
    """The outputs, and how far a change of one bit in each weight moves them."""
    layer = model.make()
    settle_statistics(layer, model.feeds)
    layer.eval()
    # Only the channels of an image are fixed.
    specs = [
        paddle.static.InputSpec(
            [None, 3, None, None] if name == "image" else [None] * array.ndim,
            array.dtype.name,
            name,
        )
        for name, array in model.feeds.items()
    ]
    paddle.jit.save(layer, str(prefix), specs)
    prefix.with_suffix(".pdiparams.info").unlink()
    paddle.enable_static()
    executor = paddle.static.Executor(paddle.CPUPlace())
    program, _, targets = paddle.static.load_inference_model(str(prefix), executor)
    outputs = executor.run(program, model.feeds, targets)
    for variable in program.list_vars():
        if variable.persistable and variable.name not in ("feed", "fetch"):
            tensor = paddle.static.global_scope().find_var(variable.name).get_tensor()
            if np.array(tensor).dtype == np.float32:
                tensor.set(perturbed(np.array(tensor)), paddle.CPUPlace())
    drift = max(
        np.max(np.abs(moved - output) / (np.abs(output) + np.sqrt(np.mean(output**2))))
        for moved, output in zip(executor.run(program, model.feeds, targets), outputs, strict=True)
    )
    return dict(zip((target.name for target in targets), outputs, strict=True)), float(drift)


def export_training(
    model: Model, loss_of: Callable[[paddle.Tensor], paddle.Tensor], prefix: Path
) -> dict[str, np.ndarray]:
    """The loss, and the gradients of the weight matrices and filters."""
    paddle.enable_static()
    main, startup = paddle.static.Program(), paddle.static.Program()
    with paddle.static.program_guard(main, startup):
        inputs = [
            paddle.static.data(name, array.shape, array.dtype.name)
            for name, array in model.feeds.items()
        ]
        loss = loss_of(model.make()(*inputs))
        _, pairs = paddle.optimizer.Momentum(0.1).minimize(loss)
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(startup)
    prefix.with_suffix(".pdmodel").write_bytes(main.desc.serialize_to_string())
    state = [variable for variable in main.list_vars() if variable.persistable]
    paddle.static.io.save_vars(executor, str(prefix.parent), vars=state, filename="model.pdiparams")
    names = [loss.name] + [gradient.name for weight, gradient in pairs if weight.ndim > 1]
    return dict(zip(names, executor.run(main, model.feeds, names), strict=True))


def drop_call_stacks(path: Path) -> None:
    """They hold this machine's paths, and most of the file's bytes."""
    program = framework_pb2.ProgramDesc.FromString(path.read_bytes())
    for op in (op for block in program.blocks for op in block.ops):
        for attribute in [each for each in op.attrs if each.name == "op_callstack"]:
            op.attrs.remove(attribute)
    path.write_bytes(program.SerializeToString())


def record(model: Model, folder: Path) -> None:
    folder.mkdir(parents=True)
    paddle.disable_static()
    paddle.seed(0)
    with paddle.utils.unique_name.guard():
        prefix = folder / "model"
        expected, drift = (
            (export_training(model, model.loss, prefix), 0.0)
            if model.loss
            else export_inference(model, prefix)
        )
    drop_call_stacks(folder / "model.pdmodel")
    for name, array in model.feeds.items():
        np.save(folder / f"{name}.npy", array)
    for index, array in enumerate(expected.values()):
        np.save(folder / f"expected{index}.npy", array)
    contents = {
        "version": 1,
        "paddle": paddle.__version__,
        "feeds": [*model.feeds],
        "expected": [*expected],
        "drift": float(f"{drift:.2g}"),
    }
    (folder / "record.json").write_text(json.dumps(contents) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--large", action="store_true", help="also paddle.vision's, and training")
    arguments = parser.parse_args()
    shutil.rmtree(arguments.folder, ignore_errors=True)
    for name, model in catalog(arguments.large).items():
        record(model, arguments.folder / name)


if __name__ == "__main__":
    main()
