"""Writes a call's modules and arrays to files, since the programs take only files."""

import fcntl
import hashlib
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import AlreadyExistsError, UsageError
from .exporting import export, require_inputs
from .flags import is_list, path_word
from .progress import Progress

FEEDS = ("feed", "validation_feed")


def is_module(model: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module)


def model_word(model: Any, inputs: Any) -> str:
    if not isinstance(model, str | os.PathLike):
        raise UsageError(
            f"the model must be a name, a path or a torch.nn.Module, not a {type(model).__name__}"
        )
    if inputs is not None:
        raise UsageError("`inputs` are the examples for exporting a module; give data as `feed`")
    return path_word(model)


def resized(inputs: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    """Gives the examples the sizes that the flags ask for, since an export fixes them.

    As in the programs, the first input's dimensions are the batch and the sequence.
    """
    import torch

    tensors = {name: x for name, x in inputs.items() if torch.is_tensor(x) and x.dim() > 0}
    shapes = {name: list(tensor.shape) for name, tensor in tensors.items()}
    first = next((tensor.shape for tensor in tensors.values()), ())
    for axis, flag in enumerate(("batch_size", "seq_len")[: len(first)]):
        size = flags.get(flag)
        if is_list(size):
            # PyTorch fixes a dimension whose example is 1.
            size = max(first[axis], 2)
        if isinstance(size, int) and size > 0:
            for shape in shapes.values():
                if shape[axis : axis + 1] == [first[axis]]:
                    shape[axis] = size
    if isinstance(flags.get("shape"), Mapping):
        shapes |= {name: list(shape) for name, shape in flags["shape"].items() if name in shapes}
    return {**inputs, **{name: tensors[name].new_zeros(shape) for name, shape in shapes.items()}}


def date_by_content(file: Path) -> Path:
    """A resumed search knows its files by name, size and date, and these are written anew."""
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while piece := stream.read(1 << 20):
            digest.update(piece)
    nanoseconds = int(digest.hexdigest()[:15], 16)
    os.utime(file, ns=(file.stat().st_atime_ns, nanoseconds))
    return file


def stage_module(
    module: Any, inputs: Any, flags: Mapping[str, Any], folder: Path, progress: Progress
) -> Path:
    require_inputs(inputs)
    name = type(module).__name__
    progress.show(f"Exporting {name} with torch.export")
    dynamic_batch = is_list(flags.get("batch_size"))
    file = folder / f"{name}.pt2"
    return export(module, resized(inputs, flags), file, dynamic_batch=dynamic_batch)


def save_array(array: Any, file: Path) -> Path:
    import numpy

    if hasattr(array, "detach"):
        # NumPy has no bf16.
        array = (array.float() if array.is_floating_point() else array).numpy(force=True)
    numpy.save(file, array, allow_pickle=False)
    return file


def stage(
    model: Any, inputs: Any, flags: Mapping[str, Any], folder: Path, progress: Progress
) -> dict[str, Any]:
    """Returns the flags with `model` added, and with a file in `folder` for each array."""
    staged = dict(flags)
    if is_module(model):
        staged["model"] = stage_module(model, inputs, flags, folder, progress)
        # PyTorch writes the names of the inputs in lower case.
        for flag in (*FEEDS, "shape"):
            if isinstance(by_input := flags.get(flag), Mapping):
                staged[flag] = {name.lower(): value for name, value in by_input.items()}
    else:
        staged["model"] = model_word(model, inputs)
    for flag in FEEDS:
        if isinstance(feeds := staged.get(flag), Mapping):
            staged[flag] = {
                name: value
                if isinstance(value, str | os.PathLike)
                else save_array(value, folder / f"{flag}-{index}.npy")
                for index, (name, value) in enumerate(feeds.items())
            }
    for flag in ("data", "validation_data"):
        if hasattr(flags.get(flag), "shape"):
            staged[flag] = save_array(flags[flag], folder / f"{flag}.npy")
    return staged


@contextmanager
def folder_beside_record(record_file: Path) -> Iterator[Path]:
    """A check record names a program by its path, so a module's must be the same in each call."""
    folder = record_file.parent / ".shakedown-modules"
    folder.mkdir(exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise AlreadyExistsError(f"another check() is using {folder}") from None
        try:
            yield folder
        finally:
            shutil.rmtree(folder)
    finally:
        os.close(descriptor)
