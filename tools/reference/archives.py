"""Exports a module with PyTorch's own answers, and checks that Shakedown gives the same."""

import copy
import json
import subprocess
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

LEARNING_RATE = 0.01
TOLERANCE = 1e-4


@dataclass(frozen=True)
class Answers:
    """Each loss is taken before its SGD update, and the gradients are those of the first step."""

    losses: list[float]
    gradients: dict[str, Any]


def train(module: Any, inputs: dict[str, Any], steps: int) -> Answers:
    module = copy.deepcopy(module)
    trained = {name: p for name, p in module.named_parameters() if p.requires_grad}
    losses: list[float] = []
    gradients = {}
    for step in range(steps):
        # PyTorch's fused kernel has a wrong gradient where a finite mask hides a whole row.
        with sdpa_kernel(SDPBackend.MATH):
            loss = module(**{name: x.clone() for name, x in inputs.items()})
        losses.append(loss.item())
        found = torch.autograd.grad(loss, list(trained.values()), allow_unused=True)
        for (name, parameter), gradient in zip(trained.items(), found, strict=True):
            if gradient is None:
                continue
            parameter.data -= LEARNING_RATE * gradient
            if step == 0:
                gradients[name] = gradient.numpy(force=True)
    return Answers(losses, gradients)


def save(program: Any, inputs: dict[str, Any], archive: Path) -> None:
    """Each input goes beside the archive, where `check` looks for it."""
    torch.export.save(program, archive)
    for name, value in inputs.items():
        np.save(archive.with_suffix(f".{name}.npy"), value.numpy())


def without_traces(value: Any) -> Any:
    if isinstance(value, dict):
        dropped = ("stack_trace", "torch_fn", "source_fn_stack", "from_node")
        return {key: without_traces(item) for key, item in value.items() if key not in dropped}
    return [without_traces(item) for item in value] if isinstance(value, list) else value


def shrink(archive: Path) -> None:
    """Removes the stack traces, which hold their author's paths, and compresses the rest."""
    with zipfile.ZipFile(archive) as old:
        entries = {name: old.read(name) for name in old.namelist()}
    with zipfile.ZipFile(archive, "w") as new:
        for name, data in entries.items():
            if name.endswith("models/model.json"):
                data = json.dumps(without_traces(json.loads(data))).encode()
            if not name.endswith(("model.pt", "serialization_id")):
                new.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, 9)


def run(*command: str | Path) -> str:
    ending = subprocess.run(command, capture_output=True, text=True, check=False)
    if ending.returncode != 0:
        raise RuntimeError(ending.stderr.strip()[-400:])
    return ending.stdout


def run_shakedown(shakedown: Path, archive: Path, steps: int, flags: list[str]) -> Answers:
    feeds = [
        f"--feed={x.suffixes[-2][1:]}={x}" for x in archive.parent.glob(f"{archive.stem}.*.npy")
    ]
    recipe = ["--optimizer=sgd", f"--learning_rate={LEARNING_RATE}"]
    with tempfile.TemporaryDirectory() as scratch:
        trial = Path(scratch, "trial")
        run(shakedown, "pack", "--model", archive, "--out", trial, *feeds, *recipe, *flags)
        replay = (shakedown, "replay", trial, "--json", "--profile_start_step=0")
        result = json.loads(run(*replay, "--digest", f"--profile_end_step={steps}"))
        files = {name: Path(scratch, f"{i}.npy") for i, name in enumerate(result["gradient_norms"])}
        run(*replay, "--profile_end_step=1", *(f"--fetch={n}@GRAD={f}" for n, f in files.items()))
        return Answers(result["losses"], {name: np.load(file) for name, file in files.items()})


def worst_error(actual: Answers, expected: Answers) -> tuple[float, str]:
    """The largest relative error, and where it is. A NaN counts as infinite."""
    errors = {
        f"loss {step}": abs(x - y) / max(abs(y), 1)
        for step, (x, y) in enumerate(zip(actual.losses, expected.losses, strict=True))
    }
    # The floor is for gradients that are zero in theory, such as a key bias's.
    floor = 1e-4 * np.linalg.norm([np.linalg.norm(g) for g in expected.gradients.values()]) + 1e-12
    for name in actual.gradients | expected.gradients:
        gradient = expected.gradients.get(name, 0.0)
        difference = np.linalg.norm(actual.gradients.get(name, 0.0) - gradient)
        errors[f"the gradient of {name}"] = difference / (np.linalg.norm(gradient) + floor)
    return max((float(np.nan_to_num(error, nan=np.inf)), where) for where, error in errors.items())


def fault_in(shakedown: Path, archive: Path, expected: Answers, flags: list[str]) -> str:
    """Empty if Shakedown agrees with PyTorch."""
    try:
        actual = run_shakedown(shakedown, archive, len(expected.losses), flags)
    except RuntimeError as failure:
        return str(failure)
    error, where = worst_error(actual, expected)
    return "" if error <= TOLERANCE else f"{where} is off by {error:.2g}"
