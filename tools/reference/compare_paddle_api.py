"""Compares Paddle's layers, losses, optimizers and functions with ours, on seeded random uses.

The installed Paddle builds each use with its own backward pass, and both executors run that file.
"""

import argparse
import fnmatch
import inspect
import io
import multiprocessing
import subprocess
import sys
import tarfile
import tempfile
import warnings
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle.utils import flatten

from reference.compare_ops import difference
from reference.op_cases.case import Draw
from reference.paddle_api_cases import detection, functions, layers, losses  # noqa: F401
from reference.paddle_api_cases.use import GENERATORS, IS_PIR, Use
from reference.record_saved_models import drop_call_stacks

TRAINING_STEPS = 8
# These hold other layers or are base classes, and compute nothing themselves.
CONTAINERS = {
    "Layer",
    "Sequential",
    "LayerList",
    "LayerDict",
    "ParameterList",
    "ParameterDict",
    "RNNCellBase",
}
PADDLE_FAILS = (
    "This Paddle cannot run it in a static graph on a CPU, so there is nothing to compare with"
)


def with_backward(use: Use, inputs: list[Any], outputs: list[Any], draw: Draw) -> list[Any]:
    """Adds the gradients of a randomly weighted sum of the outputs, or a training step."""
    parameters = [
        each
        for each in paddle.static.default_main_program().global_block().all_parameters()
        if not each.stop_gradient
    ]
    floats = [each for each in outputs if str(each.dtype).lower().endswith(("float32", "fp32"))]
    if use.optimizer:
        loss = paddle.square(floats[0]).sum()
        use.optimizer().minimize(loss)
        return [loss]
    if use.differentiated is None:
        return outputs
    loss = paddle.add_n([paddle.sin(each * draw.real(0.5, 1) + 1).sum() for each in floats])
    gradients = paddle.static.gradients(loss, [*inputs[: use.differentiated], *parameters])
    return outputs + [each for each in gradients if each is not None]


def save_program(program: Any, fetched: list[Any], folder: Path) -> None:
    if IS_PIR:
        names = [f"output{index}" for index in range(len(fetched))]
        with paddle.static.program_guard(program):
            for index, value in enumerate(fetched):
                paddle._pir_ops.fetch(value, names[index], index)
        paddle.save(program, str(folder / "program"))
    else:
        names = [value.name for value in fetched]
        for variable in program.list_vars():
            # Paddle leaves some outputs without a type, and could then not read its own file.
            if variable.type == paddle.base.core.VarDesc.VarType.LOD_TENSOR:
                variable.desc.set_dtype(variable.desc.dtype())
        (folder / "program").write_bytes(program.desc.serialize_to_string())
        drop_call_stacks(folder / "program")
    (folder / "outputs").write_text("\n".join(names))


def save_state(program: Any, draw: Draw, folder: Path) -> None:
    """Moves each parameter off its initial value, which is often all zeros or ones."""
    trained = {
        each.name for each in program.global_block().all_parameters() if not each.stop_gradient
    }
    variables = {
        each.name: paddle.static.global_scope().find_var(each.name)
        for each in program.list_vars()
        if each.persistable
    }
    tensors = {name: each.get_tensor() for name, each in variables.items() if each is not None}
    tensors = {name: tensor for name, tensor in tensors.items() if tensor._is_initialized()}
    for name in sorted(trained):
        tensors[name].set(
            np.array(tensors[name]) + draw.floats(tensors[name].shape(), -0.3, 0.3),
            paddle.CPUPlace(),
        )
    # Afterwards, since the weights of a recurrent layer share their memory.
    for name, tensor in tensors.items():
        np.save(folder / f"{name}.npy", np.array(tensor))


def run_on_paddle(name: str, draw: Draw, folder: Path) -> None:
    main, startup = paddle.static.Program(), paddle.static.Program()
    paddle.seed(draw.integer(1, 10**6))
    with paddle.static.program_guard(main, startup), paddle.utils.unique_name.guard():
        use = GENERATORS[name](draw, name.split(".")[-1])
        feeds = {f"input{index}": array for index, array in enumerate(use.inputs)}
        inputs = [
            paddle.static.data(key, array.shape, array.dtype.name) for key, array in feeds.items()
        ]
        for each in inputs[: use.differentiated or 0] if not use.optimizer else []:
            each.stop_gradient = False
        fetched = with_backward(use, inputs, flatten(use.function(*inputs)), draw)
    executor = paddle.static.Executor(paddle.CPUPlace())
    with paddle.static.scope_guard(paddle.static.Scope()):
        executor.run(startup)
        save_state(main, draw, folder)
        for _ in range(TRAINING_STEPS if use.optimizer else 1):
            copies = {key: array.copy() for key, array in feeds.items()}
            outputs = [*map(np.array, executor.run(main, copies, fetched, return_numpy=False))]
    save_program(main, fetched, folder)
    if use.optimizer:
        (folder / "steps").write_text(str(TRAINING_STEPS))
    for key, array in {**feeds, **{f"expected{i}": each for i, each in enumerate(outputs)}}.items():
        np.save(folder / f"{key}.npy", array)


def save_cases(name: str, seed: int, folders: list[Path]) -> None:
    for number, folder in enumerate(folders):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "error").unlink(missing_ok=True)
        try:
            if not (folder / "expected0.npy").exists():
                run_on_paddle(name, Draw([seed, zlib.crc32(name.encode()), number]), folder)
        except Exception as error:
            print(
                f"Paddle refused {folder.name}: {' '.join(repr(error).split())[-200:]}", flush=True
            )


