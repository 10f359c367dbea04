"""What a generator of a random use of Paddle's API returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import paddle

from reference.op_cases.case import Draw

IS_PIR = bool(paddle.framework.use_pir_api())


@dataclass
class Use:
    # A layer or a function, which takes the inputs and returns tensors in any nesting.
    function: Callable[..., Any]
    inputs: Sequence[np.ndarray]
    # How many of the first inputs get a gradient, beside the parameters. None is no backward pass.
    differentiated: int | None = 1
    # Makes the optimizer, which then trains for a few steps on the sum of the outputs' squares.
    optimizer: Callable[[], Any] | None = None


Named = Callable[[Draw, str], Use]
# A layer's is named after its class, as in "nn.Conv2D".
GENERATORS: dict[str, Named] = {}


def uses(*names: str, only_if: bool = True) -> Callable[[Named], Named]:
    """Makes the function the generator of these names. It is told the last part of the name."""

    def register(generator: Named) -> Named:
        for name in names if only_if else ():
            if not name.startswith("nn.") or hasattr(paddle.nn, name[3:]):
                GENERATORS[name] = generator
        return generator

    return register


def append_op(op: str, inputs: dict[str, Any], outputs: str, **attributes: Any) -> list[Any]:
    """Adds an op that has no function to a ProgramDesc. An output is `Slot` or `Slot:dtype`."""
    block = paddle.static.default_main_program().current_block()
    results = {}
    for slot, _, dtype in (output.partition(":") for output in outputs.split()):
        name = paddle.utils.unique_name.generate(slot)
        results[slot] = block.create_var(name=name, dtype=dtype or "float32")
    block.append_op(type=op, inputs=inputs, outputs=results, attrs=attributes)
    return [*results.values()]
