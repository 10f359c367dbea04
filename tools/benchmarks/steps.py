"""Times Shakedown in turns with each kind of PyTorch and of Paddle, and prints tables."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks import beside_paddle
from benchmarks.turns import TUNED_MALLOC, Measurements, row, run_peer, run_shakedown
from reference.sizes import Sizes


@dataclass(frozen=True)
class Workload:
    sizes: Sizes
    # In each turn: steps that warm the caches, then steps that count.
    warm_steps: int
    timed_steps: int
    # Data-parallel, with one thread each if there are several. The batch is global.
    ranks: int = 1

    def threads(self, options: argparse.Namespace) -> int:
        return options.threads if self.ranks == 1 else 1


GPT_MINI = Sizes("gpt2", 8, 4, 256, heads=4, seq_len=128, vocab_size=8192)
WORKLOADS = {
    "mlp-tiny": Workload(Sizes("mlp", 16, 4, 64), 100, 500),
    "mlp": Workload(Sizes("mlp", 256, 4, 1024), 3, 12),
    "gpt-mini": Workload(GPT_MINI, 1, 4),
    "gpt-mini-dp2": Workload(GPT_MINI, 1, 4, ranks=2),
    "gpt2-124m": Workload(Sizes("gpt2", 2, 12, 768, heads=12, seq_len=256, vocab_size=50257), 1, 1),
}


@dataclass(frozen=True)
class Peer:
    build: str
    compiled: bool
    tuned_malloc: bool = True

    def __str__(self) -> str:
        name = {"mkl": "MKL", "openblas": "OpenBLAS"}[self.build]
        malloc = "" if self.tuned_malloc else ", plain malloc"
        return f"{name} {'compiled' if self.compiled else 'eager'}{malloc}"


# Tuned malloc is faster but holds on to memory, so one peer goes without it.
PEERS = [Peer(build, compiled) for build in ("mkl", "openblas") for compiled in (False, True)]
PEERS.append(Peer("openblas", compiled=False, tuned_malloc=False))


def start_peer(
    peer: Peer, workload: Workload, options: argparse.Namespace, stack: ExitStack
) -> list[subprocess.Popen[str]]:
    """Returns a process for each rank."""
    threads = workload.threads(options)
    programs = options.environments / f"pytorch-{peer.build}" / "bin"
    # These two variables would hold OpenBLAS to kernels for older processors.
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    }
    environment |= {"CXX": str(programs / "g++"), "OMP_NUM_THREADS": str(threads)}
    if peer.tuned_malloc:
        environment |= TUNED_MALLOC
    command = [programs / "python", "-B", "-m", "benchmarks.pytorch_peer"]
    command += [json.dumps(asdict(workload.sizes)), f"--threads={threads}"]
    command += ["--compile"] if peer.compiled else []
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    command += [f"--ranks={workload.ranks}", f"--rendezvous={folder}/store"]
    processes = []
    for rank in range(workload.ranks):
        process = subprocess.Popen(
            [*command, f"--rank={rank}"],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        processes.append(stack.enter_context(process))
        # A rank whose peer failed would wait for it for half an hour.
        stack.callback(process.kill)
    return processes


def measure(name: str, options: argparse.Namespace) -> tuple[str, str]:
    """Returns the workload's row of the table, and a line on what it ran on."""
    workload = WORKLOADS[name]
    steps = workload.warm_steps + workload.timed_steps
    flags = [f"--profile_start_step={workload.warm_steps}", f"--profile_end_step={steps}"]
    flags += [f"--threads={workload.threads(options)}", "--device=cpu"]
    ours = Measurements()
    theirs = {peer: Measurements() for peer in PEERS}
    with ExitStack() as stack:
        trial = stack.enter_context(tempfile.TemporaryDirectory())
        strategy = f"--strategy=dp={workload.ranks}"
        run_shakedown(options, "pack", "--out", trial, strategy, *workload.sizes.flags())
        processes = {}
        for peer in PEERS:
            print(f"{name}: starting PyTorch ({peer})", file=sys.stderr)
            processes[peer] = start_peer(peer, workload, options, stack)
            run_peer(processes[peer], 2)
        for turn in range(options.turns):
            print(f"{name}: turn {turn + 1} of {options.turns}", file=sys.stderr)
            for peer, ranks in processes.items():
                answer = run_peer(ranks, steps)
                timed = answer["step_seconds"][workload.warm_steps :]
                theirs[peer].add(timed, answer["host_peak_bytes"])
            result = run_shakedown(options, "replay", trial, *flags)
            ours.add(result["step_seconds"], result["host_peak_bytes"])

    for peer, found in theirs.items():
        figures = f"{found.milliseconds():.4g} ms, {found.peak_bytes >> 20} MiB"
        print(f"{name}: PyTorch ({peer}): {figures}", file=sys.stderr)
    hardware = result["reproduce"]["hardware"]
    threads = workload.ranks * workload.threads(options)
    setting = f"{hardware}, {threads} threads, PyTorch {answer['version']}"
    return row(name, ours, theirs), setting


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/benchmark", description=__doc__)
    names = [*WORKLOADS, *beside_paddle.WORKLOADS]
    parser.add_argument("--only", action="append", choices=names, help="run just this workload")
    parser.add_argument("--turns", type=int, default=5, help="how often each runner is timed")
    parser.add_argument("--threads", type=int, default=2, help="for the workloads of one rank")
    parser.add_argument("--binaries", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--environments", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.turns < 1 or options.threads < 1:
        parser.error("--turns and --threads must be at least 1")

    for peer, known, time_one in (
        ("PyTorch", WORKLOADS, measure),
        ("Paddle", beside_paddle.WORKLOADS, beside_paddle.measure),
    ):
        measured = [time_one(name, options) for name in options.only or names if name in known]
        if not measured:
            continue
        print(f"{measured[0][1]}, {options.turns} turns\n")
        print(f"| Workload | Ours, ms | {peer}, ms | Speed-up (range) | Ours, MiB | {peer}, MiB |")
        print("|---|---|---|---|---|---|")
        print("".join(f"{line}\n" for line, _ in measured))


if __name__ == "__main__":
    main()
