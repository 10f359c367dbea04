"""Times Shakedown in turns with each kind of PyTorch and of Paddle, and prints tables."""

import argparse
import os
import sys
from pathlib import Path

from benchmarks import beside_paddle, beside_pytorch
from benchmarks.workloads import WORKLOADS, drawn_at_random


def print_table(peer: str, more: list[str], measured: list[tuple[str, str]], turns: int) -> None:
    if not measured:
        return
    columns = ["Workload", "Ours, ms", f"{peer}, ms", "Speed-up (range)", "Ours, MiB"]
    columns += [f"{peer}, MiB", *more]
    print(f"{measured[0][1]}, {turns} turns\n")
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    print("".join(f"{line}\n" for line, _ in measured), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/benchmark", description=__doc__)
    names = [*WORKLOADS, *beside_paddle.WORKLOADS]
    parser.add_argument("--only", action="append", choices=names, help="run just this workload")
    parser.add_argument("--random", type=int, metavar="SEED", help="run three random shapes")
    parser.add_argument("--avx2", action="store_true", help="hold us and PyTorch to AVX2")
    parser.add_argument("--turns", type=int, default=5, help="how often each runner is timed")
    parser.add_argument("--threads", type=int, default=2, help="for the workloads of one rank")
    parser.add_argument("--binaries", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--environments", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.turns < 1 or options.threads < 1:
        parser.error("--turns and --threads must be at least 1")

    if options.avx2:
        os.environ |= {
            "ONEDNN_MAX_CPU_ISA": "AVX2",
            "MKL_ENABLE_INSTRUCTIONS": "AVX2",
            "ATEN_CPU_CAPABILITY": "avx2",
        }
        # torch.compile's cache would mix up the code for the two vector widths.
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(options.environments / "inductor-avx2")

    chosen = options.only or (names if options.random is None else [])
    workloads = {name: WORKLOADS[name] for name in chosen if name in WORKLOADS}
    if options.random is not None:
        workloads |= drawn_at_random(options.random)
    for name, workload in list(workloads.items()):
        if obstacle := workload.obstacle():
            del workloads[name]
            print(f"skipped {name}: {obstacle}", file=sys.stderr)
    measured = [beside_pytorch.measure(name, each, options) for name, each in workloads.items()]
    print_table("PyTorch", ["Of the FMA peak", "Arena / alive"], measured, options.turns)
    measured = [beside_paddle.measure(name, options) for name in chosen if name not in WORKLOADS]
    print_table("Paddle", [], measured, options.turns)


if __name__ == "__main__":
    main()
