"""Compares every op that Paddle has too with Paddle's, over seeded random shapes and attributes.

Paddle builds each case's program, with its own backward pass, and both executors run that file.
"""

import argparse
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import paddle

from reference.op_cases import arithmetic, layers, movement  # noqa: F401
from reference.op_cases.case import GENERATORS, Case, Draw, Known
from reference.record_paddle import UNUSED_OUTPUTS

TOLERANCE = 1e-4

# Ops of Paddle's that one process on a CPU cannot compare, by the start of their names.
NOT_COMPARED = {
    "c_": "needs a group of ranks",
    "alltoall": "needs a group of ranks",
    "barrier": "needs a group of ranks",
    "memcpy": "needs a GPU",
    "pad2d": "has no kernel in Paddle 2.6",
    "read": "needs a Python reader",
}


@dataclass
class Reference:
    """What Paddle made of a case."""

    op: str
    folder: Path
    case: Case
    names: list[str]
    outputs: list[np.ndarray]
    op_types: set[str]


class CaseProgram:
    """A case as a Paddle program."""

    def __init__(self, op: str, case: Case) -> None:
        self.program = paddle.static.Program()
        self.block = self.program.global_block()
        self.feeds: dict[str, np.ndarray] = {}
        self.inputs = {slot: self.variables(given) for slot, given in case.inputs.items()}
        self.outputs = {}
        for slot in paddle.base.framework.OpProtoHolder.instance().get_op_proto(op).outputs:
            if slot.name in case.in_place:
                self.outputs[slot.name] = self.inputs[case.in_place[slot.name]]
            elif not slot.dispensable or slot.name in {*case.counts, *UNUSED_OUTPUTS}:
                names = [f"{slot.name}.{i}" for i in range(case.counts.get(slot.name, 1))]
                self.outputs[slot.name] = [self.block.create_var(name=name) for name in names]
        attributes = dict(case.attributes)
        for name, given in case.tensor_attributes.items():
            made = self.variables(given)
            attributes[name] = made if isinstance(given, list) else made[0]
        self.block.append_op(type=op, inputs=self.inputs, outputs=self.outputs, attrs=attributes)
        for variable in self.block.vars.values():
            # Paddle leaves some outputs without a type, and could then not read its own file.
            variable.desc.set_dtype(variable.desc.dtype())
        self.fetched = [
            variable.name
            for slot, variables in self.outputs.items()
            if slot not in {*UNUSED_OUTPUTS, *case.unwritten}
            for variable in variables
        ]

    def variables(
        self, given: np.ndarray | Known | Sequence[np.ndarray | Known]
    ) -> list[paddle.static.Variable]:
        if isinstance(given, list):
            return [variable for each in given for variable in self.variables(each)]
        array = np.asarray(given.array if isinstance(given, Known) else given)
        name = f"in{len(self.block.vars)}"
        variable = self.block.create_var(name=name, shape=array.shape, dtype=array.dtype)
        variable.stop_gradient = True
        if isinstance(given, Known):
            attributes = arithmetic.listed_values(array)
            self.block.append_op(type="assign_value", outputs={"Out": variable}, attrs=attributes)
        else:
            self.feeds[name] = array
        return [variable]

    def run(self) -> list[np.ndarray]:
        executor = paddle.static.Executor(paddle.CPUPlace())
        # A copy of each feed, since an op in place would write to it.
        feeds = {name: array.copy() for name, array in self.feeds.items()}
        with paddle.static.scope_guard(paddle.static.Scope()):
            return list(executor.run(self.program.clone(), feeds, self.fetched))

    def differentiate(self, case: Case, draw: Draw) -> None:
        """Adds the gradients of a randomly weighted sum of one output."""
        sources = [
            variable
            for slot, variables in self.inputs.items()
            for variable in variables
            if slot not in case.constants
            and variable.name in self.feeds
            and self.feeds[variable.name].dtype == np.float32
        ]
        if not sources:
            return
        values = dict(zip(self.fetched, self.run(), strict=True))
        targets = self.outputs[case.differentiated or next(iter(self.outputs))]
        if values[targets[0].name].dtype != np.float32:
            return
        weights = []
        for target in targets:
            shape = list(values[target.name].shape)
            target.desc.set_shape(shape)
            weights += self.variables(draw.floats(shape))
        for variable in [*sources, *targets]:
            variable.stop_gradient = False
        with paddle.static.program_guard(self.program):
            self.fetched += [
                each.name for each in paddle.static.gradients(targets, sources, weights)
            ]


