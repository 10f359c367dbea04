"""Saves whole models with the installed Paddle, and compares our outputs with Paddle's.

Paddle 2 saves a ProgramDesc, and Paddle 3 its PIR JSON.
"""

import argparse
import fnmatch
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import paddle

from reference.paddle_families import detection, images, quantized, text  # noqa: F401
from reference.paddle_families.family import MODELS, Feeds, Model

TOLERANCE = 1e-4
RANDOM = np.random.default_rng(0)


def randomize(layer: Any, call: Any) -> None:
    """Fresh weights are often zeros, and fresh statistics make outputs ignore the input."""
    for weight in layer.parameters():
        values = weight.numpy()
        if values.ndim > 1 and values.dtype == np.float32 and values.std() < 0.011:
            inputs = values.shape[0] if values.ndim == 2 else values[0].size
            weight.set_value(RANDOM.normal(0, 0.5 / np.sqrt(inputs), values.shape).astype("f"))
    layer.eval()
    norms = [each for each in layer.sublayers() if "BatchNorm" in type(each).__name__]
    settings = {"_momentum": 0.3, "_use_global_stats": False, "training": True}
    with paddle.no_grad(), ExitStack() as changes:
        for norm in norms:
            changes.enter_context(patch.dict(norm.__dict__, settings))
        # The older packages take a tensor of one element as a count.
        changes.enter_context(patch.object(paddle.Tensor, "__index__", lambda x: int(x.item())))
        call()


def save(model: Model, folder: Path) -> None:
    """Writes the model, a file for each feed, and Paddle's outputs."""
    os.chdir(folder)
    paddle.seed(0)
    feeds: Feeds = {
        name: model.values.get(name, RANDOM.normal(size=shape).astype("float32"))
        for name, shape in model.shapes.items()
    }
    layer = model.make()
    tensors = {name: paddle.to_tensor(array) for name, array in feeds.items()}
    randomize(layer, lambda: layer(tensors) if model.takes_dict else layer(*tensors.values()))
    eager = [layer(*tensors.values()).numpy()] if model.eager_answer else None
    specs = {}
    for name, shape in model.shapes.items():
        sizes = [shape[1], None, None] if model.any_size and len(shape) == 4 else shape[1:]
        specs[name] = paddle.static.InputSpec(
            [shape[0] if model.fixed_batch else None, *sizes], "float32", name
        )
    listed = [specs] if model.takes_dict else [*specs.values()]
    prefix = folder / "model"
    if model.save:
        model.save(layer, str(prefix), listed)
    else:
        paddle.jit.save(paddle.jit.to_static(layer, listed, full_graph=True), str(prefix), listed)
    paddle.enable_static()
    if model.after_saving:
        model.after_saving(prefix, feeds)
    executor = paddle.static.Executor(paddle.CPUPlace())
    program, names, targets = paddle.static.load_inference_model(str(prefix), executor)
    outputs = eager or executor.run(program, {name: feeds[name] for name in names}, targets)
    for name in names:
        np.save(folder / f"{name}.npy", feeds[name])
    for index, output in enumerate(outputs):
        np.save(folder / f"expected{index}.npy", output)
    if prefix.with_suffix(".json").exists():
        fetches = [op for op in program.global_block().ops if op.name() == "pd_op.fetch"]
        fetched = [op.attrs()["name"] for op in fetches]
    else:
        fetched = [target.name for target in targets]
    (folder / "record.json").write_text(json.dumps({"feeds": names, "expected": fetched}))


def error_of(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The largest difference, as a share of the element and of a typical one. A NaN stays.

    For integers it is the share that differ, since rounding moves a mask's pixel over a threshold.
    """
    if theirs.size == 0:
        return 0.0
    if theirs.dtype.kind == "i":
        return float(np.mean(ours != theirs))
    ours, theirs = ours.astype("float64"), theirs.astype("float64")
    scale = np.abs(theirs) + np.sqrt(np.mean(theirs**2)) + 1e-30
    return float(np.max(np.abs(ours - theirs) / scale))


def compare(shakedown: Path, folder: Path) -> tuple[bool, str]:
    record = json.loads((folder / "record.json").read_text())
    program = "model.json" if (folder / "model.json").exists() else "model.pdmodel"
    pack = ["pack", f"--main={program}", "--params=model.pdiparams", "--out=trial", "--overwrite"]
    replay = ["replay", "trial", "--profile_start_step=0", "--profile_end_step=1"]
    pack += [f"--feed={name}={name}.npy" for name in record["feeds"]]
    replay += [f"--fetch={name}=ours{i}.npy" for i, name in enumerate(record["expected"])]
    for words in (pack, replay):
        ended = subprocess.run(
            [shakedown, *words], cwd=folder, capture_output=True, text=True, check=False
        )
        if ended.returncode != 0:
            return False, (ended.stdout + ended.stderr).strip()
    errors = []
    for index in range(len(record["expected"])):
        ours, theirs = (np.load(folder / f"{side}{index}.npy") for side in ("ours", "expected"))
        if ours.shape != theirs.shape:
            return False, f"output {index} is {ours.shape}, not {theirs.shape}"
        errors.append(error_of(ours, theirs))
    return all(error <= TOLERANCE for error in errors), f"within {np.max(errors):.1e}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shakedown", type=Path)
    parser.add_argument("--only", nargs="+", default=["*"], metavar="PATTERN")
    parser.add_argument("--keep", type=Path, help="a folder in which saved models stay for reuse")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    names = [name for name in MODELS if any(fnmatch.fnmatch(name, each) for each in arguments.only)]
    failures = 0
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            folder = (arguments.keep or Path(scratch)).absolute() / name
            folder.mkdir(parents=True, exist_ok=True)
            if not (folder / "record.json").exists():
                # A process for each, since the packages keep their configurations in globals.
                saver = multiprocessing.get_context("fork").Process(
                    target=save, args=(MODELS[name], folder)
                )
                saver.start()
                saver.join()
            passed, outcome = (
                compare(arguments.shakedown.resolve(), folder)
                if (folder / "record.json").exists()
                else (False, "Paddle could not save or run it")
            )
        failures += not passed
        print(f"{name:28} {'ok' if passed else 'FAILED':7} {outcome}", flush=True)
    print(f"Paddle {paddle.__version__}: {len(names)} models, {failures} failures")
    return 1 if failures or not names else 0


if __name__ == "__main__":
    sys.exit(main())
