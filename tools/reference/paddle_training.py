"""Trains a saved program on Paddle's own executor, and keeps what our tests compare with."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import paddle

Arrays = dict[str, np.ndarray]
OPTIMIZERS = {"sgd", "momentum", "adam", "adamw"}


@dataclass(frozen=True)
class Training:
    weights: Arrays
    # As the optimizer gets them in step 0, by parameter.
    gradients: Arrays
    losses: list[float]


@dataclass(frozen=True)
class Job:
    main: bytes
    startup: bytes
    loss: str
    batches: list[Arrays]
    # Paddle's CPU kernel caps a sample's cross entropy at 64. With this, the loss is the mean cross
    # entropy of Paddle's logits, worked out here.
    uncapped: bool = False


def parse(saved: bytes) -> Any:
    program = paddle.static.Program.parse_from_string(saved)
    block = program.global_block()
    # It would wait for other trainers.
    for index in reversed(range(len(block.ops))):
        if block.ops[index].type == "gen_nccl_id":
            block._remove_op(index)
    # Paddle 2.6 fails without an output and some attributes that Paddle 1 did not have.
    for op in block.ops:
        forward = op.type.removesuffix("_grad").encode()
        for name, default in paddle.base.core.get_op_attrs_default_value(forward).items():
            if isinstance(default, bool) and not op.has_attr(name):
                op.desc._set_bool_attr(name, default)
        if op.type == "batch_norm" and "ReserveSpace" not in op.output_names:
            space = block.create_var(name=op.output("Y")[0] + ".space", dtype="float32")
            op.desc.set_output("ReserveSpace", [space.name])
    return program


def train(job: Job, weights: Arrays | None = None) -> Training:
    """Without `weights`, from those that the startup program draws."""
    main, startup = parse(job.main), parse(job.startup)
    startup.random_seed = 1
    gradient_of = {
        op.input("Param")[0]: op.input("Grad")[0]
        for op in main.global_block().ops
        if op.type in OPTIMIZERS
    }
    executor, scope = paddle.static.Executor(paddle.CPUPlace()), paddle.static.Scope()
    executor.run(startup, scope=scope)
    tensors = {name: scope.find_var(name).get_tensor() for name in sorted(gradient_of)}
    weights = weights or {name: np.array(tensor) for name, tensor in tensors.items()}
    for name, tensor in tensors.items():
        tensor.set(weights[name], paddle.CPUPlace())

    def step(batch: Arrays, others: list[str]) -> tuple[float, list[np.ndarray]]:
        if not job.uncapped:
            loss, *rest = executor.run(main, batch, [job.loss, *others], scope=scope)
            return loss.item(), rest
        (entropy,) = (op for op in main.global_block().ops if op.type.endswith("cross_entropy"))
        logits, *rest = executor.run(main, batch, entropy.input("Logits") + others, scope=scope)
        chosen = np.take_along_axis(logits, batch[entropy.input("Label")[0]], 1)
        return float(np.logaddexp.reduce(logits.astype(np.float64) - chosen, 1).mean()), rest

    loss, gradients = step(job.batches[0], [gradient_of[name] for name in tensors])
    losses = [loss, *(step(batch, [])[0] for batch in job.batches[1:])]
    return Training(weights, dict(zip(tensors, gradients, strict=True)), losses)


def perturbed(weight: np.ndarray) -> np.ndarray:
    """Moves each number but zero by one unit in the last place."""
    return np.where(weight == 0, weight, (weight.view(np.uint32) ^ 1).view(np.float32))


def drift(moved: Arrays, gradients: Arrays) -> float:
    """The widest gap, in the measure of docs/development.md."""
    norms = {name: np.linalg.norm(each.astype(np.float64)) for name, each in gradients.items()}
    floor = 1e-4 * np.linalg.norm(list(norms.values()))
    gaps = [np.linalg.norm(moved[name] - gradients[name]) / (norms[name] + floor) for name in norms]
    return float(np.max(gaps))


def save_training(job: Job, folder: Path) -> dict[str, Any]:
    """Writes the arrays, and returns the rest of the record."""
    run = train(job)
    moved = train(job, {name: perturbed(weight) for name, weight in run.weights.items()})
    folder.mkdir(parents=True, exist_ok=True)
    for name, arrays in {"weights": run.weights, "gradients": run.gradients}.items():
        np.save(folder / name, np.concatenate([array.ravel() for array in arrays.values()]))
    for name in job.batches[0]:
        np.save(folder / name, np.stack([batch[name] for batch in job.batches]))
    return {
        "version": 1,
        "paddle": paddle.__version__,
        "parameters": [[name, weight.shape] for name, weight in run.weights.items()],
        "losses": run.losses,
        "nudged_losses": moved.losses,
        "gradient_drift": drift(moved.gradients, run.gradients),
    }