def run_on_paddle(op: str, draw: Draw, with_gradient: bool, folder: Path) -> Reference:
    case = GENERATORS[op](draw, op)
    try:
        built = CaseProgram(op, case)
        if with_gradient:
            built.differentiate(case, draw)
        outputs = built.run()
    except Exception as error:
        error.add_note(f"Paddle refused case {folder.name}: {describe(case)}")
        raise
    folder.mkdir()
    (folder / "program").write_bytes(built.program.desc.serialize_to_string())
    (folder / "outputs").write_text("\n".join(built.fetched))
    for name, array in built.feeds.items():
        np.save(folder / f"{name}.npy", array)
    # The ops that only make its inputs are not compared.
    op_types = {each.type for each in built.block.ops if each.type == op or "_grad" in each.type}
    return Reference(op, folder, case, built.fetched, outputs, op_types)


def describe(case: Case) -> str:
    def spell(given: object) -> str:
        if isinstance(given, list):
            return f"[{', '.join(map(spell, given))}]"
        if isinstance(given, Known):
            return f"known {given.array.tolist()}"
        return f"{np.asarray(given).dtype}{list(np.shape(given))}"

    tensors = {**case.inputs, **case.tensor_attributes}
    return (
        ", ".join(f"{slot}={spell(given)}" for slot, given in tensors.items())
        + f" {case.attributes}"
    )


def difference(ours: np.ndarray, theirs: np.ndarray, tolerance: float = TOLERANCE) -> str:
    """Empty if they agree. Each float may be off by a share of itself and of the typical one."""
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return f"{ours.dtype}{list(ours.shape)}, not {theirs.dtype}{list(theirs.shape)}"
    allowed = 0
    if theirs.dtype.kind == "f":
        typical = np.sqrt(np.mean(np.square(theirs, dtype=np.float64)))
        # The inputs are about 1, so a lone result near zero has lost its digits on both sides.
        allowed = tolerance * (np.abs(theirs) + typical) + 1e-6
    agrees = (np.abs(ours - theirs) <= allowed) if theirs.dtype.kind == "f" else ours == theirs
    if np.all(agrees):
        return ""
    at = np.argmin(agrees)
    return f"element {at} is {ours.flat[at]}, not {theirs.flat[at]}"


def distribution_difference(ours: np.ndarray, theirs: np.ndarray) -> str:
    """The two-sample Kolmogorov-Smirnov test, at a chance of about 1e-7 of a false alarm."""
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return difference(ours, theirs)
    points = np.concatenate([ours.ravel(), theirs.ravel()])
    counts = [np.searchsorted(np.sort(each, None), points, "right") for each in (ours, theirs)]
    gap = np.abs(counts[0] - counts[1]).max() / ours.size
    same = gap <= 4.1 / np.sqrt(ours.size) and np.isfinite(points).all()
    return "" if same else f"the distributions differ by {gap:.3f}"


def failure(reference: Reference) -> str:
    if (reference.folder / "error").exists():
        return (reference.folder / "error").read_text()
    compare = distribution_difference if reference.case.drawn else difference
    for index, (name, theirs) in enumerate(zip(reference.names, reference.outputs, strict=True)):
        if found := compare(np.load(reference.folder / f"result{index}.npy"), theirs):
            return f"{name}: {found}"
    return ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runner", type=Path, help="the program run_paddle_cases")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=30, help="for each op")
    parser.add_argument("--only", nargs="+", choices=GENERATORS, metavar="OP")
    arguments = parser.parse_args()
    paddle.enable_static()

    ours = set(subprocess.check_output([arguments.runner, "--list"], text=True).split())
    with tempfile.TemporaryDirectory() as scratch:
        references = [
            run_on_paddle(
                op,
                Draw([arguments.seed, zlib.crc32(op.encode()), number]),
                f"{op}_grad" in ours and paddle.base.core.has_grad_op_maker(op),
                Path(scratch) / f"{op}.{number}",
            )
            for op in arguments.only or GENERATORS
            for number in range(arguments.cases)
        ]
        subprocess.run([arguments.runner, scratch], check=True)
        failures = [
            f"{each.folder.name}: {found}\n    {describe(each.case)}"
            for each in references
            if (found := failure(each))
        ]

    compared = set().union(*(each.op_types for each in references))
    shared = set() if arguments.only else ours & set(paddle.base.core.get_all_op_names())
    for op in sorted(shared - compared):
        reasons = [why for start, why in NOT_COMPARED.items() if op.startswith(start)]
        if reasons:
            print(f"skipped {op}, which {reasons[0]}")
        else:
            failures.append(f"{op}: no generator in tools/reference/op_cases covers it")
    for each in failures:
        print("FAILED", each)
    print(f"{len(references)} cases of {len(compared)} op types, {len(failures)} failures")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
