"""Saves a Paddle program, its weights and real batches as a trial."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import paddle

from .binaries import ShakedownError, find_program


def is_pir(program: Any) -> bool:
    return not isinstance(program, paddle.base.framework.Program)


def persistable_names(program: Any) -> list[str]:
    variables = [var for var in program.list_vars() if var.persistable]
    if is_pir(program):
        sources = ("builtin.parameter", "pd_op.data")
        return [var.name for var in variables if var.get_defining_op().name() in sources]
    kinds = paddle.base.core.VarDesc.VarType
    dense = kinds.DENSE_TENSOR if hasattr(kinds, "DENSE_TENSOR") else kinds.LOD_TENSOR
    return [var.name for var in variables if var.type == dense]


def input_names(program: Any, batch: Mapping[str, Any]) -> list[str]:
    """The inputs that the program reads."""
    if is_pir(program):
        inputs = [op.result(0) for op in program.global_block().ops if op.name() == "pd_op.data"]
        return sorted(var.name for var in inputs if not var.persistable and not var.use_empty())
    read = {name for block in program.blocks for op in block.ops for name in op.input_arg_names}
    declared = {var.name for var in program.list_vars() if var.desc.need_check_feed()}
    return sorted(read & declared.union(batch))


def save_program(program: Any, loss: Any, folder: Path) -> list[str]:
    """Returns the flags for `shakedown pack`."""
    if not is_pir(program):
        (folder / "main.pdmodel").write_bytes(program.desc.serialize_to_string())
        named = [] if loss is None else [f"--loss={getattr(loss, 'name', loss)}"]
        return ["--main=main.pdmodel", *named]
    if loss is not None and not isinstance(loss, str):
        # A value of PIR has no name, so a copy of the program gives it one.
        copies = paddle.base.libpaddle.pir.IrMapping()
        program = program.clone(copies)
        if not copies.has(loss):
            raise ValueError("the loss is not a value of this program")
        with paddle.static.program_guard(program):
            paddle._pir_ops.fetch(copies.look_up(loss), "shakedown_loss", 0)
        loss = "shakedown_loss"
    paddle.save(program, str(folder / "main.json"))
    return ["--main=main.json", *([] if loss is None else [f"--loss={loss}"])]


def save_weights(program: Any, scope: Any, folder: Path) -> list[str]:
    """Returns the flags for `shakedown pack`. It reports any variable that is needed but unset."""
    names = persistable_names(program)
    weights = folder / "weights"
    for name in names:
        variable = scope.find_var(name)
        if variable is None or not variable.get_tensor()._is_initialized():
            continue
        if not (weights / name).resolve().is_relative_to(weights.resolve()):
            raise ValueError(f"the variable {name} cannot be saved under its name")
        paddle.save(variable.get_tensor(), str(weights / name), use_binary_format=True)
    if names and not weights.exists():
        raise ValueError("the scope has none of the program's weights; run its startup program")
    return ["--params=weights"] if names else []


def save_batches(program: Any, batches: list[Mapping[str, Any]], folder: Path) -> list[str]:
    """Returns the flags for `shakedown pack`."""
    if not batches:
        raise ValueError("there are no batches")
    flags = []
    for index, name in enumerate(input_names(program, batches[0])):
        if not all(name in batch for batch in batches):
            raise ValueError(f"the program reads {name}, which a batch lacks")
        arrays = [np.asarray(batch[name]) for batch in batches]
        if len(shapes := {array.shape for array in arrays}) > 1:
            raise ValueError(
                f"every batch must have one shape, but {name} has {sorted(shapes)}; "
                "drop a last partial batch, and pad sequences to one length"
            )
        np.save(folder / f"{index}.npy", np.concatenate([np.atleast_1d(a) for a in arrays]))
        flags.append(f"--feed={name}={index}.npy")
        if arrays[0].ndim:
            flags.append(f"--shape={name}={','.join(map(str, arrays[0].shape))}")
    return flags


def export_trial(
    out: str | os.PathLike[str],
    program: Any,
    batches: Iterable[Mapping[str, Any]],
    *,
    loss: Any = None,
    scope: Any = None,
    overwrite: bool = False,
    binaries: str | os.PathLike[str] | None = None,
) -> None:
    """Writes a one-rank saved trial in the folder `out`, for `shakedown replay` and `check`.

    `program` is a static main program, and `batches` are its feeds as `Executor.run` takes them.
    The weights and the optimizer's state are those now in `scope`, by default the global one.
    `loss` is a variable or its name, by default the one that was minimized.
    """
    if not isinstance(program, (paddle.base.framework.Program, paddle.pir.Program)):
        raise TypeError(f"expected a static Program, not {type(program)}")
    command = [str(find_program("shakedown", binaries)), "pack", f"--out={Path(out).absolute()}"]
    command.append("--json")
    if overwrite:
        command.append("--overwrite")
    with tempfile.TemporaryDirectory(prefix="shakedown-") as scratch:
        folder = Path(scratch)
        command += save_program(program, loss, folder)
        command += save_batches(program, list(batches), folder)
        command += save_weights(program, scope or paddle.static.global_scope(), folder)
        packed = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if not packed.stdout:
        raise ShakedownError(
            f"FatalError: exit status {packed.returncode}: {packed.stderr.strip()}"
        )
    answer = json.loads(packed.stdout)
    if answer["ErrorType"]:
        raise ShakedownError(f"{answer['ErrorType']}: {answer['error_message']}")
    if answer["warning"]:
        warnings.warn(f"this trial will not run: {answer['warning']}", stacklevel=2)