def failure(folder: Path) -> str:
    if (folder / "error").exists():
        return (folder / "error").read_text()
    for index in range(len((folder / "outputs").read_text().split("\n"))):
        ours, theirs = (np.load(folder / f"{side}{index}.npy") for side in ("result", "expected"))
        # A gradient that is zero in theory, such as a key bias's, is rounding on both sides.
        is_zero = ours.shape == theirs.shape and np.all(np.abs([ours, theirs]) < 5e-6)
        if not is_zero and (found := difference(ours, theirs)):
            return f"output {index}: {found}"
    return ""


def is_refusal(outcome: str) -> bool:
    return outcome.startswith("UnimplementedError")


def layer_classes() -> list[str]:
    """Each once, since some have a second name."""
    classes = {getattr(paddle.nn, name) for name in paddle.nn.__all__}
    names = {each.__name__ for each in classes if inspect.isclass(each)}
    return sorted(name for name in names - CONTAINERS if name in paddle.nn.__all__)


def page(outcomes: dict[str, str]) -> str:
    """Raises if a layer has no generator, or if fewer than 90% run."""
    rows = {name: outcomes[f"nn.{name}"] for name in layer_classes()}
    runs = [name for name, outcome in rows.items() if not outcome]
    if len(runs) < 0.9 * len(rows):
        raise ValueError(f"only {len(runs)} of {len(rows)} layers run")
    optimizers = [
        name[10:]
        for name in outcomes
        if name.startswith("optimizer.") and name[10].isupper() and not outcomes[name]
    ]

    def listed(names: list[str]) -> str:
        return ", ".join(f"`{name}`" for name in sorted(names))

    refused = "".join(
        f"| `{name}` | {why.removeprefix('UnimplementedError: ')} |\n"
        for name, why in rows.items()
        if why
    )
    return f"""# Paddle's layers

`tools/test --full paddle` writes this page. It builds each class of `paddle.nn` in Paddle
{paddle.__version__} with seeded random shapes and settings, and saves it with Paddle's backward
pass. Our outputs and gradients must be within 1e-4 of Paddle's. Dropout and `RReLU` are compared in
evaluation mode. `RNN`, `BiRNN` and `SpectralNorm` are compared without a backward pass.

These {len(runs)} of its {len(rows)} layers and losses run:

{listed(runs)}.

| Does not run | Why |
|---|---|
{refused}
These optimizers give Paddle's loss after {TRAINING_STEPS} steps: {listed(optimizers)}.
"""


def record(folders: list[Path], archive: Path) -> None:
    """The same cases give the same bytes."""
    with tarfile.open(archive, "w:xz") as tar:
        for file in (file for folder in folders for file in sorted(folder.iterdir())):
            if not file.name.startswith("result"):
                entry = tarfile.TarInfo(f"{file.parent.name}/{file.name}")
                entry.size = file.stat().st_size
                tar.addfile(entry, io.BytesIO(file.read_bytes()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runner", type=Path, help="the program run_paddle_cases")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=10, help="for each use")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="PATTERN")
    parser.add_argument("--keep", type=Path, help="a folder in which saved cases stay for reuse")
    parser.add_argument("--record", type=Path, help="a .tar.xz for the first case of each use")
    parser.add_argument("--page", type=Path, help="where to write the list of layers")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    paddle.enable_static()
    names = [
        name for name in GENERATORS if any(fnmatch.fnmatch(name, each) for each in arguments.only)
    ]
    with tempfile.TemporaryDirectory() as scratch:
        root = arguments.keep or Path(scratch)
        cases = {}
        for name in names:
            folders = [root / f"{name}.{number}" for number in range(arguments.cases)]
            # A process for each, since some of Paddle's kernels crash or hang.
            saver = multiprocessing.get_context("fork").Process(
                target=save_cases, args=(name, arguments.seed, folders)
            )
            saver.start()
            saver.join(timeout=60 + 6 * arguments.cases)
            saver.kill()
            saver.join()
            cases[name] = [each for each in folders if (each / "expected0.npy").exists()]
            if saver.exitcode != 0:
                print(f"Paddle crashed on {name}")
        subprocess.run([arguments.runner, root], check=True)
        found = {folder: failure(folder) for name in names for folder in cases[name]}
        outcomes = {
            name: next(filter(None, map(found.get, cases[name])), "")
            if cases[name]
            else PADDLE_FAILS
            for name in names
        }
        if arguments.record:
            record([cases[name][0] for name in names if not outcomes[name]], arguments.record)
    for folder, outcome in found.items():
        if outcome:
            print("refused" if is_refusal(outcome) else "FAILED", folder.name, outcome)
    if arguments.page:
        arguments.page.write_text(page(outcomes))
    # Only a layer may be refused, since the page then says so.
    failures = [
        each
        for each, outcome in found.items()
        if outcome and not (each.name.startswith("nn.") and is_refusal(outcome))
    ]
    counts = f"{len(found)} cases of {len(names)} uses, {len(failures)} failures"
    print(f"Paddle {paddle.__version__}: {counts}")
    return 1 if failures or not found else 0


if __name__ == "__main__":
    sys.exit(main())
