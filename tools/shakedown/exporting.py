"""Saves a PyTorch module as the .pt2 archive that `--model` takes."""

import inspect
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .errors import ExportError, UsageError
from .workarounds import exportable, layerdrop_advice

OLDEST_PYTORCH = "2.9"
# These hold the author's file paths and the addresses of Python objects. Without them the same
# module gives the same archive, which is how `train` knows that it may resume.
VOLATILE_METADATA = ("stack_trace", "from_node")


def require_inputs(inputs: Any) -> None:
    if not isinstance(inputs, Mapping) or not inputs:
        raise UsageError(
            "a module needs `inputs`, a dict of example tensors by the names of its forward's "
            "arguments, such as dict(input_ids=ids, labels=ids)"
        )


def trace(module: Any, inputs: Mapping[str, Any], dynamic_batch: bool) -> Any:
    import torch
    from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

    # One tensor that is passed twice, as the ids and as the labels, would become one input.
    examples = {
        name: value.detach().clone() if torch.is_tensor(value) else value
        for name, value in inputs.items()
    }
    shapes = None
    if dynamic_batch:
        shapes = torch.export.ShapesCollection()
        tensors = [x for x in examples.values() if torch.is_tensor(x) and x.dim() > 0]
        for tensor in tensors:
            if len(tensor) == len(tensors[0]):
                shapes[tensor] = {0: torch.export.Dim.AUTO}
    # Under the caller's no_grad, the graph would not mark the module's own no_grad regions.
    with torch.inference_mode(False), torch.enable_grad(), exportable(module, examples):
        try:
            return torch.export.export(module, (), examples, dynamic_shapes=shapes, strict=False)
        except ExportError:
            raise
        except GuardOnDataDependentSymNode as error:
            advice = layerdrop_advice(module) or (
                "it branches on a tensor's value, at the line that the traceback above shows; use "
                "torch.where or torch.cond there"
            )
            raise ExportError(f"{type(module).__name__} cannot be exported: {advice}") from error
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            raise ExportError(f"{type(module).__name__} cannot be exported: {cause}") from error


def export(
    module: Any,
    inputs: Mapping[str, Any],
    file: "str | os.PathLike[str]",
    *,
    dynamic_batch: bool = False,
) -> Path:
    """Exports a `torch.nn.Module` that returns its loss first, and returns the archive's path.

    `inputs` are example arguments of its forward, by name. Only the tensors' shapes and types are
    kept. With `dynamic_batch`, the archive takes any `batch_size`. The module is left unchanged.
    """
    import torch

    if not isinstance(module, torch.nn.Module):
        raise UsageError(f"export() takes a torch.nn.Module, not a {type(module).__name__}")
    require_inputs(inputs)
    path = Path(file)
    if path.suffix != ".pt2":
        raise UsageError(f"an archive's name must end in .pt2, and {path} does not")
    if not path.parent.is_dir():
        raise UsageError(f"there is no folder {path.parent}")
    signature = inspect.signature(module.forward)
    try:
        signature.bind(**inputs)
    except TypeError as error:
        raise UsageError(
            f"inputs has {', '.join(inputs)}, but {type(module).__name__}.forward takes "
            f"{', '.join(signature.parameters)}: {error}"
        ) from None
    if torch.__version__ < OLDEST_PYTORCH:
        raise ExportError(
            f"PyTorch {torch.__version__} writes archives that Shakedown cannot read; upgrade to "
            f"{OLDEST_PYTORCH} or later"
        )
    program = trace(module, inputs, dynamic_batch)
    program.example_inputs = None
    for graph_module in program.graph_module.modules():
        for node in graph_module.graph.nodes:
            for key in VOLATILE_METADATA:
                node.meta.pop(key, None)
    with tempfile.TemporaryDirectory(prefix=".shakedown-", dir=path.parent) as draft:
        torch.export.save(program, Path(draft, path.name))
        Path(draft, path.name).replace(path)
    return path
