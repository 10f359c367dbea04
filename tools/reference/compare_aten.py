"""Compares the values and gradients of each ATen op with PyTorch's, on random shapes and arguments.

Each case runs as it was exported, and again decomposed into the core ATen ops.
"""

import argparse
import re
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch

from reference.archives import Answers, fault_in, save, train
from reference.aten_cases import elementwise, layers, movement
from reference.aten_cases.case import CaseSum

CASES = elementwise.CASES | movement.CASES | layers.CASES
INPUTS = {"factor": torch.ones(1)}
# Decomposed, these have no gradient in PyTorch, or one that is NaN for a fully masked row.
NOT_DECOMPOSED = (
    "stop_gradients",
    "write_into_detached",
    "pass_through_no_grad",
    "attention",
    "attention_by_position",
)


def ops_in(program: Any) -> set[str]:
    return {
        str(node.target).split(".")[1]
        for node in program.graph.nodes
        if "aten." in str(node.target)
    }


def answers_of_decomposed(core: Any, eager: Answers) -> Answers:
    """Decomposing drops no_grad and changes gradients at ties, so it has answers of its own."""
    try:
        return train(core.module(), INPUTS, 1)
    except RuntimeError as error:
        if "aten::copy is not implemented" not in str(error):
            raise
        return eager


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shakedown", type=Path)
    parser.add_argument("--cases", default="", help="a regular expression for their names")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--as_exported", action="store_true", help="skip the decomposed runs")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    runs = faults = 0
    seen: set[str] = set()
    for name, seed in (
        (n, s) for n in CASES for s in arguments.seeds if re.search(arguments.cases, n)
    ):
        module = CaseSum({name: CASES[name]}, seed)
        program = torch.export.export(module, (), INPUTS)
        forms = {"exported": (program, train(module, INPUTS, 1))}
        if not arguments.as_exported and name not in NOT_DECOMPOSED:
            core = program.run_decompositions()
            forms["decomposed"] = (core, answers_of_decomposed(core, forms["exported"][1]))
        for form, (exported, expected) in forms.items():
            seen |= ops_in(exported)
            with tempfile.TemporaryDirectory() as folder:
                save(exported, INPUTS, Path(folder, "case.pt2"))
                fault = fault_in(arguments.shakedown, Path(folder, "case.pt2"), expected, [])
            if fault:
                print(f"{name}, seed {seed}, {form}: {fault}", flush=True)
            runs += 1
            faults += bool(fault)
    print(f"{runs - faults} of {runs} runs agree with PyTorch. They use {len(seen)} ops.")
    sys.exit(1 if faults else 0)


if __name__ == "__main__":
    main()
