"""Trains the models of shared/tools/export_zoo.py in PyTorch and here, under several strategies."""

import argparse
import importlib
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

from reference.archives import fault_in, save, train

SERIAL = "dp=1"
# Batch norm takes its statistics from each replica's own samples.
SPLITTING_THE_BATCH = ["dp=2,zero=1", "pp=2,micro_batch=2"]
STRATEGIES = [SERIAL, "tp=2", "pp=2", "recompute=full", *SPLITTING_THE_BATCH]


def load_zoo() -> Any:
    sys.path.append(str(Path(__file__).resolve().parents[3] / "shared" / "tools"))
    return importlib.import_module("export_zoo")


def has_batch_norm(module: Any) -> bool:
    return any("BatchNorm" in type(part).__name__ for part in module.modules())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shakedown", type=Path)
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    zoo = load_zoo()
    torch.set_num_threads(1)
    faults = 0
    for name in arguments.names or zoo.MODELS:
        module, inputs = zoo.build(name)
        expected = train(module, inputs, 3)
        with tempfile.TemporaryDirectory() as folder:
            archive = Path(folder, f"{name}.pt2")
            save(zoo.export(module, inputs), inputs, archive)
            for strategy in STRATEGIES:
                if strategy in SPLITTING_THE_BATCH and has_batch_norm(module):
                    continue
                fault = fault_in(arguments.shakedown, archive, expected, ["--strategy", strategy])
                # CLIP's loss compares each sample with all the others.
                if name == "clip" and "micro_batch cannot apply" in fault:
                    continue
                print(name, strategy, fault or "agrees", flush=True)
                faults += bool(fault)
    sys.exit(f"{faults} run(s) differ from PyTorch" if faults else 0)


if __name__ == "__main__":
    main()
